// The public class: it checks the arguments, and takes the device's lock.
#include <charconv>
#include <cstdio>

#include "allocator/device.h"

namespace vmmref {
namespace {

using Device = DeviceAllocator;
using Lock = Device::Lock;
using Did = FinishedCall::Kind;

Config accepted(const Expected<Config>& config) {
  const Status status = config.ok() ? vmmref::validate(config.value()) : config.status();
  if (!status.ok()) throw std::invalid_argument(status.message());
  return config.value();
}

std::string hex(Address address) {
  std::array<char, 16> digits{};
  return "0x" +
         std::string(digits.data(), std::to_chars(digits.begin(), digits.end(), address, 16).ptr);
}

Status check(const Device& own, Stream stream) {
  if (stream != Stream::per_thread) [[likely]]
    return {};
  return own.invalid("the per-thread default stream does not name one stream; create one to use");
}

Status wrong(const Device& own, Handle handle, const char* what) {
  return own.invalid("handle " + std::to_string(handle.id) + what);
}

/// The id stays 0 for no bytes.
[[gnu::always_inline]] inline Status serve(Device& own, Lock& lock, const PlannedRequest& planned,
                                           Id& id) {
  const Request& request = planned.request;
  if (Status status = check(own, request.stream); !status.ok()) return status;
  if (Status status = own.prepare(); !status.ok() || request.bytes == 0) return status;
  id = own.heap.take_cached(planned);
  if (id == 0) {
    if (Status status = own.allocate_slowly(lock, planned, id); !status.ok()) return status;
  }
  own.tell(Did::allocate, request.stream, own.heap.address(id), own.heap.layout.blocks[id].handle,
           request.bytes);
  own.wake_waiters();
  return {};
}

[[gnu::always_inline]] inline Status release(Device& own, Id id, std::uint64_t handle) {
  const Address address = own.heap.address(id);
  own.heap.free(id);
  own.tell(Did::free, Stream::legacy, address, handle);
  own.wake_waiters();
  return {};
}

/// Comes after a free, without a lock. An empty device has addresses to give to the others.
[[gnu::always_inline]] inline Status wake_starved(Status freed, const Device::All& all) {
  if (!freed.ok() || all[0]->starved == 0) [[likely]]
    return freed;
  for (const auto& device : all) {
    const Lock lock(device->mutex);
    device->wake_waiters();
  }
  return freed;
}

/// Adds `pins`, which is 1, 0 or -1, and gives the address.
Expected<Address> add_pins(Device& own, Handle handle, int pins) {
  if (handle.id == 0) return Address{0};
  core::Layout& layout = own.heap.layout;
  const Id id = layout.blocks.entry(handle.id, 0);
  if (id == 0) return wrong(own, handle, " is not live");
  if (pins < 0 && layout.blocks[id].pins == 0) return wrong(own, handle, " is not pinned");
  if (pins != 0) {
    layout.set_pins(id, layout.blocks[id].pins + pins);
    if (pins < 0) own.wake_waiters();
    own.tell(pins > 0 ? Did::pin : Did::unpin, Stream::legacy, own.heap.address(id), handle.id);
  }
  return own.heap.address(id);
}

}  // namespace

template <class Action>
[[gnu::always_inline]] inline auto Allocator::on(int device, Action&& action) const {
  using Answer = std::invoke_result_t<Action, Device&, Lock&>;
  if (static_cast<std::size_t>(device) >= devices_.size()) [[unlikely]] {
    return Answer(Status(Status::Code::invalid_argument,
                         "there is no device " + std::to_string(device) + "; the driver has " +
                             std::to_string(devices_.size())));
  }
  Lock lock(devices_[device]->mutex);
  return action(*devices_[device], lock);
}

Allocator::Allocator(Driver& driver) : Allocator(driver, accepted(config_from_environment())) {}

Allocator::Allocator(Driver& driver, const Config& config, Callbacks callbacks)
    : config_(accepted(config)), callbacks_(std::move(callbacks)) {
  for (int device = 0; device < driver.device_count(); ++device) {
    devices_.push_back(
        std::make_unique<Device>(Context{&driver, device, config_}, callbacks_, devices_));
  }
}

Allocator::~Allocator() {
  for (int device = 0; config_.usage_log && device < static_cast<int>(devices_.size()); ++device) {
    std::puts(usage_line(device, stats(device), config_.usage_log_mb).c_str());
  }
}

Status Allocator::open(int device) {
  return on(device, [](Device& own, Lock&) { return own.prepare(); });
}

Expected<Address> Allocator::allocate(const Request& request) {
  return on(request.device, [&](Device& own, Lock& lock) -> Expected<Address> {
    Id id = 0;
    if (Status status = serve(own, lock, {request, false}, id); !status.ok()) return status;
    return id == 0 ? 0 : own.heap.address(id);
  });
}

Expected<Handle> Allocator::allocate_movable(const Request& request) {
  return on(request.device, [&](Device& own, Lock& lock) -> Expected<Handle> {
    Id id = 0;
    if (Status status = serve(own, lock, {request, true}, id); !status.ok()) return status;
    return Handle{own.heap.layout.blocks[id].handle, request.device};
  });
}

Status Allocator::free(Address address, int device) {
  const auto action = [&](Device& own, Lock&) -> Status {
    if (address == 0) return {};
    if (const Id id = own.heap.layout.blocks.entry(0, address - own.heap.backing.base)) [[likely]]
      return release(own, id, 0);
    const Id id = own.heap.holder(address);
    if (id == 0 || own.heap.address(id) != address)
      return own.invalid("no live block starts at " + hex(address));
    return own.invalid("the block at " + hex(address) + " is movable; free it by its handle");
  };
  return wake_starved(on(device, action), devices_);
}

Status Allocator::free(Handle handle) {
  const auto action = [&](Device& own, Lock&) -> Status {
    if (handle.id == 0) return {};
    const Id id = own.heap.layout.blocks.entry(handle.id, 0);
    return id != 0 ? release(own, id, handle.id) : wrong(own, handle, " is not live");
  };
  return wake_starved(on(handle.device, action), devices_);
}

Expected<Address> Allocator::address(Handle handle) const {
  return on(handle.device, [&](Device& own, Lock&) { return add_pins(own, handle, 0); });
}

Expected<Address> Allocator::pin(Handle handle) {
  return on(handle.device, [&](Device& own, Lock&) { return add_pins(own, handle, 1); });
}

Status Allocator::unpin(Handle handle) {
  return on(handle.device, [&](Device& own, Lock&) { return add_pins(own, handle, -1).status(); });
}

Status Allocator::record_stream(Address address, Stream stream, int device) {
  return on(device, [&](Device& own, Lock&) -> Status {
    if (Status status = check(own, stream); !status.ok() || address == 0) return status;
    const Id id = own.heap.holder(address);
    if (id == 0) return own.invalid("no live block holds " + hex(address));
    Block& block = own.heap.layout.blocks[id];
    own.heap.layout.lanes.refresh(block);
    if (stream == block.stream || std::ranges::count(block.other_streams, stream) != 0) return {};
    own.heap.layout.lanes.open(stream);
    block.other_streams.push_back(stream);
    own.tell(Did::record_stream, stream, own.heap.address(id), block.handle);
    return {};
  });
}

Status Allocator::retire_stream(Stream stream, int device) {
  return on(device, [&](Device& own, Lock& lock) {
    if (Status status = check(own, stream); !status.ok()) return status;
    return own.heap.is_open && !own.heap.context.loss ? own.retire(lock, stream) : own.status({});
  });
}

Expected<std::vector<Move>> Allocator::compact(int device) {
  return on(device, [](Device& own, Lock& lock) -> Expected<std::vector<Move>> {
    if (Status status = own.prepare(); !status.ok()) return status;
    std::vector<Move> moves;
    Outcome outcome = own.drain(lock);
    if (outcome) outcome = own.compact(0, own.heap.pool_count(), moves);
    (void)own.heap.tidy();
    own.tell(Did::compact);
    if (!outcome && outcome.kind != Outcome::Kind::no_addresses) return own.status(outcome);
    return moves;
  });
}

Status Allocator::trim(int device) {
  return on(device, [](Device& own, Lock& lock) {
    if (!own.heap.is_open || own.heap.context.loss) return own.status({});
    Outcome outcome = own.drain(lock);
    if (outcome) outcome = own.heap.trim();
    own.tell(Did::trim);
    own.wake_waiters();
    return own.status(outcome);
  });
}

Expected<bool> Allocator::fits(std::span<const PlannedRequest> batch) {
  std::map<int, std::vector<PlannedRequest>> by_device;
  for (const PlannedRequest& planned : batch) by_device[planned.request.device].push_back(planned);
  for (auto& part : by_device) {
    Expected<bool> answer = on(part.first, [&](Device& own, Lock& lock) -> Expected<bool> {
      for (const PlannedRequest& planned : part.second) {
        if (Status status = check(own, planned.request.stream); !status.ok()) return status;
      }
      if (Status status = own.prepare(); !status.ok()) return status;
      std::erase_if(part.second,
                    [](const PlannedRequest& each) { return each.request.bytes == 0; });
      return own.fits(lock, part.second);
    });
    if (!answer.ok() || !answer.value()) return answer;
  }
  return true;
}

Status Allocator::validate(int device) const {
  return on(device, [](Device& own, Lock&) { return own.heap.validate(); });
}

Stats Allocator::stats(int device) const {
  const Lock lock(devices_.at(device)->mutex);
  return devices_[device]->heap.context.stats;
}

void Allocator::reset_peaks(int device) {
  const Lock lock(devices_.at(device)->mutex);
  Stats& stats = devices_[device]->heap.context.stats;
  for (Gauge* gauge : {&stats.requested_bytes, &stats.allocated_bytes, &stats.reserved_bytes}) {
    gauge->peak = gauge->current;
  }
  devices_[device]->tell(Did::reset_peaks);
}

void Allocator::take_snapshot(Snapshot& snapshot, int device) const {
  const Lock lock(devices_.at(device)->mutex);
  devices_[device]->heap.describe(snapshot);
  devices_[device]->tell(Did::take_snapshot);
}

}  // namespace vmmref
