// What "no findings" amounts to: what was judged, skipped and excused, and how much ran.
#pragma once

#include <map>
#include <set>

#include "oracle/run/result.h"
#include "program/text_file.h"

namespace vmmref {

struct Scope {
  /// A check that was not made, or only in part, because the subject lacks a function.
  struct Skipped {
    std::string_view what;
    std::string function;
  };
  struct Excused {
    std::uint64_t programs = 0;
    /// In any one of them.
    Bytes most_bytes = 0;
  };

  void add(const RunResult& run);
  std::uint64_t judged_programs() const;
  std::vector<Skipped> skipped() const;

  std::uint64_t programs = 0;
  std::uint64_t operations = 0;
  std::uint64_t driver_calls = 0;
  std::uint64_t faults_fired = 0;
  std::uint64_t ooms = 0;
  /// The programs in which calls overlapped; and the rest as in RunCounts.
  std::uint64_t schedules = 0;
  std::uint64_t switches = 0;
  std::uint64_t orders_judged = 0;
  /// Programs that a violation or a declared abort ended before the closing checks.
  std::uint64_t ended_early = 0;
  ByInvariant<std::uint64_t> judged{};
  bool seen_inside = false;
  std::set<std::string> lacks{};
  /// By the call that failed; Call::any for a lost device.
  std::map<Call, Excused> excused{};
  /// The programs that say nothing: by what the stand-ins do not model; and those that the subject
  /// could not be set up for, or that were cut off.
  std::map<std::string, std::uint64_t> unmodelled{};
  std::uint64_t abandoned = 0;
};

Scope scope_of(const RunResult& run);
/// What is not held against the subject after this call has failed.
std::string excuse_text(Call call, Bytes most_bytes);
/// One line for each of these that there is: judged, never judged, skipped, excused, not judged,
/// ran.
std::string scope_text(const Scope& scope);

}  // namespace vmmref
