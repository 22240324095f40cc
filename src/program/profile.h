// What generated programs are to look like.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "vmmref/abilities.h"
#include "vmmref/program.h"

namespace vmmref {

/// Which driver calls are made to fail.
enum class FaultSet {
  none,
  /// Those that acquire, map, copy or give back memory, and those that create events and streams.
  memory,
  all,
};

constexpr bool acquires(Call call) {
  return call == Call::reserve || call == Call::create || call == Call::map ||
         call == Call::set_access || call == Call::allocate || call == Call::create_event ||
         call == Call::create_stream;
}

constexpr bool includes(FaultSet faults, Call call) {
  const bool gives_back = call == Call::free_addresses || call == Call::release ||
                          call == Call::unmap || call == Call::free;
  return faults == FaultSet::all ||
         (faults == FaultSet::memory && (acquires(call) || gives_back || call == Call::copy));
}

struct Profile {
  /// Somebody else's allocator, as a first look at it found it.
  struct Library {
    Abilities abilities{};
    Limits limits{};
    /// The steps in which it grows. Each program takes one as its page size.
    std::vector<Bytes> units{};
    /// The kinds of call that it was seen to make, or is likely to.
    std::vector<Call> calls{};
  };

  FaultSet faults = FaultSet::all;
  /// Devices have a few pages of this size, and requests are scaled to match.
  Bytes page_bytes = MockDriver::kGranularityBytes;
  /// If set, every program has this configuration instead of a random one.
  std::optional<std::string> config{};
  /// Unset for the reference.
  std::optional<Library> library{};
};

}  // namespace vmmref
