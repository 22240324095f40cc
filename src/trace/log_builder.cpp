#include "trace/log_builder.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "vmmref/text.h"

namespace vmmref {
namespace {

void check_live_in_log(Bytes bytes) {
  if (bytes <= kMaxTraceLiveBytes) return;
  throw InputError(
      fmt::format("more than {} is live at once, the limit", size_text(kMaxTraceLiveBytes)));
}

}  // namespace

std::optional<Bytes> LogBuilder::live_bytes(Key key) const {
  const auto found = keys_.find(key);
  const std::optional<BlockId> block = found == keys_.end() ? std::nullopt : found->second;
  return block ? std::optional(trace_.blocks[*block].bytes) : std::nullopt;
}

void LogBuilder::allocate(const Call& call) {
  std::optional<BlockId>& block = keys_[call.key];
  if (block) ++missing_frees_;
  release(block);
  block = add_block(call);
  live_bytes_ += call.bytes;
  check_live_in_log(live_bytes_);
  trace_.events.push_back({Trace::Event::Kind::alloc, *block});
}

void LogBuilder::free(const Call& call) {
  const auto [entry, is_new] = keys_.try_emplace(call.key);
  if (is_new) return free_older(call);
  if (!entry->second) ++stray_frees_;
  release(entry->second);
}

void LogBuilder::free_older(const Call& call) {
  older_.push_back(add_block(call));
  trace_.initial_bytes += call.bytes;
  check_live_in_log(trace_.initial_bytes);
  trace_.events.push_back({Trace::Event::Kind::free, older_.back()});
}

void LogBuilder::fail(const Call& call) {
  trace_.events.push_back(
      {Trace::Event::Kind::failure, static_cast<std::uint32_t>(trace_.failures.size())});
  // A negative size that was cast to size_t ends up here, and fails just as well when smaller.
  const Bytes bytes = std::min<Bytes>(call.bytes, std::numeric_limits<std::int64_t>::max());
  trace_.failures.push_back({.bytes = bytes, .stream = streams_.number(call.stream)});
}

void LogBuilder::keep_older(Bytes live_bytes) {
  if (live_bytes <= live_bytes_) return;
  older_.push_back(add_block({.bytes = live_bytes - live_bytes_}));
  trace_.initial_bytes += live_bytes - live_bytes_;
  counts_all_older_ = true;
}

BlockId LogBuilder::add_block(const Call& call) {
  if (call.bytes > kMaxCapacityBytes) {
    throw InputError(fmt::format("a block of {} bytes is above the limit of {}", call.bytes,
                                 size_text(kMaxCapacityBytes)));
  }
  if (call.address > std::numeric_limits<Address>::max() - kMaxCapacityBytes) {
    throw InputError(fmt::format("{:#x} lies beyond the last address", call.address));
  }
  trace_.blocks.push_back(
      {.address = call.address, .bytes = call.bytes, .stream = streams_.number(call.stream)});
  return static_cast<BlockId>(trace_.blocks.size() - 1);
}

void LogBuilder::release(std::optional<BlockId>& block) {
  if (!block) return;
  live_bytes_ -= trace_.blocks[*block].bytes;
  trace_.events.push_back({Trace::Event::Kind::free, *block});
  block.reset();
}

void LogBuilder::put_older_blocks_first() {
  std::stable_sort(older_.begin(), older_.end(), [&](BlockId a, BlockId b) {
    return trace_.blocks[a].address < trace_.blocks[b].address;
  });
  std::vector<Trace::Block> blocks;
  blocks.reserve(trace_.blocks.size());
  std::vector<BlockId> new_ids(trace_.blocks.size());
  const auto place = [&](BlockId id) {
    new_ids[id] = static_cast<BlockId>(blocks.size());
    blocks.push_back(trace_.blocks[id]);
  };
  for (const BlockId id : older_) place(id);
  for (Trace::Event& event : trace_.events) {
    if (event.kind == Trace::Event::Kind::alloc) place(event.index);
    if (event.kind != Trace::Event::Kind::failure) event.index = new_ids[event.index];
  }
  trace_.blocks = std::move(blocks);
  trace_.initial_blocks = older_.size();
}

void LogBuilder::add_warnings() {
  const auto warn = [&](std::size_t count, std::string_view text) {
    if (count != 0) trace_.warnings.push_back(fmt::format("{}: {}", text, count));
  };
  if (counts_all_older_) {
    trace_.warnings.push_back(
        fmt::format("the log starts late, with {} live", rounded_size_text(trace_.initial_bytes)));
  } else if (!older_.empty()) {
    trace_.warnings.push_back(
        fmt::format("the log starts late: it frees {} that it did not allocate, taken as live from "
                    "the start; older blocks that it never frees are not counted",
                    rounded_size_text(trace_.initial_bytes)));
  }
  warn(missing_frees_, "allocations of a block still in use, which is freed just before");
  warn(stray_frees_, "frees of a block already free, which are ignored");
  warn(streams_.folded() ? streams_.count() : 0,
       fmt::format("streams besides the default one, folded into {}", kMaxStreams - 1));
}

Trace LogBuilder::finish(std::size_t source_events, std::vector<std::string> warnings) && {
  put_older_blocks_first();
  check_live_in_log(peak_requested_bytes(trace_));
  trace_.source_events = source_events;
  trace_.warnings = std::move(warnings);
  add_warnings();
  mark_survivals(trace_);
  return std::move(trace_);
}

}  // namespace vmmref
