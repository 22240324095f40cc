// What generated programs are to look like.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "vmmref/program.h"

namespace vmmref {

/// Which driver calls are made to fail.
enum class FaultSet {
  none,
  /// Those that acquire, map, copy or give back memory, and those that create events and streams.
  memory,
  all,
};

/// As --faults names them.
constexpr FaultSet fault_set_named(std::string_view word) {
  return word == "all" ? FaultSet::all : word == "none" ? FaultSet::none : FaultSet::memory;
}

constexpr bool includes(FaultSet faults, Call call) {
  return faults == FaultSet::all ||
         (faults == FaultSet::memory && (acquires(call) || gives_back(call) || call == Call::copy));
}

inline constexpr Bytes kLargestGeneratedDeviceBytes = 192 * GiB;

/// The sizes that the numbers in any subject's settings may stand for.
std::vector<Bytes> sizes_in_settings(std::string_view config);

struct Profile {
  /// Somebody else's allocator, as a first look at it found it.
  struct Library {
    /// The functions that it does not have, without "vmmref_subject_".
    std::vector<std::string> lacks{};
    Limits limits{};
    /// The steps in which it grows. Each program takes one as its page size.
    std::vector<Bytes> units{};
    /// The kinds of call that it was seen to make, or is likely to.
    std::vector<Call> calls{};
    Claims claims{};
    /// Samples of what it can be given as it runs.
    std::vector<std::string> settings{};
  };

  FaultSet faults = FaultSet::all;
  /// Devices have a few pages of this size, and requests are scaled to match.
  Bytes page_bytes = MockDriver::kGranularityBytes;
  /// If set, every program has this configuration instead of a random one.
  std::optional<std::string> config{};
  /// What the reference is held to, beyond the invariants.
  Claims claims{};
  /// Unset for the reference.
  std::optional<Library> library{};
  /// Sizes at which the subject may act differently. Some programs are scaled to one of them.
  std::vector<Bytes> landmarks{};
  /// Whether every device has only a few pages, whatever the landmarks.
  bool small_devices = false;
  /// How many programs with threads a round of the search has.
  int threaded_programs = 0;
};

}  // namespace vmmref
