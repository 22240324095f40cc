#include "report/markup.h"

#include "program/text_file.h"
#include "vmmref/text.h"

namespace vmmref {

std::string escape_markup(std::string_view text) {
  std::string safe;
  while (!text.empty()) {
    for (const char c : printable(take_line(text))) {
      const bool special = std::string_view("<>&\"'").find(c) != std::string_view::npos;
      safe += special ? "&#" + std::to_string(c) + ";" : std::string(1, c);
    }
    if (!text.empty()) safe += '\n';
  }
  return safe;
}

}  // namespace vmmref
