#pragma once

#include <string>
#include <string_view>

namespace vmmref {

/// Any bytes as text that is safe in XML and HTML, inside an element or a quoted attribute.
std::string escape_markup(std::string_view text);

/// A whole page, which can load and run nothing. `style` adds to the one that all pages share.
std::string html_page(std::string_view title, std::string_view style, std::string_view body);

}  // namespace vmmref
