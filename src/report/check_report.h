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

/// The findings of one fault. New ones come first, then those that need no injected fault.
struct Cause {
  std::vector<const SavedFinding*> findings;

  const std::string& name() const { return findings.front()->finding.diagnosis.cause; }
  bool is_accepted() const { return findings.front()->accepted; }
  bool needs_fault() const;
  /// Such as "2 findings; needs no injected fault".
  std::string remark() const;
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

  std::size_t new_findings() const {
    return std::ranges::count(findings, false, &SavedFinding::accepted);
  }
  /// Those that need no injected fault come first.
  std::vector<Cause> causes() const;
};

/// The program, under comments that say what goes wrong.
std::string finding_file(const Finding& finding);
/// The last of those comments: what else is violated, and the telling calls.
std::string asides_text(const Finding& finding);
/// The driver calls of the operation at which it goes wrong, and of those that met a fault; or all,
/// if they are few.
std::vector<std::string> telling_calls(const Finding& finding);

/// A function with no symbol is its library and offset, and so is a place with no file.
std::string function_text(const Frame& frame);
std::string place_text(const Frame& frame);
std::string stack_text(const std::vector<Frame>& frames, std::string_view indent);

/// Such as "2 findings of 1 cause in 300 programs and ...".
std::string verdict_text(const Check& check);
std::string check_text(const Check& check);
std::string check_json(const Check& check);
std::string check_junit(const Check& check);
std::string check_html(const Check& check);
std::string check_sarif(const Check& check, std::string_view version);

}  // namespace vmmref
