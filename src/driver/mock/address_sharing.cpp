// The part of the address space that is about imports and peers.
#include "driver/mock/address_space.h"

namespace vmmref::mock {

void AddressSpace::pin(Memory memory, int change) {
  handles_.at(memory).pins += change;
  return_if_unused(handles_.find(memory));
}

bool AddressSpace::is_in_use(Memory memory) const {
  const auto it = handles_.find(memory);
  return it != handles_.end() && it->second.references + it->second.mappings != 0;
}

Memory AddressSpace::import_memory(int device, Memory origin, Bytes bytes) {
  if (origin != Memory::none) pin(origin, 1);
  Handle handle{device, bytes,
                origin != Memory::none ? handles_.at(origin).physical : take_physical(bytes)};
  handle.origin = origin;
  ++alias_count_;
  return handles_.emplace(Memory{++last_handle_}, handle).first->first;
}

Answer AddressSpace::import_block(int device, Address origin, Bytes bytes, Address& address) {
  address = find_plain_addresses(round_up(bytes, kPage), kPage);
  if (address == 0) return kNoRoom;
  std::uint64_t physical = take_physical(bytes);
  for_each_extent(origin, 1, [&](const Extent& extent) { physical = extent.physical; });
  mappings_.emplace(address, Mapped{bytes, Memory::none, device, true});
  const std::uint64_t bit = std::uint64_t{1} << device;
  views_.assign(address, address + bytes, {physical - address, bit, bit});
  ++alias_count_;
  return {};
}

Answer AddressSpace::close_block(Address address) {
  const auto it = mappings_.find(address);
  if (it == mappings_.end() || !it->second.is_import) return invalid("the block is no import");
  views_.erase(address, address + it->second.bytes);
  mappings_.erase(it);
  --alias_count_;
  return {};
}

void AddressSpace::set_peer_access(int device, int peer, bool enabled) {
  const std::uint64_t bit = std::uint64_t{1} << device;
  const auto set = [&](std::uint64_t& bits) { bits = enabled ? bits | bit : bits & ~bit; };
  set(devices_.at(peer).peers);
  for (const auto& [address, mapped] : mappings_) {
    if (mapped.device != peer || mapped.memory != Memory::none) continue;
    views_.update(address, address + mapped.bytes,
                  [&](View& view) { set(view.readers), set(view.writers); });
  }
}

Memory AddressSpace::origin_of(Memory memory) const {
  const auto it = handles_.find(memory);
  const Memory origin = it == handles_.end() ? memory : it->second.origin.value_or(memory);
  return origin != Memory::none ? origin : memory;
}

}  // namespace vmmref::mock
