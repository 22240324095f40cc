#include <algorithm>

#include "explain/explanation.h"

namespace vmmref {
namespace {

Bytes less(Bytes from, Bytes taken) { return from - std::min(from, taken); }

/// What the device has besides the allocator's memory and the free.
Bytes unaccounted(const Books& books) {
  return less(books.whole.value_or(0), books.reserved() + books.free.value_or(0));
}

}  // namespace

Bytes Books::outside() const {
  return process && knows_cache ? std::min(less(*process, reserved()), unaccounted(*this)) : 0;
}

Bytes Books::others() const {
  return process && knows_cache && free ? unaccounted(*this) - outside() : 0;
}

Bytes Books::rest() const { return unaccounted(*this) - outside() - others(); }

std::vector<Books::Row> Books::rows() const {
  std::vector<Row> all{
      {"live", live.value_or(0)},
      {"lost to rounding", rounding},
      {"free blocks in the cache", holes},
      {"free blocks of other streams", other_streams},
      {"free blocks of other pools", private_pools},
      {"in this process, outside the allocator", outside()},
      {"other processes", others()},
      {knows_cache && free ? "other processes, or outside the allocator" : "not broken down",
       rest()},
      {"free on the device", free.value_or(0)}};
  std::erase_if(all, [](const Row& row) { return row.bytes == 0; });
  return all;
}

}  // namespace vmmref
