// What `vmmref check` prints and saves.
#pragma once

#include <string>
#include <vector>

#include "oracle/campaign.h"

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
  std::uint64_t programs = 0;
  std::uint64_t operations = 0;
  std::vector<SavedFinding> findings{};
  /// Such as "PyTorch 2.11.0", or the same as `subject`.
  std::string title{};
  /// Unset for the reference.
  std::optional<Abilities> abilities{};
  std::map<std::string, std::uint64_t> unmodelled{};

  std::size_t new_findings() const;
};

/// A check that was not made, or only in part, because the subject lacks a function.
struct SkippedCheck {
  std::string_view what;
  std::string_view function;
};
std::vector<SkippedCheck> skipped_checks(const Check& check);

/// The program, under comments that say what goes wrong.
std::string finding_file(const Finding& finding);
/// The driver calls of the operation at which it goes wrong, and of those that met a fault; or all,
/// if they are few.
std::vector<std::string> telling_calls(const Finding& finding);

std::string check_text(const Check& check);
std::string check_json(const Check& check);
std::string check_junit(const Check& check);

}  // namespace vmmref
