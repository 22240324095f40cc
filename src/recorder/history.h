// What a Recorder keeps, and the two forms that it is turned into.
#pragma once

#include <deque>
#include <span>
#include <string>
#include <variant>

#include "vmmref/allocator.h"
#include "vmmref/program.h"

namespace vmmref::recording {

/// Something that happened within the device's next call.
enum class Detail : std::uint8_t {
  /// A block's `handle`, and its new `address`.
  moved,
  /// `address` and `bytes`.
  mapped,
  unmapped,
  /// The answer to a query of an event on `stream`.
  stream_passed,
  stream_busy,
  /// From now on the allocator can hold this many `bytes`.
  room,
  /// The `bytes` that the driver said it had left.
  device_free,
};

/// The fields are those of FinishedCall.
struct Entry {
  std::variant<FinishedCall::Kind, Detail> kind;
  int device = 0;
  Stream stream = Stream::legacy;
  Address address = 0;
  std::uint64_t handle = 0;
  Bytes bytes = 0;

  bool is(decltype(kind) other) const { return kind == other; }
};
static_assert(sizeof(Entry) == 40, "recorder.h states this size");

/// Each device's entries are in their true order.
using History = std::deque<Entry>;

/// The operations and the capacity.
Program to_program(const History& history);

/// One device, and the entries that lead to its state; or none.
struct DeviceRecord {
  Snapshot state{};
  History history{};
};

/// Blocks on the system path are multiples of `alignment_bytes`.
std::string to_pickle(std::span<const DeviceRecord> devices, Bytes alignment_bytes);

}  // namespace vmmref::recording
