// The input is a size or a count.
#include "harness.h"
#include "vmmref/text.h"

namespace vmmref::fuzz {

void test_one(std::string_view input) {
  const std::optional<Bytes> bytes = parse_size(input);
  const std::optional<std::uint64_t> count = parse_count(input);
  if (count && count != bytes) fail("a count is not that many bytes", quote(input));
  if (!bytes) return require_printable(quote(input));
  const std::string text = size_text(*bytes);
  if (parse_size(text) != bytes) fail("a printed size reads back as another", text);
  require_printable(rounded_size_text(*bytes));
}

}  // namespace vmmref::fuzz
