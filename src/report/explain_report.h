// What `vmmref explain` prints and saves.
#pragma once

#include <string>

#include "explain/explanation.h"

namespace vmmref {

std::string explain_text(const Explanation& explanation);
std::string explain_json(const Explanation& explanation);
/// One page that needs nothing else.
std::string explain_html(const Explanation& explanation);

}  // namespace vmmref
