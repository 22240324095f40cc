// Copies and memsets.
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <span>

#include "shim/cuda/process.h"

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

/// The mock knows what the application wrote only by where on the host that was put.
void require_known_origin(const World& world, const Copy& copy) {
  const auto holds_it = [&](const auto& range) {
    return range.first <= copy.from && copy.from < range.second;
  };
  if (!world.host_copies.empty() && *host_pointer(copy.from) == MockDriver::kTaggedByte &&
      std::ranges::none_of(world.host_copies, holds_it))
    world.unmodelled("a block's contents that have been moved within the host");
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
    const bool from_pageable = from_host && world.host_block_at(copy.from) == nullptr;
    const bool to_pageable = to_host && world.host_block_at(copy.to) == nullptr;
    // This one returns once earlier work is done and the bytes are staged. They arrive later.
    const bool is_staged = from_pageable && !to_host && mode == Mode::synchronous;
    if (is_staged) world.mock.wait_for_stream(queue.device, queue.stream);
    bool tagged = false;
    if (from_host && to_host) {
      world.require_no_capture(queue, "a copy within the host");
      std::memmove(host_pointer(copy.to), host_pointer(copy.from), copy.bytes);
    } else if (to_host) {
      require_success(world.mock.read(queue.device, copy.from, {host_pointer(copy.to), copy.bytes},
                                      queue.stream, tagged));
      if (tagged) world.host_copies.emplace(copy.to, copy.to + copy.bytes);
    } else {
      require_known_origin(world, copy);
      require_success(world.mock.write(queue.device, copy.to, copy.bytes,
                                       {host_pointer(copy.from), copy.bytes}, queue.stream));
    }
    if ((mode == Mode::synchronous && !is_staged) || to_pageable)
      world.mock.wait_for_stream(queue.device, queue.stream);
    return Result::success;
  });
}

/// Only a memset of pinned memory makes the host wait.
template <class Element>
Result set_elements(Address address, Element value, std::size_t count, Stream stream, Mode mode) {
  return entry([&](World& world) {
    const Queue queue = world.queue_of(stream);
    if (count == 0) return Result::success;
    world.expect(address % sizeof value == 0 && count <= SIZE_MAX / sizeof value,
                 "cuMemset: the range is not one of whole, aligned elements");
    const Bytes bytes = count * sizeof value;
    if (const auto* block = world.host_block_at(address)) {
      world.expect(bytes <= block->first + block->second.bytes - address,
                   "cuMemset: the range runs past the end of its block");
      world.require_no_capture(queue, "cuMemset of host memory");
      if (mode == Mode::synchronous) world.mock.wait_for_stream(queue.device, queue.stream);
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
    return set_elements(address, value, count, Stream{}, Mode::synchronous);             \
  }                                                                                      \
  Result name##Async(Address address, Element value, std::size_t count, Stream stream) { \
    return set_elements(address, value, count, stream, Mode::asynchronous);              \
  }                                                                                      \
  VMMREF_PER_THREAD(name##_v2, _ptds, 3)                                                 \
  VMMREF_PER_THREAD(name##Async, _ptsz, 4)

VMMREF_MEMSET(cuMemsetD8, std::uint8_t)
VMMREF_MEMSET(cuMemsetD16, std::uint16_t)
VMMREF_MEMSET(cuMemsetD32, std::uint32_t)

}  // extern "C"
}  // namespace vmmref::shim
