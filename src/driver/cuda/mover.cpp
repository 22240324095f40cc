#include "driver/cuda/mover.h"

#include <future>
#include <vector>

#include "driver/cuda/tiles.h"

namespace vmmref::cuda {

constexpr const char* kMoverPtx =
#include "mover.ptx.inc"
    ;
constexpr unsigned kMoverThreads = 256;
static_assert(sizeof(Tile) == 32 && kTileBytes == 32768 && kWaveTiles * sizeof(Tile) == 262144,
              "as in mover.ptx");

Mover::~Mover() {
  if (module_ != Module::none) ignore(api_.module_unload(module_));
  if (stream_ != Stream::legacy) ignore(api_.stream_destroy(stream_));
}

Result Mover::open() {
  Result result = api_.stream_create(&stream_, kStreamNonBlocking);
  if (!failed(result)) result = api_.module_load(&module_, kMoverPtx);
  if (!failed(result)) result = api_.module_function(&kernel_, module_, "move_tiles");
  if (!failed(result)) result = api_.module_global(&table_, nullptr, module_, "tiles");
  // Whatever the driver sets up for a first upload and launch, it does now and not on a full
  // device.
  if (!failed(result)) result = queue(std::vector<Tile>(kWaveTiles));
  return failed(result) ? result : api_.stream_synchronize(stream_);
}

Result Mover::move(std::span<const Copy> batch, const std::function<void()>& meanwhile) {
  const std::lock_guard lock(mutex_);
  // Planning the waves keeps this thread busy, so the caller's work gets one of its own, if there
  // is enough of it to pay for that.
  constexpr std::size_t kManyCopies = 1024;
  std::future<void> aside;
  Result result = for_each_wave(batch, [&](std::span<const Tile> wave) {
    if (meanwhile && batch.size() >= kManyCopies && !aside.valid())
      aside = std::async(std::launch::async | std::launch::deferred, std::cref(meanwhile));
    return queue(wave);
  });
  const Result finished = api_.stream_synchronize(stream_);
  if (aside.valid()) aside.get();
  if (!failed(result)) result = finished;
  // Some bytes may have moved and others not, which only a sticky code can say.
  return !failed(result) || is_sticky(result) ? result : Result::launch_failed;
}

// The driver has read pageable memory when the upload returns, so the next wave can be planned in
// the same place while this one runs.
Result Mover::queue(std::span<const Tile> wave) const {
  const Result result = api_.copy_to_device(table_, wave.data(), wave.size_bytes(), stream_);
  if (failed(result)) return result;
  const auto blocks = static_cast<unsigned>(wave.size());
  return api_.launch(kernel_, blocks, 1, 1, kMoverThreads, 1, 1, 0, stream_, nullptr, nullptr);
}

}  // namespace vmmref::cuda
