// The public class, which only picks the device.
#include "vmmref/allocator.h"

#include <cstdio>
#include <map>
#include <stdexcept>

#include "allocator/device_allocator.h"

namespace vmmref {
namespace {

Config accepted(const Expected<Config>& config) {
  const Status status = config.ok() ? validate(config.value()) : config.status();
  if (!status.ok()) throw std::invalid_argument(status.message());
  return config.value();
}

}  // namespace

template <class Action>
auto Allocator::on(int device, Action&& action) const {
  using Answer = decltype(action(*devices_.front()));
  if (static_cast<std::size_t>(device) < devices_.size()) return action(*devices_[device]);
  return Answer(Status(Status::Code::invalid_argument,
                       "there is no device " + std::to_string(device) + "; the driver has " +
                           std::to_string(devices_.size())));
}

Allocator::Allocator(Driver& driver) : Allocator(driver, accepted(config_from_environment())) {}

Allocator::Allocator(Driver& driver, const Config& config, Callbacks callbacks)
    : config_(accepted(config)), callbacks_(std::move(callbacks)) {
  for (int device = 0; device < driver.device_count(); ++device) {
    devices_.push_back(std::make_unique<DeviceAllocator>(driver, device, config_, callbacks_));
  }
}

Allocator::~Allocator() {
  for (int device = 0; config_.usage_log && device < static_cast<int>(devices_.size()); ++device) {
    std::puts(usage_line(device, stats(device), config_.usage_log_mb).c_str());
  }
}

Status Allocator::open(int device) {
  return on(device, [](DeviceAllocator& own) { return own.open(); });
}

Expected<Address> Allocator::allocate(const Request& request) {
  DeviceAllocator::Allocation allocation;
  Status status = on(request.device, [&](DeviceAllocator& own) {
    return own.allocate(request, false, allocation);
  });
  if (!status.ok()) return status;
  return allocation.address;
}

Expected<Handle> Allocator::allocate_movable(const Request& request) {
  DeviceAllocator::Allocation allocation;
  Status status = on(request.device,
                     [&](DeviceAllocator& own) { return own.allocate(request, true, allocation); });
  if (!status.ok()) return status;
  return Handle{allocation.handle, request.device};
}

Status Allocator::free(Address address, int device) {
  return on(device, [&](DeviceAllocator& own) { return own.free({address, 0}); });
}

Status Allocator::free(Handle handle) {
  return on(handle.device, [&](DeviceAllocator& own) { return own.free({0, handle.id}); });
}

Expected<Address> Allocator::address(Handle handle) const {
  return on(handle.device, [&](DeviceAllocator& own) { return own.pin(handle.id, 0); });
}

Expected<Address> Allocator::pin(Handle handle) {
  return on(handle.device, [&](DeviceAllocator& own) { return own.pin(handle.id, 1); });
}

Status Allocator::unpin(Handle handle) {
  return on(handle.device, [&](DeviceAllocator& own) { return own.pin(handle.id, -1); }).status();
}

Status Allocator::record_stream(Address address, Stream stream, int device) {
  return on(device, [&](DeviceAllocator& own) { return own.record_stream(address, stream); });
}

Status Allocator::retire_stream(Stream stream, int device) {
  return on(device, [&](DeviceAllocator& own) { return own.retire_stream(stream); });
}

Expected<std::vector<Move>> Allocator::compact(int device) {
  return on(device, [](DeviceAllocator& own) { return own.compact(); });
}

Status Allocator::trim(int device) {
  return on(device, [](DeviceAllocator& own) { return own.trim(); });
}

Expected<bool> Allocator::fits(std::span<const PlannedRequest> batch) {
  std::map<int, std::vector<PlannedRequest>> by_device;
  for (const PlannedRequest& planned : batch) by_device[planned.request.device].push_back(planned);
  for (const auto& part : by_device) {
    Expected<bool> answer =
        on(part.first, [&](DeviceAllocator& own) { return own.fits(part.second); });
    if (!answer.ok() || !answer.value()) return answer;
  }
  return true;
}

Stats Allocator::stats(int device) const { return devices_.at(device)->stats(); }

void Allocator::reset_peaks(int device) { devices_.at(device)->reset_peaks(); }

void Allocator::take_snapshot(Snapshot& snapshot, int device) const {
  devices_.at(device)->take_snapshot(snapshot);
}

}  // namespace vmmref
