#include "trace/torch/torch_trims.h"

#include <algorithm>

namespace vmmref::torch_records {
namespace {

/// PyTorch's segment for requests of up to 10 MiB.
constexpr Bytes kSmallGrowthBytes = 20 * MiB;

/// How far reserved memory lies below its peak, before each entry. Only differences matter, so this
/// needs no starting state.
std::vector<Bytes> room_below_peak(const std::vector<Entry>& history) {
  std::vector<Bytes> room(history.size());
  // Starting in the middle of the range lets the level fall as well as rise.
  Bytes level = Bytes{1} << 63;
  Bytes peak = level;
  for (std::size_t i = 0; i < history.size(); ++i) {
    room[i] = level;
    if (history[i].action == Action::grow) level += history[i].bytes;
    if (history[i].action == Action::release) level -= history[i].bytes;
    peak = std::max(peak, level);
  }
  for (Bytes& bytes : room) bytes = peak - bytes;
  return room;
}

}  // namespace

// A retry happens under the allocator's lock, so its outcome is the very next entry: a growth or an
// OOM. Only a burst that a growth follows can therefore be either.
std::vector<bool> find_trims(const Device& device, bool collects_garbage) {
  const std::vector<Entry>& history = device.history;
  const std::vector<Bytes> room = room_below_peak(history);
  const auto is_trim = [&](std::size_t begin, std::size_t end) {
    if (end == history.size()) return true;
    const Entry& next = history[end];
    if (next.action != Action::grow) return next.action != Action::oom;
    if (collects_garbage) return false;
    // The job held that much at another time, so the growth would have succeeded as it was.
    if (next.bytes <= room[begin]) return true;
    // No proof either way. A device that is full to within a small segment is rare in a job that
    // never fails, whereas a small request after empty_cache() is usual.
    return next.bytes <= kSmallGrowthBytes && device.oom_pools_and_times.empty();
  };

  std::vector<bool> trims(history.size());
  for (std::size_t begin = 0; begin < history.size();) {
    std::size_t end = begin;
    while (end < history.size() && history[end].action == Action::release) ++end;
    if (end > begin) trims[begin] = is_trim(begin, end);
    begin = end + 1;
  }
  return trims;
}

}  // namespace vmmref::torch_records
