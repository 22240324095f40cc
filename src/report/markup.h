#pragma once

#include <string>
#include <string_view>

namespace vmmref {

/// Any bytes as text that is safe in XML and HTML, inside an element or a quoted attribute.
std::string escape_markup(std::string_view text);

}  // namespace vmmref
