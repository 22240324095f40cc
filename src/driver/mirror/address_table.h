#pragma once

#include <map>
#include <optional>

#include "vmmref/driver.h"

namespace vmmref::mirror {

/// Where the mock's reservations and cuMemAlloc blocks lie on the real driver.
class AddressTable {
 public:
  struct Region {
    int device = 0;
    Address real = 0;
    Bytes bytes = 0;
    bool is_reservation = false;
  };

  void add(Address address, const Region& region) { regions_.emplace(address, region); }
  void remove(Address address) { regions_.erase(address); }
  /// By the mock's address.
  const std::map<Address, Region>& regions() const { return regions_; }

  /// Nothing, unless the range lies in one region, or in several that adjoin on both sides.
  std::optional<Address> translate(Address address, Bytes bytes) const;
  /// The real hint that would keep a new reservation next to its neighbour; 0 if it has none.
  Address hint_for(Address address, Bytes bytes) const;

 private:
  std::map<Address, Region> regions_;
};

}  // namespace vmmref::mirror
