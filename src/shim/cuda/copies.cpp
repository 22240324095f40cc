// Copies and memsets.
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <span>

#include "shim/cuda/world.h"

namespace vmmref::shim {
namespace {

/// Whether the caller says that a pointer is a device pointer.
enum class Side { device, unknown };
enum class Mode { synchronous, asynchronous };

std::byte* host_pointer(Address address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

/// Asks the kernel, which reads the signal mask before it refuses the invalid operation. Being
/// mapped is not enough: AddressSanitizer covers the mock's addresses with inaccessible pages.
bool is_readable(Address address) {
  constexpr Bytes kMaskBytes = 8;
  const Address word = address / kMaskBytes * kMaskBytes;
  return word != 0 && syscall(SYS_rt_sigprocmask, -1, word, nullptr, kMaskBytes) != 0 &&
         errno != EFAULT;
}

bool is_on_host(const World& world, Address address, Side side) {
  if (world.host_block_at(address) != nullptr) return true;
  if (side == Side::device || world.mock.locate(address)) return false;
  // A pointer that is mapped nowhere goes to the mock, which notes it, and is not followed.
  return is_readable(address);
}

Result copy_to_host(World& world, const Copy& copy, const Queue& queue) {
  bool tagged = false;
  const Result result = world.mock.read(queue.device, copy.from,
                                        {host_pointer(copy.to), copy.bytes}, queue.stream, tagged);
  if (tagged) world.unmodelled("cuMemcpyDtoH of what the application wrote into a block");
  return result;
}

Result transfer(const Copy& copy, Side from, Side to, Stream stream, Mode mode) {
  return entry([&](World& world) {
    const Queue queue = world.queue_of(stream);
    if (copy.bytes == 0) return Result::success;
    const bool from_host = is_on_host(world, copy.from, from);
    const bool to_host = is_on_host(world, copy.to, to);
    // Between devices even the synchronous calls return at once.
    if (!from_host && !to_host) {
      return world.host.mirror != nullptr
                 ? world.driver.copy(queue.device, copy, queue.stream)
                 : world.mock.copy_between_devices(queue.device, copy, queue.stream);
    }
    world.require_no_gpu("a copy to or from the host");
    if (from_host && to_host) {
      std::memmove(host_pointer(copy.to), host_pointer(copy.from), copy.bytes);
    } else if (to_host) {
      require_success(copy_to_host(world, copy, queue));
    } else {
      require_success(world.mock.write(queue.device, copy.to, copy.bytes,
                                       {host_pointer(copy.from), copy.bytes}, queue.stream));
    }
    const bool to_pageable = to_host && world.host_block_at(copy.to) == nullptr;
    if (mode == Mode::synchronous || to_pageable)
      world.mock.wait_for_stream(queue.device, queue.stream);
    return Result::success;
  });
}

/// No memset of device memory makes the host wait.
template <class Element>
Result set_elements(Address address, Element value, std::size_t count, Stream stream) {
  return entry([&](World& world) {
    const Queue queue = world.queue_of(stream);
    if (count == 0) return Result::success;
    world.expect(address % sizeof value == 0 && count <= SIZE_MAX / sizeof value,
                 "cuMemset: the range is not one of whole, aligned elements");
    const Bytes bytes = count * sizeof value;
    if (const auto* block = world.host_block_at(address)) {
      world.expect(bytes <= block->first + block->second.bytes - address,
                   "cuMemset: the range runs past the end of its block");
      std::fill_n(reinterpret_cast<Element*>(host_pointer(address)), count, value);
      return Result::success;
    }
    world.require_no_gpu("cuMemset");
    return world.mock.write(queue.device, address, bytes, std::as_bytes(std::span(&value, 1)),
                            queue.stream);
  });
}

}  // namespace

extern "C" {

#define VMMREF_COPY(name, version, from_side, to_side)                                   \
  Result name##version(Address to, Address from, Bytes bytes) {                          \
    return transfer({from, to, bytes}, from_side, to_side, Stream{}, Mode::synchronous); \
  }                                                                                      \
  Result name##Async##version(Address to, Address from, Bytes bytes, Stream stream) {    \
    return transfer({from, to, bytes}, from_side, to_side, stream, Mode::asynchronous);  \
  }                                                                                      \
  VMMREF_PER_THREAD(name##version, _ptds, 3)                                             \
  VMMREF_PER_THREAD(name##Async##version, _ptsz, 4)

VMMREF_COPY(cuMemcpy, , Side::unknown, Side::unknown)
VMMREF_COPY(cuMemcpyDtoD, _v2, Side::device, Side::device)
VMMREF_COPY(cuMemcpyHtoD, _v2, Side::unknown, Side::device)
VMMREF_COPY(cuMemcpyDtoH, _v2, Side::device, Side::unknown)

Result cuMemcpyPeerAsync(Address to, Context /*to_context*/, Address from, Context /*from_context*/,
                         Bytes bytes, Stream stream) {
  return cuMemcpyDtoDAsync_v2(to, from, bytes, stream);
}
VMMREF_PER_THREAD(cuMemcpyPeerAsync, _ptsz, 6)

#define VMMREF_MEMSET(name, Element)                                                     \
  Result name##_v2(Address address, Element value, std::size_t count) {                  \
    return set_elements(address, value, count, Stream{});                                \
  }                                                                                      \
  Result name##Async(Address address, Element value, std::size_t count, Stream stream) { \
    return set_elements(address, value, count, stream);                                  \
  }                                                                                      \
  VMMREF_PER_THREAD(name##_v2, _ptds, 3)                                                 \
  VMMREF_PER_THREAD(name##Async, _ptsz, 4)

VMMREF_MEMSET(cuMemsetD8, std::uint8_t)
VMMREF_MEMSET(cuMemsetD16, std::uint16_t)
VMMREF_MEMSET(cuMemsetD32, std::uint32_t)

}  // extern "C"
}  // namespace vmmref::shim
