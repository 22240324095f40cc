#include "plugin/guest_driver.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace vmmref::plugin {
namespace {

using cuda::failed;

constexpr int kCaptureNone = 0;
constexpr int kCaptureActive = 1;
constexpr int kCaptureModeRelaxed = 2;
constexpr int kAttributeHasDescriptors = 103, kAttributeHasRdma = 110, kAttributeHasFabric = 128;
constexpr int kExportDescriptor = 1, kExportFabric = 8;

}  // namespace

GuestDriver::GuestDriver() : devices_(cuda::start(api_)) {
  for (int device = 0; device < static_cast<int>(devices_.size()); ++device) {
    devices_[device].access.push_back({.location = {.device = device}});
  }
}

/// The thread may have any context or none. Unless its capture mode is relaxed, a query or a wait
/// spoils a capture that is under way anywhere in the process.
Result GuestDriver::in_context(int device, const std::function<Result()>& body) {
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

bool GuestDriver::is_capturing(int device, Stream stream) {
  if (stream == Stream::legacy) return false;
  DeviceInfo info;
  if (devices_[device].context == cuda::Context::none && failed(open(device, info))) return false;
  int status = kCaptureNone;
  return !failed(call(device, [&] { return capture_status_(stream, &status); })) &&
         status == kCaptureActive;
}

void GuestDriver::distrust(Stream stream) {
  const std::lock_guard lock(streams_mutex_);
  if (stream != Stream::legacy) distrusted_.insert(stream);
}

bool GuestDriver::is_distrusted(Stream stream) {
  const std::lock_guard lock(streams_mutex_);
  return distrusted_.contains(stream);
}

Stream GuestDriver::name_abroad(int device, Stream stream) {
  const std::lock_guard lock(streams_mutex_);
  auto known = std::ranges::find(abroad_, std::pair(device, stream));
  if (known == abroad_.end()) known = abroad_.emplace(known, device, stream);
  return Stream{~static_cast<std::uintptr_t>(known - abroad_.begin())};
}

GuestDriver::OnDevice<Stream> GuestDriver::home_of(int device, Stream stream) {
  std::unique_lock lock(streams_mutex_);
  const std::uintptr_t index = ~static_cast<std::uintptr_t>(stream);
  const OnDevice<Stream> home = index < abroad_.size() ? abroad_[index] : std::pair(device, stream);
  lock.unlock();
  if (DeviceInfo info; devices_[home.first].context == cuda::Context::none)
    cuda::ignore(open(home.first, info));
  return home;
}

std::optional<GuestDriver::OnDevice<Event>> GuestDriver::take_twin(Event event) {
  const std::lock_guard lock(streams_mutex_);
  const auto entry = twins_.extract(event);
  return entry ? std::optional(entry.mapped()) : std::nullopt;
}

int GuestDriver::device_at(Address address) {
  for (int device = 0; device < device_count(); ++device) {
    Gpu& gpu = devices_[device];
    const std::lock_guard lock(gpu.mutex);
    const auto after = gpu.mappings.upper_bound(address);
    if (after != gpu.mappings.begin() &&
        address - std::prev(after)->first < std::prev(after)->second)
      return device;
  }
  return -1;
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
  Result result = call(device, [&] { return cuda::read_info(api_, device, info); });
  for (int other = 0; other < device_count() && !failed(result); ++other) {
    if (other == device || devices_[other].context == cuda::Context::none) continue;
    result = let_in(device, other);
    if (!failed(result)) result = let_in(other, device);
  }
  return result;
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

Result GuestDriver::create(int device, Bytes bytes, Memory& memory) {
  Gpu& gpu = devices_[device];
  const std::lock_guard lock(gpu.mutex);
  const auto has = [&](int attribute) {
    int value = 0;
    return !failed(api_.device_attribute(&value, attribute, device)) && value != 0;
  };
  if (!gpu.properties) {
    gpu.properties = {.export_types = (has(kAttributeHasDescriptors) ? kExportDescriptor : 0) |
                                      (has(kAttributeHasFabric) ? kExportFabric : 0),
                      .location = {.device = device},
                      .flags = {0, static_cast<unsigned char>(has(kAttributeHasRdma))}};
  }
  cuda::MemoryProperties& properties = *gpu.properties;
  return acquire(device, memory, [&](Memory* made) {
    const Result result = api_.create(made, bytes, &properties, 0);
    // A device that can join a fabric refuses this unless it is set up for one.
    if ((properties.export_types & kExportFabric) == 0 ||
        (result != Result::not_permitted && result != Result::not_supported))
      return result;
    properties.export_types &= ~kExportFabric;
    return api_.create(made, bytes, &properties, 0);
  });
}

Result GuestDriver::map(int device, Address address, Bytes bytes, Bytes offset, Memory memory) {
  Gpu& gpu = devices_[device];
  const std::lock_guard lock(gpu.mutex);
  const Result result = PlainCalls::map(device, address, bytes, offset, memory);
  if (!failed(result)) gpu.mappings[address] = bytes;
  return result;
}

Result GuestDriver::unmap(int device, Address address, Bytes bytes) {
  Gpu& gpu = devices_[device];
  const std::lock_guard lock(gpu.mutex);
  const Result result = PlainCalls::unmap(device, address, bytes);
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

Result GuestDriver::record_event(int device, Event event, Stream stream) {
  const OnDevice<Stream> home = home_of(device, stream);
  if (const auto old = take_twin(event))
    cuda::ignore(PlainCalls::destroy_event(old->first, old->second));
  if (home.first != device) {
    Event twin = Event::none;
    if (const Result result = create_event(home.first, twin); failed(result)) return result;
    const std::lock_guard lock(streams_mutex_);
    twins_[std::exchange(event, twin)] = {home.first, twin};
  }
  return call(home.first, [&] {
    const bool distrusted = is_distrusted(home.second);
    const Result result =
        distrusted ? api_.context_synchronize() : refuse_if_capturing(home.second);
    return failed(result) ? result
                          : api_.event_record(event, distrusted ? Stream::legacy : home.second);
  });
}

Result GuestDriver::query_event(int device, Event event) {
  std::unique_lock lock(streams_mutex_);
  if (const auto twin = twins_.find(event); twin != twins_.end())
    std::tie(device, event) = twin->second;
  lock.unlock();
  return PlainCalls::query_event(device, event);
}

Result GuestDriver::destroy_event(int device, Event event) {
  if (const auto twin = take_twin(event))
    cuda::ignore(PlainCalls::destroy_event(twin->first, twin->second));
  return PlainCalls::destroy_event(device, event);
}

Result GuestDriver::synchronize_stream(int device, Stream stream) {
  std::tie(device, stream) = home_of(device, stream);
  if (is_distrusted(stream)) return synchronize_device(device);
  return call(device, [&] {
    const Result result = refuse_if_capturing(stream);
    return failed(result) ? result : api_.stream_synchronize(stream);
  });
}

}  // namespace vmmref::plugin
