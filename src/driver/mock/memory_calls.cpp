// The mock's calls on devices and memory.
#include "driver/mock/state.h"

namespace vmmref {

using mock::Answer;

Result MockDriver::open(int device, DeviceInfo& info) {
  return state_->call({Call::open, device}, [&] {
    const MockConfig& config = state_->config;
    info = {config.capacity_bytes + config.unusable_bytes, kGranularityBytes, config.has_vmm};
    return Answer{};
  });
}

Result MockDriver::free_bytes(int device, Bytes& bytes) {
  return state_->call({Call::free_bytes, device}, [&] {
    bytes = state_->space.room_bytes(device) + state_->config.unusable_bytes;
    return Answer{};
  });
}

Result MockDriver::reserve(int device, Bytes bytes, Bytes alignment, Address hint, Address& base) {
  return state_->call({Call::reserve, device, 0, bytes}, [&](CallRecord& record) {
    const mock::Answer answer = state_->space.reserve(device, bytes, alignment, hint, base);
    if (answer.ok()) record.address = base;
    return answer;
  });
}

Result MockDriver::free_addresses(int device, Address base, Bytes bytes) {
  return state_->call({Call::free_addresses, device, base, bytes},
                      [&] { return state_->space.free_addresses(base, bytes); });
}

Result MockDriver::create(int device, Bytes bytes, Memory& memory) {
  return state_->call({Call::create, device, 0, bytes}, [&](CallRecord& record) {
    const Answer answer = state_->space.create(device, bytes, memory);
    if (answer.ok()) record.memory = memory;
    return answer;
  });
}

Result MockDriver::release(int device, Memory memory) {
  return state_->call({.call = Call::release, .device = device, .memory = memory},
                      [&] { return state_->space.release(memory); });
}

Result MockDriver::map(int device, Address address, Bytes bytes, Bytes offset, Memory memory) {
  const CallRecord asked{
      .call = Call::map, .device = device, .address = address, .bytes = bytes, .memory = memory};
  return state_->call(asked, [&](CallRecord& record) {
    return state_->space.map(address, bytes, offset, memory, record.remaps);
  });
}

Result MockDriver::unmap(int device, Address address, Bytes bytes) {
  return state_->call({Call::unmap, device, address, bytes}, [&] {
    const bool quiet = state_->contents.is_quiet(address, bytes, state_->timeline.host());
    const Answer answer = state_->space.unmap(address, bytes);
    if (!answer.ok()) return answer;
    if (!quiet) state_->note_race("cuMemUnmap", address, bytes);
    state_->disturbed.push_back({address, address + bytes});
    return answer;
  });
}

Result MockDriver::set_access(int device, Address address, Bytes bytes) {
  return protect(device, address, bytes, Protection::read_write);
}

Result MockDriver::protect(int device, Address address, Bytes bytes, Protection protection) {
  return state_->call({Call::set_access, device, address, bytes}, [&] {
    const Answer answer = state_->space.set_access(device, address, bytes, protection);
    if (answer.ok() && protection != Protection::read_write) {
      state_->disturbed.push_back({address, address + bytes});
    }
    return answer;
  });
}

Result MockDriver::retain(Address address, Memory& memory) {
  const std::lock_guard lock(state_->mutex);
  return state_->conclude("cuMemRetainAllocationHandle", state_->space.retain(address, memory));
}

Result MockDriver::allocate(int device, Bytes bytes, Address& address) {
  return state_->call({Call::allocate, device, 0, bytes}, [&](CallRecord& record) {
    if (const Answer gate = state_->captures.admit_unsafe(); !gate.ok()) return gate;
    const Answer answer = state_->space.allocate(device, bytes, address);
    if (answer.ok()) record.address = address;
    return answer;
  });
}

Result MockDriver::free(int device, Address address) {
  return state_->call({Call::free, device, address}, [&] {
    if (const Answer gate = state_->captures.admit_unsafe(); !gate.ok()) return gate;
    int owner = device;
    // The driver waits for each device that reaches it, but not when the block is from
    // cuMemAllocAsync.
    if (state_->space.allocation_at(address, owner) != 0 &&
        !state_->stream_ordered.contains(address)) {
      for (int user = 0; user < state_->config.devices; ++user) {
        if (state_->space.is_accessible(user, address, 1))
          state_->timeline.wait_for(state_->timeline.all_work(user));
      }
    }
    return state_->free_at("cuMemFree", address, state_->timeline.host());
  });
}

Answer MockDriver::State::free_at(std::string_view name, Address address,
                                  mock::VectorClock moment) {
  int owner = 0;
  if (const Bytes bytes = space.allocation_at(address, owner); bytes != 0) {
    if (const auto allocation = stream_ordered.extract(address)) moment.join(allocation.mapped());
    if (!contents.is_quiet(address, bytes, moment)) note_race(name, address, bytes);
    disturbed.push_back({address, address + bytes});
  }
  return space.free(address);
}

Result MockDriver::allocate_async(int device, Stream stream, int owner, Bytes bytes,
                                  Address& address) {
  const CallRecord asked{Call::allocate, owner, 0, bytes};
  return state_->call("cuMemAllocAsync", asked, [&](CallRecord& record) {
    mock::Timeline::Lane* lane = state_->timeline.find(device, stream);
    if (lane == nullptr) return mock::kNoStream;
    const Answer answer = state_->space.allocate(owner, bytes, address);
    if (!answer.ok()) return answer;
    record.address = address;
    // A real pool may hand out memory that the stream's earlier work still uses.
    state_->contents.use(address, bytes, state_->timeline.start(*lane).work);
    state_->stream_ordered.emplace(address, lane->clock);
    return answer;
  });
}

Result MockDriver::free_async(int device, Stream stream, Address address) {
  return state_->call("cuMemFreeAsync", {Call::free, device, address}, [&] {
    mock::Timeline::Lane* lane = state_->timeline.find(device, stream);
    if (lane == nullptr) return mock::kNoStream;
    return state_->free_at("cuMemFreeAsync", address, state_->timeline.submit(*lane));
  });
}

}  // namespace vmmref
