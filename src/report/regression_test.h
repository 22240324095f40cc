// A program as one file for somebody's own test suite. It needs the command and nothing else.
#pragma once

#include <string>
#include <vector>

namespace vmmref {

struct RegressionTest {
  enum class Framework { unittest, googletest };

  Framework framework = Framework::unittest;
  /// Any text; it is made into an identifier.
  std::string name;
  std::string program;
  /// VMMREF_SUBJECT overrides it.
  std::string subject;
  /// What else `vmmref replay` needs.
  std::vector<std::string> flags{};
};

/// The test fails while the program breaks an invariant or an `expect` line.
std::string source_of(const RegressionTest& test);

}  // namespace vmmref
