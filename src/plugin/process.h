// The one allocator of the process that has loaded the plug-in.
#pragma once

#include <deque>

#include "plugin/device_memory.h"
#include "plugin/guest_driver.h"
#include "plugin/tally.h"
#include "vmmref/subject.h"

namespace vmmref::plugin {

/// Made at the first request, so that a process can fork until then. Never destroyed, as tensors
/// are still freed during and after the static destructors.
struct Process {
  explicit Process(const Config& config);
  /// Throws std::out_of_range.
  DeviceMemory& on(int device);

  const Config settings;
  GuestDriver driver;
  Allocator allocator;
  std::deque<DeviceMemory> devices;
  std::deque<Tally> tallies;
};

/// Throws NoGpu.
Process& process();
/// Null before the first request, or if there is no such device.
Process* process_with(int device);

/// Comes before the first request. Null stands for VMMREF_ALLOC_CONF.
Status configure(const char* text);

Stream to_stream(CUstream_st* stream);
inline Address to_address(void* pointer) { return reinterpret_cast<Address>(pointer); }

/// For any stream, capturing or not.
Expected<Address> allocate(Bytes bytes, int device, Stream stream);
/// Says which device's block it is. Memory that is not ours is left alone.
std::optional<int> record_stream(Address address, Stream stream);

// These throw a failure, since PyTorch does not check for null.
void require(const Status& status);
void* to_pointer(const Expected<Address>& address, int device);

}  // namespace vmmref::plugin
