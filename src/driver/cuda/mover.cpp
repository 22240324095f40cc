#include "driver/cuda/mover.h"

#include <algorithm>

namespace vmmref::cuda {
namespace {

constexpr Bytes kStagingBytes = 16 * MiB;
/// A staged piece takes two copies, so from this gap on direct pieces take no more calls.
constexpr Bytes kLargeGapBytes = kStagingBytes / 2;

}  // namespace

Mover::~Mover() {
  if (staging_ != 0) ignore(api_.free(staging_));
  if (stream_ != Stream::legacy) ignore(api_.stream_destroy(stream_));
}

Result Mover::open() {
  Result result = api_.stream_create(&stream_, kStreamNonBlocking);
  if (!failed(result)) result = api_.allocate(&staging_, kStagingBytes);
  // Whatever the driver sets up for a stream's first copy, it does now and not on a full device.
  if (!failed(result)) result = queue_direct({staging_, staging_ + MiB, MiB});
  return failed(result) ? result : api_.stream_synchronize(stream_);
}

Result Mover::move(std::span<const Copy> batch) {
  for (const Copy& copy : batch) {
    for (const Address address : {copy.from, copy.to}) {
      if (const Result result = check(address, copy.bytes); failed(result)) return result;
    }
  }
  const std::lock_guard lock(mutex_);
  Result result = Result::success;
  for (const Copy& copy : batch) {
    if (!failed(result)) result = queue(copy);
  }
  const Result finished = api_.stream_synchronize(stream_);
  if (!failed(result)) result = finished;
  // Some bytes may have moved and others not, which only a sticky code can say.
  return !failed(result) || is_sticky(result) ? result : Result::launch_failed;
}

// The driver would refuse a bad range only at its turn, when earlier copies have run.
Result Mover::check(Address address, Bytes bytes) const {
  if (address + bytes < address) return Result::invalid_value;
  for (Address at = address; at < address + bytes;) {
    Address base = 0;
    Bytes mapped_bytes = 0;
    int access = 0;
    Result result = api_.address_range(&base, &mapped_bytes, at);
    if (!failed(result)) result = api_.pointer_attribute(&access, kPointerAccessFlags, at);
    if (is_sticky(result)) return result;
    if (failed(result) || access != kReadWrite) return Result::invalid_value;
    at = base + mapped_bytes;
  }
  return Result::success;
}

Result Mover::queue(const Copy& copy) const {
  const Bytes gap = std::max(copy.from, copy.to) - std::min(copy.from, copy.to);
  if (gap == 0) return Result::success;
  const bool direct = gap >= std::min(copy.bytes, kLargeGapBytes);
  for (Bytes done = 0; done < copy.bytes;) {
    const Bytes bytes = std::min(direct ? gap : kStagingBytes, copy.bytes - done);
    // The leading end goes first, so that a piece overwrites only what has been read.
    const Bytes offset = copy.to < copy.from ? done : copy.bytes - done - bytes;
    const Copy piece{copy.from + offset, copy.to + offset, bytes};
    const Result result = direct ? queue_direct(piece) : queue_staged(piece);
    if (failed(result)) return result;
    done += bytes;
  }
  return Result::success;
}

Result Mover::queue_direct(const Copy& piece) const {
  return api_.copy(piece.to, piece.from, piece.bytes, stream_);
}

Result Mover::queue_staged(const Copy& piece) const {
  const Result result = queue_direct({piece.from, staging_, piece.bytes});
  return failed(result) ? result : queue_direct({staging_, piece.to, piece.bytes});
}

}  // namespace vmmref::cuda
