#include "plugin/guest_driver.h"

#include <algorithm>

namespace vmmref::plugin {
namespace {

using cuda::failed;

constexpr int kCaptureNone = 0;
constexpr int kCaptureActive = 1;
constexpr int kCaptureModeRelaxed = 2;

}  // namespace

GuestDriver::GuestDriver() : devices_(cuda::start(api_)) {
  for (int device = 0; device < static_cast<int>(devices_.size()); ++device) {
    devices_[device].access.push_back({.location = {.device = device}});
  }
}

/// The thread may have any context or none. Unless its capture mode is relaxed, a query or a wait
/// spoils a capture that is under way anywhere in the process.
template <class Body>
Result GuestDriver::call(int device, Body&& body) {
  cuda::Context context = devices_[device].context;
  if (context == cuda::Context::none) return Result::invalid_context;
  if (const Result result = api_.context_push(context); failed(result)) return result;
  int mode = kCaptureModeRelaxed;
  Result result = exchange_capture_mode_(&mode);
  if (!failed(result)) {
    result = body();
    cuda::ignore(exchange_capture_mode_(&mode));
  }
  cuda::ignore(api_.context_pop(&context));
  return result;
}

/// A refused call must leave `out` as it was, which libcuda does not promise.
template <class Value, class Body>
Result GuestDriver::acquire(int device, Value& out, Body&& body) {
  Value made{};
  const Result result = call(device, [&] { return body(&made); });
  if (!failed(result)) out = made;
  return result;
}

bool GuestDriver::is_capturing(int device, Stream stream) {
  if (stream == Stream::legacy) return false;
  DeviceInfo info;
  if (devices_[device].context == cuda::Context::none && failed(open(device, info))) return false;
  int status = kCaptureNone;
  return !failed(call(device, [&] { return capture_status_(stream, &status); })) &&
         status == kCaptureActive;
}

void GuestDriver::distrust(Stream stream) {
  const std::lock_guard lock(distrusted_mutex_);
  if (stream != Stream::legacy) distrusted_.insert(stream);
}

bool GuestDriver::is_distrusted(Stream stream) {
  const std::lock_guard lock(distrusted_mutex_);
  return distrusted_.contains(stream);
}

Result GuestDriver::refuse_if_capturing(Stream stream) {
  int status = kCaptureNone;
  const Result result = capture_status_(stream, &status);
  return failed(result) || status == kCaptureNone ? result : Result::not_permitted;
}

Result GuestDriver::open(int device, DeviceInfo& info) {
  const std::lock_guard lock(opening_);
  if (devices_[device].context == cuda::Context::none) {
    cuda::Context context = cuda::Context::none;
    if (const Result result = api_.context_retain(&context, device); failed(result)) return result;
    devices_[device].context = context;
  }
  Result result = call(device, [&] { return read_info(device, info); });
  for (int other = 0; other < device_count() && !failed(result); ++other) {
    if (other == device || devices_[other].context == cuda::Context::none) continue;
    result = let_in(device, other);
    if (!failed(result)) result = let_in(other, device);
  }
  return result;
}

Result GuestDriver::read_info(int device, DeviceInfo& info) {
  Bytes left_bytes = 0;
  int has_vmm = 0;
  Result result = api_.memory_info(&left_bytes, &info.total_bytes);
  if (!failed(result)) result = api_.device_attribute(&has_vmm, cuda::kAttributeHasVmm, device);
  info.has_vmm = has_vmm != 0;
  info.granularity_bytes = 2 * MiB;
  if (failed(result) || !info.has_vmm) return result;
  const cuda::MemoryProperties properties{.location = {.device = device}};
  return api_.granularity(&info.granularity_bytes, &properties, cuda::kGranularityMinimum);
}

// cudaDeviceEnablePeerAccess, on which PyTorch's copies rely, does not cover virtual memory.
Result GuestDriver::let_in(int owner, int peer) {
  Gpu& gpu = devices_[owner];
  const std::lock_guard lock(gpu.mutex);
  const auto is_peer = [&](const cuda::Access& each) { return each.location.device == peer; };
  if (std::any_of(gpu.access.begin(), gpu.access.end(), is_peer)) return Result::success;
  return call(owner, [&] {
    int reachable = 0;
    Result result = can_access_peer_(&reachable, peer, owner);
    if (failed(result) || reachable == 0) return result;
    const cuda::Access access{.location = {.device = peer}};
    for (const auto& [address, bytes] : gpu.mappings) {
      if (result = api_.set_access(address, bytes, &access, 1); failed(result)) return result;
    }
    gpu.access.push_back(access);
    return result;
  });
}

Result GuestDriver::free_bytes(int device, Bytes& bytes) {
  Bytes total_bytes = 0;
  return call(device, [&] { return api_.memory_info(&bytes, &total_bytes); });
}

Result GuestDriver::reserve(int device, Bytes bytes, Bytes alignment, Address hint, Address& base) {
  return acquire(device, base,
                 [&](Address* made) { return api_.reserve(made, bytes, alignment, hint, 0); });
}

Result GuestDriver::free_addresses(int device, Address base, Bytes bytes) {
  return call(device, [&] { return api_.free_addresses(base, bytes); });
}

Result GuestDriver::create(int device, Bytes bytes, Memory& memory) {
  const cuda::MemoryProperties properties{.location = {.device = device}};
  return acquire(device, memory,
                 [&](Memory* made) { return api_.create(made, bytes, &properties, 0); });
}

Result GuestDriver::release(int device, Memory memory) {
  return call(device, [&] { return api_.release(memory); });
}

Result GuestDriver::map(int device, Address address, Bytes bytes, Bytes offset, Memory memory) {
  Gpu& gpu = devices_[device];
  const std::lock_guard lock(gpu.mutex);
  const Result result = call(device, [&] { return api_.map(address, bytes, offset, memory, 0); });
  if (!failed(result)) gpu.mappings[address] = bytes;
  return result;
}

Result GuestDriver::unmap(int device, Address address, Bytes bytes) {
  Gpu& gpu = devices_[device];
  const std::lock_guard lock(gpu.mutex);
  const Result result = call(device, [&] { return api_.unmap(address, bytes); });
  if (failed(result)) return result;
  gpu.mappings.erase(gpu.mappings.lower_bound(address), gpu.mappings.lower_bound(address + bytes));
  return result;
}

Result GuestDriver::set_access(int device, Address address, Bytes bytes) {
  Gpu& gpu = devices_[device];
  const std::lock_guard lock(gpu.mutex);
  return call(device, [&] {
    return api_.set_access(address, bytes, gpu.access.data(), gpu.access.size());
  });
}

Result GuestDriver::allocate(int device, Bytes bytes, Address& address) {
  return acquire(device, address, [&](Address* made) { return api_.allocate(made, bytes); });
}

Result GuestDriver::free(int device, Address address) {
  return call(device, [&] { return api_.free(address); });
}

Result GuestDriver::create_event(int device, Event& event) {
  return acquire(device, event,
                 [&](Event* made) { return api_.event_create(made, cuda::kEventDisableTiming); });
}

Result GuestDriver::destroy_event(int device, Event event) {
  return call(device, [&] { return api_.event_destroy(event); });
}

Result GuestDriver::record_event(int device, Event event, Stream stream) {
  return call(device, [&] {
    const bool distrusted = is_distrusted(stream);
    const Result result = distrusted ? api_.context_synchronize() : refuse_if_capturing(stream);
    return failed(result) ? result : api_.event_record(event, distrusted ? Stream::legacy : stream);
  });
}

Result GuestDriver::query_event(int device, Event event) {
  return call(device, [&] { return api_.event_query(event); });
}

Result GuestDriver::synchronize_stream(int device, Stream stream) {
  if (is_distrusted(stream)) return synchronize_device(device);
  return call(device, [&] {
    const Result result = refuse_if_capturing(stream);
    return failed(result) ? result : api_.stream_synchronize(stream);
  });
}

Result GuestDriver::synchronize_device(int device) {
  return call(device, [&] { return api_.context_synchronize(); });
}

}  // namespace vmmref::plugin
