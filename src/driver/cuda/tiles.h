// Cuts a batch of moves into tiles that a GPU can work on all at once, in place.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "vmmref/driver.h"

namespace vmmref::cuda {

inline constexpr Bytes kTileBytes = 32 * KiB;
inline constexpr std::size_t kWaveTiles = 8192;

/// It is read whole, and then written. The kernel in mover.ptx knows this layout.
struct Tile {
  Address from = 0;
  Address to = 0;
  std::uint32_t bytes = 0;
  /// The earlier tiles of its wave whose source it overwrites.
  std::uint32_t waits_begin = 0;
  std::uint32_t waits_end = 0;
  /// For the kernel.
  std::uint32_t is_read = 0;
};

/// Gives `run` one wave of tiles after another, until it fails. Running the waves in order has the
/// effect of the batch, if no tile is written before those that it waits for are read. Otherwise a
/// wave's tiles are independent. Slides in one direction, leading one first, share their waves.
Result for_each_wave(std::span<const Copy> batch,
                     const std::function<Result(std::span<const Tile>)>& run);

}  // namespace vmmref::cuda
