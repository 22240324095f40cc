// The CUDA mover's plan, carried out on the host in the worst order that it allows.
#include "driver/cuda/tiles.h"

#include <gtest/gtest.h>

#include <cstring>
#include <random>
#include <vector>

namespace vmmref::cuda {
namespace {

using HostMemory = std::vector<std::uint32_t>;

char* byte_at(HostMemory& memory, Address address) {
  return reinterpret_cast<char*>(memory.data()) + address;
}

/// Writes the last tile first, and reads no tile before it has to. Or the same from the first on.
void run_wave(std::span<const Tile> wave, bool last_first, HostMemory& memory) {
  std::vector<std::string> held(wave.size());
  const auto read = [&](std::size_t i) {
    if (held[i].empty()) held[i].assign(byte_at(memory, wave[i].from), wave[i].bytes);
  };
  for (std::size_t turn = 0; turn < wave.size(); ++turn) {
    const std::size_t i = last_first ? wave.size() - 1 - turn : turn;
    ASSERT_LE(wave[i].waits_end, i) << "waiting for a later tile could be a deadlock";
    ASSERT_LE(wave[i].bytes, kTileBytes);
    for (std::size_t other = wave[i].waits_begin; other < wave[i].waits_end; ++other) read(other);
    read(i);
    std::memcpy(byte_at(memory, wave[i].to), held[i].data(), wave[i].bytes);
  }
}

std::vector<std::size_t> wave_sizes(const std::vector<Copy>& batch) {
  std::vector<std::size_t> sizes;
  const auto note = [&](std::span<const Tile> wave) {
    sizes.push_back(wave.size());
    return Result::success;
  };
  EXPECT_EQ(for_each_wave(batch, note), Result::success);
  return sizes;
}

TEST(Tiles, AnyBatchHasTheEffectOfMemmoveInOrder) {
  constexpr Bytes kBytes = 8 * kTileBytes;
  std::mt19937 engine(1);
  HostMemory start(kBytes / 4);
  for (std::uint32_t& word : start) word = engine();
  for (int round = 0; round < 400; ++round) {
    // Small copies near one another, so that every kind of overlap comes up, or large ones.
    const Bytes room = round % 2 == 0 ? 24 : kBytes;
    std::vector<Copy> batch;
    HostMemory expected = start;
    while (batch.size() < 12) {
      const Bytes bytes = engine() % (room / 3);
      const Copy copy{engine() % (room - bytes), engine() % (room - bytes), bytes};
      std::memmove(byte_at(expected, copy.to), byte_at(expected, copy.from), bytes);
      batch.push_back(copy);
    }
    for (const bool last_first : {false, true}) {
      HostMemory memory = start;
      const auto run = [&](std::span<const Tile> wave) {
        run_wave(wave, last_first, memory);
        return Result::success;
      };
      ASSERT_EQ(for_each_wave(batch, run), Result::success);
      ASSERT_EQ(std::memcmp(memory.data(), expected.data(), kBytes), 0) << "round " << round;
    }
  }
}

TEST(Tiles, SlidesShareWavesUntilTheyAreFull) {
  std::vector<Copy> batch;
  for (Address i = 1; i <= kWaveTiles + 5; ++i) batch.push_back({i * 512, i * 256, 256});
  EXPECT_EQ(wave_sizes(batch), (std::vector<std::size_t>{kWaveTiles, 5}));
  EXPECT_EQ(wave_sizes({{0, 512, kWaveTiles * kTileBytes + 1}}),
            (std::vector<std::size_t>{kWaveTiles, 1}));
}

TEST(Tiles, AFailedWaveIsTheLast) {
  int waves = 0;
  const auto fail = [&](std::span<const Tile>) { return ++waves, Result::launch_failed; };
  const Copy copy{512, 0, 3 * kWaveTiles * kTileBytes};
  EXPECT_EQ(for_each_wave({&copy, 1}, fail), Result::launch_failed);
  EXPECT_EQ(waves, 1);
}

}  // namespace
}  // namespace vmmref::cuda
