// The inside invariants that a single snapshot must satisfy. Each function throws Violation, and
// all but the first take `tiling` for granted.
#pragma once

#include <vector>

#include "oracle/shadow.h"
#include "vmmref/mock_driver.h"

namespace vmmref {

/// The driver's side of `backing`. Kept between checks, to reuse its storage.
struct DriverView {
  Ledger ledger;
  std::vector<Mapping> mappings;
  std::vector<Memory> handles;
};

void check_tiling(const Snapshot& state, const Config& config);
void check_coalesced(const Snapshot& state);
void check_free_index(const Snapshot& state);
void check_backing(const Snapshot& state, const MockDriver& mock, int device, DriverView& view);
/// Also the part of `stats` that needs the blocks' sizes.
void check_handles(const Snapshot& state, const Shadow& shadow, int device);

}  // namespace vmmref
