#pragma once

#include <string_view>

#include "vmmref/config.h"

namespace vmmref {

inline Config settings(std::string_view text) { return parse_config(text).value(); }

inline bool mentions(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

}  // namespace vmmref
