// The state and the history in PyTorch's terms. A run of mapped pages is an expandable segment, on
// stream 0 since pools are not per stream. A move is a free and an allocation.
#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "recorder/history.h"
#include "recorder/pickler.h"

namespace vmmref::recording {
namespace {

void close_without_frames(Pickler& out) {
  out.open_list("frames");
  out.close();
  out.close();
}

/// `requested_bytes` is 0 for free space.
void write_block(Pickler& out, Address address, Bytes bytes, Bytes requested_bytes) {
  if (bytes == 0) return;
  out.open_dict();
  out.number("address", address);
  out.number("size", bytes);
  out.number("requested_size", requested_bytes);
  out.word("state", requested_bytes != 0 ? "active_allocated" : "inactive");
  close_without_frames(out);
}

void write_segment(Pickler& out, int device, const Snapshot& state, Snapshot::Run run,
                   std::span<const Block* const> blocks) {
  out.open_dict();
  out.number("device", device);
  out.number("address", state.base + run.begin);
  out.number("total_size", run.end - run.begin);
  out.number("stream", 0);
  const bool is_small = state.pools.size() > 1 && run.begin >= state.pools.back().begin;
  out.word("segment_type", is_small ? "small" : "large");
  out.boolean("is_expandable", !state.system_path);

  Bytes allocated = 0;
  Bytes requested = 0;
  Bytes next = run.begin;
  out.open_list("blocks");
  for (const Block* block : blocks) {
    write_block(out, state.base + next, block->offset - next, 0);
    write_block(out, state.base + block->offset, block->size, block->requested_bytes);
    allocated += block->size;
    requested += block->requested_bytes;
    next = block->end();
  }
  write_block(out, state.base + next, run.end - next, 0);
  out.close();
  out.number("allocated_size", allocated);
  out.number("active_size", allocated);
  out.number("requested_size", requested);
  close_without_frames(out);
}

/// With those that are yet to be unmapped, so that the history leads to them.
std::vector<Snapshot::Run> mapped_runs(const Snapshot& state) {
  std::map<Bytes, Bytes> ends;
  for (const auto* runs : {&state.backed, &state.stale}) {
    for (const Snapshot::Run run : *runs) ends[run.begin] = run.end;
  }
  std::vector<Snapshot::Run> merged;
  for (const auto& [begin, end] : ends) {
    if (merged.empty() || merged.back().end != begin) merged.push_back({begin, end});
    merged.back().end = end;
  }
  return merged;
}

void write_segments(Pickler& out, int device, const Snapshot& state) {
  std::vector<const Block*> live;
  std::vector<Snapshot::Run> runs = mapped_runs(state);
  for (const Snapshot::Pool& pool : state.pools) {
    for (const Block& block : pool.blocks) {
      if (block.is_live()) live.push_back(&block);
      if (block.is_live() && state.system_path) runs.push_back({block.offset, block.end()});
    }
  }
  auto first = live.begin();
  for (const Snapshot::Run run : runs) {
    const auto last =
        std::find_if(first, live.end(), [&](const Block* block) { return block->end() > run.end; });
    write_segment(out, device, state, run, {first, last});
    first = last;
  }
}

/// Within a call, frees come first, then the changes to the mappings, then allocations. The viewer
/// needs every live block to lie in a segment after each event.
class EventWriter {
 public:
  EventWriter(Pickler& out, bool system_path, Bytes alignment_bytes)
      : out_(out), system_path_(system_path), alignment_bytes_(alignment_bytes) {}

  void follow(const Entry& entry) {
    using Kind = FinishedCall::Kind;
    if (entry.is(Detail::moved)) {
      Entry block = free(addresses_.at(entry.handle));
      block.address = entry.address;
      moved_.push_back(block);
      return;
    }
    if (!moved_.empty() || std::holds_alternative<Kind>(entry.kind)) flush();
    if (entry.is(Detail::mapped) || entry.is(Detail::unmapped)) mappings_.push_back(entry);
    if (entry.is(Detail::device_free)) device_free_bytes_ = entry.bytes;
    if (entry.is(Kind::allocate)) allocate(entry);
    if (entry.is(Kind::free)) free(entry.address);
    if (entry.is(Kind::out_of_memory)) event("oom", entry);
  }

  void flush() {
    for (const Entry& run : std::exchange(mappings_, {})) {
      event(run.is(Detail::mapped) ? "segment_map" : "segment_unmap", run);
    }
    for (const Entry& block : std::exchange(moved_, {})) allocate(block);
  }

 private:
  void event(std::string_view action, const Entry& entry) {
    out_.open_dict();
    out_.word("action", action);
    action == "oom" ? out_.number("device_free", device_free_bytes_)
                    : out_.number("addr", entry.address);
    // PyTorch's sizes are signed, and a failed request can be of any size.
    out_.number("size", std::min<Bytes>(entry.bytes, INT64_MAX));
    out_.number("stream", static_cast<std::uint64_t>(entry.stream));
    close_without_frames(out_);
  }

  Entry segment_of(Entry block) const {
    block.bytes = (block.bytes + alignment_bytes_ - 1) / alignment_bytes_ * alignment_bytes_;
    block.stream = Stream::legacy;
    return block;
  }

  void allocate(const Entry& block) {
    if (system_path_) event("segment_alloc", segment_of(block));
    event("alloc", block);
    live_[block.address] = block;
    if (block.handle != 0) addresses_[block.handle] = block.address;
  }

  Entry free(Address address) {
    const Entry block = live_.extract(address).mapped();
    addresses_.erase(block.handle);
    event("free_requested", block);
    event("free_completed", block);
    if (system_path_) event("segment_free", segment_of(block));
    return block;
  }

  Pickler& out_;
  bool system_path_;
  Bytes alignment_bytes_;
  Bytes device_free_bytes_ = 0;
  std::map<Address, Entry> live_;
  /// By handle.
  std::map<std::uint64_t, Address> addresses_;
  std::vector<Entry> mappings_;
  std::vector<Entry> moved_;
};

}  // namespace

std::string to_pickle(std::span<const DeviceRecord> devices, Bytes alignment_bytes) {
  Pickler out;
  out.open_dict();
  out.open_list("segments");
  for (int device = 0; const DeviceRecord& record : devices) {
    write_segments(out, device++, record.state);
  }
  out.close();

  out.open_list("device_traces");
  for (const DeviceRecord& record : devices) {
    out.open_list();
    EventWriter events(out, record.state.system_path, alignment_bytes);
    for (const Entry& entry : record.history) events.follow(entry);
    events.flush();
    out.close();
  }
  out.close();

  out.word("allocator_settings");
  out.open_dict();
  out.boolean("expandable_segments",
              std::none_of(devices.begin(), devices.end(),
                           [](const DeviceRecord& record) { return record.state.system_path; }));
  out.close();
  out.close();
  return std::move(out).finish();
}

}  // namespace vmmref::recording
