#include "shim/gpu/books.h"

namespace vmmref::shim {

void Books::acquire(Call kind, std::uint64_t key, Bytes bytes, Place place) {
  if (place.device < 0 || place.device >= kMostDevices) return;
  Ledger& ledger = record_.ledgers.at(place.device);
  std::uint64_t& sum = kind == Call::reserve        ? ledger.address_bytes
                       : kind == Call::create_event ? ledger.events
                                                    : ledger.held_bytes;
  held_.emplace(Key{kind, key}, std::make_shared<Holding>(sum, bytes, place.context));
}

void Books::give_back(Call kind, std::uint64_t key) {
  if (held_.contains({kind, key})) held_.erase(held_.lower_bound({kind, key}));
}

std::shared_ptr<Books::Holding> Books::around(Call kind, std::uint64_t key) const {
  auto it = held_.upper_bound({kind, key});
  if (it == held_.begin() || (--it)->first.first != kind) return nullptr;
  return key - it->first.second < it->second->bytes ? it->second : nullptr;
}

Bytes Books::size_of(Call kind, std::uint64_t key) const {
  const auto found = held_.find({kind, key});
  return found != held_.end() ? found->second->bytes : 0;
}

Bytes Books::reservation_bytes(Address address) const {
  const auto reservation = around(Call::reserve, address);
  return reservation ? reservation->bytes : 0;
}

void Books::map(Address address, Memory memory) {
  const auto handle = held_.find({Call::create, static_cast<std::uint64_t>(memory)});
  if (handle != held_.end()) held_.emplace(Key{Call::map, address}, handle->second);
}

void Books::unmap(Address address, Bytes bytes) {
  held_.erase(held_.lower_bound({Call::map, address}),
              held_.lower_bound({Call::map, address + bytes}));
}

void Books::retain(Address address, Memory memory) {
  if (const auto mapped = around(Call::map, address))
    held_.emplace(Key{Call::create, static_cast<std::uint64_t>(memory)}, mapped);
}

void Books::end(Context context) {
  std::erase_if(held_, [&](const auto& entry) {
    if (context == Context::none || entry.second->context != context) return false;
    record_.excused.add(entry.first.first == Call::allocate ? kBlockOfContext : kEventOfContext);
    return true;
  });
}

}  // namespace vmmref::shim
