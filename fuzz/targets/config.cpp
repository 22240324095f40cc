// The input is a configuration string.
#include "vmmref/config.h"

#include "harness.h"

namespace vmmref::fuzz {

void test_one(std::string_view input) {
  const Expected<Config> config = parse_config(input);
  if (!config.ok()) return require_printable(config.status().message());
  const std::string text = to_text(config.value());
  const Expected<Config> again = parse_config(text);
  if (!again.ok()) fail("printed settings are refused: " + again.status().message(), text);
  if (again.value() != config.value()) fail("printed settings read back as others", text);
}

}  // namespace vmmref::fuzz
