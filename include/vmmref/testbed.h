// A driver that can also stand in for an application: it makes streams and queues work on them.
#pragma once

#include <chrono>
#include <cstdint>

#include "vmmref/driver.h"

namespace vmmref {

/// Names a pattern of bytes. Each byte depends on the tag and on its distance from the start of the
/// pattern, so data that lands at the wrong offset no longer matches.
enum class Tag : std::uint64_t {};

/// Work on a blocking stream is ordered with work on the legacy stream.
enum class StreamKind { blocking, non_blocking };

class Testbed : public Driver {
 public:
  virtual Result create_stream(int device, StreamKind kind, Stream& stream) = 0;
  virtual Result destroy_stream(int device, Stream stream) = 0;
  virtual Result wait_event(int device, Stream stream, Event event) = 0;
  virtual Result synchronize_event(int device, Event event) = 0;
  /// cuMemcpyDtoDAsync.
  virtual Result copy(int device, const Copy& copy, Stream stream) = 0;

  /// Queues a kernel that writes the pattern.
  virtual Result fill(int device, Address address, Bytes bytes, Tag tag, Stream stream) = 0;
  /// Queues a kernel that counts the bytes which differ from the pattern.
  virtual Result compare(int device, Address address, Bytes bytes, Tag tag, Stream stream) = 0;
  /// Waits for the device, then gives and clears what compare() has counted.
  virtual Result take_wrong_bytes(int device, Bytes& bytes) = 0;
  /// Queues a kernel that keeps the range in use for about `time`, and leaves its bytes as they
  /// are.
  virtual Result use(int device, Address address, Bytes bytes, std::chrono::microseconds time,
                     Stream stream) = 0;
};

}  // namespace vmmref
