// What `vmmref check` prints and saves.
#pragma once

#include <string>
#include <vector>

#include "oracle/search/finding.h"
#include "report/scope.h"

namespace vmmref {

struct SavedFinding {
  Finding finding;
  std::string path;
  bool accepted = false;
};

struct Check {
  std::string subject;
  std::uint64_t seed = 0;
  double seconds = 0;
  Scope scope{};
  std::vector<SavedFinding> findings{};
  /// Such as "PyTorch 2.11.0", or the same as `subject`.
  std::string title{};
  /// Why it is no pass even without a finding, if it is not.
  std::optional<std::string> incomplete{};

  std::size_t new_findings() const;
};

/// The program, under comments that say what goes wrong.
std::string finding_file(const Finding& finding);
/// The driver calls of the operation at which it goes wrong, and of those that met a fault; or all,
/// if they are few.
std::vector<std::string> telling_calls(const Finding& finding);

std::string check_text(const Check& check);
std::string check_json(const Check& check);
std::string check_junit(const Check& check);

}  // namespace vmmref
