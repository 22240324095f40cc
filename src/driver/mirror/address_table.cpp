#include "driver/mirror/address_table.h"

#include <iterator>

namespace vmmref::mirror {

std::optional<Address> AddressTable::translate(Address address, Bytes bytes) const {
  auto it = regions_.upper_bound(address);
  if (it == regions_.begin()) return std::nullopt;
  --it;
  const Address shift = it->second.real - it->first;
  for (Address end = it->first; it != regions_.end(); ++it) {
    if (it->first != end || it->second.real != end + shift) break;
    end += it->second.bytes;
    if (end >= address + bytes) return address + shift;
  }
  return std::nullopt;
}

Address AddressTable::hint_for(Address address, Bytes bytes) const {
  if (const auto below = translate(address - 1, 1)) return *below + 1;
  const auto above = translate(address + bytes, 1);
  return above && *above > bytes ? *above - bytes : 0;
}

}  // namespace vmmref::mirror
