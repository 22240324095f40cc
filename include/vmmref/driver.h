// What the allocator needs from a GPU driver. The CUDA driver and the mock both implement it.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace vmmref {

using Bytes = std::uint64_t;
/// A device address, as CUdeviceptr.
using Address = std::uint64_t;

inline constexpr Bytes KiB = Bytes{1} << 10;
inline constexpr Bytes MiB = Bytes{1} << 20;
inline constexpr Bytes GiB = Bytes{1} << 30;
inline constexpr Bytes TiB = Bytes{1} << 40;

/// The value of a CUstream. Each device has its own legacy stream.
enum class Stream : std::uintptr_t { legacy = 0, per_thread = 2 };
/// The value of a CUevent.
enum class Event : std::uintptr_t { none = 0 };
/// A handle to physical memory, as CUmemGenericAllocationHandle.
enum class Memory : std::uint64_t { none = 0 };

/// The values are those of CUresult. A real driver may return codes that are not listed.
// clang-format off
enum class [[nodiscard]] Result : int {
  success = 0,
  invalid_value = 1,
  out_of_memory = 2,
  invalid_device = 101,
  invalid_context = 201,
  ecc_uncorrectable = 214,
  invalid_handle = 400,
  not_ready = 600,
  illegal_address = 700,
  launch_failed = 719,
  not_permitted = 800,
  not_supported = 801,
  unknown = 999,
};
// clang-format on

/// CUDA's name for the code, such as "CUDA_ERROR_OUT_OF_MEMORY".
std::string name_of(Result result);
std::optional<Result> result_named(std::string_view name);
/// Whether the code means that the device's context is unusable from now on.
bool is_sticky(Result result);

struct DeviceInfo {
  Bytes total_bytes = 0;
  Bytes granularity_bytes = 0;
  bool has_vmm = false;
};

struct Copy {
  Address from = 0;
  Address to = 0;
  Bytes bytes = 0;
};

/// Time as the allocator sees it. This one is real; the mock's is virtual.
class Clock {
 public:
  /// Since an arbitrary start.
  using Time = std::chrono::nanoseconds;

  virtual ~Clock() = default;
  virtual Time now();
  /// Releases `lock` and returns, holding it again, once `ready()` is true or `deadline` has come.
  virtual void wait_until(std::condition_variable& signal, std::unique_lock<std::mutex>& lock,
                          Time deadline, const std::function<bool()>& ready);
};

/// Each call runs in the primary context of `device` and leaves the calling thread's current
/// context as it was. A call that fails changes nothing, unless its code is sticky. Thread-safe.
class Driver {
 public:
  virtual ~Driver() = default;

  virtual int device_count() = 0;
  virtual Clock& clock() = 0;
  /// Comes before any other call on the device, and acquires all that move() needs. Repeatable.
  virtual Result open(int device, DeviceInfo& info) = 0;
  virtual Result free_bytes(int device, Bytes& bytes) = 0;

  virtual Result reserve(int device, Bytes bytes, Bytes alignment, Address hint, Address& base) = 0;
  virtual Result free_addresses(int device, Address base, Bytes bytes) = 0;
  virtual Result create(int device, Bytes bytes, Memory& memory) = 0;
  virtual Result release(int device, Memory memory) = 0;
  virtual Result map(int device, Address address, Bytes bytes, Bytes offset, Memory memory) = 0;
  /// Does not wait for work that uses the range.
  virtual Result unmap(int device, Address address, Bytes bytes) = 0;
  /// Lets `device` read and write the range.
  virtual Result set_access(int device, Address address, Bytes bytes) = 0;

  /// cuMemAlloc.
  virtual Result allocate(int device, Bytes bytes, Address& address) = 0;
  /// cuMemFree.
  virtual Result free(int device, Address address) = 0;

  virtual Result create_event(int device, Event& event) = 0;
  virtual Result destroy_event(int device, Event event) = 0;
  virtual Result record_event(int device, Event event, Stream stream) = 0;
  virtual Result query_event(int device, Event event) = 0;
  virtual Result synchronize_stream(int device, Stream stream) = 0;
  virtual Result synchronize_device(int device) = 0;

  /// Performs the copies in order, each as memmove would, and returns when they are done. It needs
  /// no free device memory and waits for no other work. It either fails before it changes anything
  /// or returns a sticky code.
  virtual Result move(int device, std::span<const Copy> batch) = 0;
  /// The same, but once only a sticky code could still stop the move, it may call `meanwhile`, from
  /// any thread. That has returned when this does.
  virtual Result move_while(int device, std::span<const Copy> batch,
                            const std::function<void()>& /*meanwhile*/) {
    return move(device, batch);
  }
};

}  // namespace vmmref
