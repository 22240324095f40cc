#include "explain/placement.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "allocator/layout.h"
#include "program/overloaded.h"
#include "vmmref/allocator.h"

namespace vmmref {
namespace {

/// An arena with no driver beneath it, which counts the pages that live blocks touch.
class PageCounter {
 public:
  explicit PageCounter(Bytes page_bytes) : page_{page_bytes} { trim(); }

  Span take(Bytes bytes) {
    const Bytes size = round_up(bytes, Config{}.alignment_bytes);
    const auto spot = layout_.find(0, size, layout_.prepare(Stream::legacy));
    pages_ += pages_only_of(layout_.take(spot, {bytes}, 0));
    allocated_.add(size);
    most_pages_ = std::max(most_pages_, pages_);
    return spot.span;
  }

  void give_back(Span span) {
    const core::Id id = layout_.blocks.entry(0, span.begin);
    pages_ -= pages_only_of(id);
    layout_.free(id);
    allocated_.current -= span.size();
  }

  void trim() {
    if (allocated_.current != 0) return;
    layout_ = {page_};
    layout_.set_room(4 * kLargestSize);
  }

  Bytes floor_bytes() const { return most_pages_ * page_.bytes; }
  Bytes packed_bytes() const { return round_up(allocated_.peak, page_.bytes); }

 private:
  /// The pages that this live block touches, and no other.
  std::uint64_t pages_only_of(core::Id id) const {
    const Span whole = page_.span(page_.touched(layout_.blocks[id].span()));
    const Span own = layout_.surroundings(id);
    return page_.within({std::max(whole.begin, own.begin), std::min(whole.end, own.end)}).count();
  }

  PageSize page_;
  core::Layout layout_;
  Gauge allocated_;
  std::uint64_t pages_ = 0;
  std::uint64_t most_pages_ = 0;
};

/// The reference on the mock, with work queued as the runner queues it, and no checks.
class BareRun {
 public:
  BareRun(Bytes capacity_bytes, Bytes page_bytes)
      : mock_({.capacity_bytes = capacity_bytes}),
        allocator_(mock_, {.segment_size_mb = page_bytes / MiB}) {}

  bool serves(const Op& op) {
    return std::visit(Overloaded{[&](const op::Alloc& alloc) {
                                   return take(alloc.bytes, alloc.stream, live_[alloc.block]);
                                 },
                                 [&](const op::Free& free) {
                                   return allocator_.free(live_.extract(free.block).mapped()).ok();
                                 },
                                 [&](const op::Probe& probe) {
                                   Address address = 0;
                                   return take(probe.bytes, probe.stream, address) &&
                                          allocator_.free(address).ok();
                                 },
                                 [&](const op::Maintain&) { return allocator_.trim().ok(); },
                                 [](const auto&) { return true; }},
                      op);
  }

 private:
  bool take(Bytes bytes, StreamId id, Address& address) {
    Stream& stream = streams_[id];
    if (id != 0 && stream == Stream::legacy)
      (void)mock_.create_stream(0, StreamKind::non_blocking, stream);
    const Expected<Address> given = allocator_.allocate({bytes, stream});
    if (!given.ok()) return false;
    address = given.value();
    // All that the allocator can learn is whether a stream has unfinished work.
    if (bytes != 0 && mock_.is_finished(0, stream)) (void)mock_.use(0, address, 1, {}, stream);
    return true;
  }

  MockDriver mock_;
  Allocator allocator_;
  std::map<StreamId, Stream> streams_;
  std::unordered_map<BlockId, Address> live_;
};

}  // namespace

Placement place_all(const Program& program, Bytes page_bytes) {
  PageCounter counter(page_bytes);
  std::unordered_map<BlockId, Span> live;
  std::optional<StreamId> first_stream;
  Placement placement;
  const auto take = [&](const auto& request) {
    if (!first_stream) first_stream = request.stream;
    placement.has_one_stream &= first_stream == request.stream;
    return counter.take(request.bytes);
  };
  for (const Op& op : program.ops) {
    std::visit(Overloaded{[&](const op::Alloc& alloc) {
                            if (alloc.bytes != 0) live[alloc.block] = take(alloc);
                          },
                          [&](const op::Free& free) {
                            if (const auto entry = live.extract(free.block))
                              counter.give_back(entry.mapped());
                          },
                          [&](const op::Probe& probe) {
                            if (probe.bytes != 0) counter.give_back(take(probe));
                          },
                          [&](const op::Maintain&) { counter.trim(); }, [](const auto&) {}},
               op);
  }
  placement.floor_bytes = counter.floor_bytes();
  placement.packed_bytes = counter.packed_bytes();
  placement.live.assign(live.begin(), live.end());
  std::sort(placement.live.begin(), placement.live.end(),
            [](const auto& a, const auto& b) { return a.second.begin < b.second.begin; });
  return placement;
}

bool reference_serves(const Program& program, Bytes capacity_bytes, Bytes page_bytes) {
  BareRun run(capacity_bytes, page_bytes);
  return std::all_of(program.ops.begin(), program.ops.end(),
                     [&](const Op& op) { return run.serves(op); });
}

}  // namespace vmmref
