// The mock's calls that let another process, or another device, reach memory.
#include "driver/mock/state.h"

namespace vmmref {

using mock::Answer;

Result MockDriver::export_memory(int device, Memory memory) {
  return state_->call({.call = Call::export_memory, .device = device, .memory = memory}, [&] {
    if (memory != Memory::none) state_->space.pin(memory, 1);
    return Answer{};
  });
}

void MockDriver::end_export(Memory memory) {
  const std::lock_guard lock(state_->mutex);
  state_->space.pin(memory, -1);
  std::ignore = state_->conclude("close", {});
}

Result MockDriver::import_memory(int device, Memory origin, Bytes bytes, Memory& memory) {
  return state_->call({Call::import_memory, device, 0, bytes}, [&](CallRecord& record) {
    record.memory = memory = state_->space.import_memory(device, origin, bytes);
    return Answer{};
  });
}

Result MockDriver::import_block(int device, Address origin, Bytes bytes, Address& address) {
  return state_->call("cuIpcOpenMemHandle", {Call::import_memory, device, 0, bytes},
                      [&] { return state_->space.import_block(device, origin, bytes, address); });
}

Result MockDriver::close_block(int device, Address address) {
  return state_->call("cuIpcCloseMemHandle", {Call::free, device, address}, [&] {
    state_->timeline.wait_for(state_->timeline.all_work(device));
    return state_->space.close_block(address);
  });
}

bool MockDriver::is_in_use(Memory memory) const {
  return state_->locked()->space.is_in_use(memory);
}

void MockDriver::set_peer_access(int device, int peer, bool enabled) {
  state_->locked()->space.set_peer_access(device, peer, enabled);
}

}  // namespace vmmref
