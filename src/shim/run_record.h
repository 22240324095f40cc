// How `vmmref run` and the stand-ins in its command talk. Settings go down in the environment. Each
// process that calls CUDA keeps a RunRecord in a mapped file, current after every call, so it holds
// whether the process exits, crashes or is killed.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "oracle/isolate/stack_walk.h"
#include "vmmref/mock_driver.h"
#include "vmmref/text.h"

namespace vmmref::shim {

/// "mock", which is the default, or "cuda": which of the two the other variables are for.
inline constexpr const char* kDriverVariable = "VMMREF_RUN_DRIVER";
/// 1 in a sweep, and 2 to fill in RunRecord::sites as well.
inline constexpr const char* kSweepVariable = "VMMREF_RUN_SWEEP";
/// Unless 0, only the process that is this one to call CUDA meets the faults.
inline constexpr const char* kProcessVariable = "VMMREF_RUN_PROCESS";
/// The folder for the records. They are named 1, 2 and so on, as they come.
inline constexpr const char* kRecordsVariable = "VMMREF_MOCK_RECORDS";
/// In bytes.
inline constexpr const char* kCapacityVariable = "VMMREF_MOCK_CAPACITY";
inline constexpr const char* kDevicesVariable = "VMMREF_MOCK_DEVICES";
/// As in "cuMemCreate:2,cuMemMap:1+".
inline constexpr const char* kFaultsVariable = "VMMREF_MOCK_FAULTS";

inline constexpr int kMostDevices = 64;

inline constexpr const char* kBlockOfContext = "a block that was left to the end of its context";
inline constexpr const char* kEventOfContext = "an event that was left to the end of its context";

/// Reads CALL:K or CALL:K+, where CALL is one of name_of(Call).
inline std::optional<Fault> parse_fault(std::string_view text) {
  const std::size_t colon = text.find(':');
  if (colon == std::string_view::npos) return std::nullopt;
  const bool persistent = text.ends_with('+');
  if (persistent) text.remove_suffix(1);
  const std::optional<Call> call = call_named(text.substr(0, colon));
  const std::optional<std::uint64_t> nth = parse_count(text.substr(colon + 1));
  if (!call || !nth || *nth == 0) return std::nullopt;
  return Fault{*call, *nth, persistent};
}

/// The first few distinct messages of a kind, and how often each came.
struct Messages {
  struct Entry {
    std::array<char, 1016> text;
    std::uint64_t count;

    std::string_view view() const { return {text.begin(), std::find(text.begin(), text.end(), 0)}; }
  };
  std::array<Entry, 64> entries;
  /// With those that found no room.
  std::uint64_t total;

  void add(std::string_view text) {
    ++total;
    text = text.substr(0, sizeof(Entry::text));
    for (Entry& entry : entries) {
      if (entry.count == 0) std::copy(text.begin(), text.end(), entry.text.begin());
      if (entry.view() != text) continue;
      ++entry.count;
      return;
    }
  }
};

/// Starts as all zeros.
struct RunRecord {
  std::int64_t process;
  std::uint64_t kernels;
  CallCounts counts;
  std::array<Ledger, kMostDevices> ledgers;
  Messages misuse;
  Messages races;
  Messages unmodelled;
  Messages excused;
  bool returned_from_main;
  /// Of a crash in a sweep, which a wrapper around the process would hide.
  int signal;
  /// The ledgers' held bytes by a hash of each amount, to tell one leak from another.
  std::array<std::int64_t, 61> held_by_size;
  /// What the calls that were made to fail would have given back.
  Ledger stuck;
  RawStack first_fault;
  /// The first call from each distinct stack. Those that are not filled in have `nth` 0.
  struct Site {
    Call call;
    std::uint64_t nth;
  };
  std::array<Site, 4096> sites;
  ModuleTable modules;

  /// Comes after each change of the ledgers.
  void sort_held_bytes() {
    std::int64_t change = 0;
    for (const Ledger& ledger : ledgers) change += static_cast<std::int64_t>(ledger.held_bytes);
    for (const std::int64_t bytes : held_by_size) change -= bytes;
    held_by_size.at(static_cast<std::size_t>(std::abs(change)) % held_by_size.size()) += change;
  }

  /// A call on so many bytes, in a reservation of that size, was made to fail.
  void add_stuck(Call call, Bytes bytes, Bytes reservation_bytes) {
    if (call == Call::destroy_event) ++stuck.events;
    if (call == Call::free_addresses) stuck.address_bytes += bytes;
    if (call == Call::unmap) stuck.address_bytes += reservation_bytes;
    if (gives_back(call) && call != Call::free_addresses) stuck.held_bytes += bytes;
  }
};

}  // namespace vmmref::shim
