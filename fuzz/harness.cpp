#include "harness.h"

#include <fmt/core.h>

#include <cstdlib>

#include "vmmref/text.h"

namespace vmmref::fuzz {
namespace {

/// Here an InputError is a finding: the text is our own.
Program parse_own_text(const std::string& text) {
  try {
    return parse_program(text);
  } catch (const InputError& error) {
    fail(fmt::format("a printed program is refused: {}", error.what()), text);
  }
}

}  // namespace

void fail(std::string_view problem, std::string_view detail) {
  // ci/campaign.py looks for this prefix.
  fmt::print(stderr, "FINDING: {}\n{}\n", problem, detail);
  std::abort();
}

void require_printable(std::string_view message) {
  const std::string safe = printable(message);
  if (safe != message) fail("a message is not safe to print", safe);
}

void require_round_trip(const Program& program) {
  const std::string text = to_text(program);
  const Program again = parse_own_text(text);
  if (again.ops != program.ops || again.capacity_bytes != program.capacity_bytes ||
      again.driver != program.driver || again.config != program.config ||
      again.limits != program.limits || again.claims != program.claims) {
    fail("a printed program reads back as another", text + "\n" + to_text(again));
  }
}

}  // namespace vmmref::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    vmmref::fuzz::test_one({reinterpret_cast<const char*>(data), size});
  } catch (const vmmref::InputError& error) {
    vmmref::fuzz::require_printable(error.what());
  }
  return 0;
}
