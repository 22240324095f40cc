#pragma once

#include "allocator/free_index.h"

namespace vmmref::core {

using Progress = Snapshot::Progress;

/// A stream's frees, and the blocks that wait for them. A free only draws a ticket. The event that
/// proves it finished is recorded later, when memory is wanted, and covers all tickets so far.
///
/// Invariant: all work queued before free number `finished` has completed.
struct Lane : Progress {
  /// The era in which it was opened.
  std::uint64_t since = 0;
  std::array<Shelf, 2> pending{};
  BySize held{};
};

/// Retiring a stream ends an era and visits no block. A live block notes in its `ticket` the era
/// in which its streams were named, and one that has no lane from that era has been retired since.
///
/// Invariant: a lane is busy exactly if it has unfinished frees. The legacy stream always has one.
struct Lanes {
  Lanes() { open(Stream::legacy); }

  Lane* find(Stream stream) {
    if (const auto it = busy.find(stream); it != busy.end()) [[likely]]
      return &it->second;
    const auto it = idle.find(stream);
    return it == idle.end() ? nullptr : &it->second;
  }
  Lane& open(Stream stream) {
    if (Lane* lane = find(stream)) [[likely]]
      return *lane;
    return idle[stream] = {{stream, last_ticket}, era};
  }

  /// Passes a live block whose stream is retired to the legacy stream, and strikes retired others.
  void refresh(Block& block) {
    if (block.ticket == era) [[likely]]
      return;
    const auto is_retired = [&](Stream stream) {
      const Lane* lane = find(stream);
      return lane == nullptr || lane->since > block.ticket;
    };
    if (is_retired(block.stream)) block.stream = Stream::legacy;
    std::erase_if(block.other_streams,
                  [&](Stream other) { return other == block.stream || is_retired(other); });
    block.ticket = era;
  }

  void note_free(Stream stream) {
    auto it = busy.find(stream);
    if (it == busy.end()) it = busy.insert(idle.extract(stream)).position;
    it->second.freed = last_ticket;
  }
  bool has_passed(Stream stream, Ticket ticket) const {
    const auto it = busy.find(stream);
    return it == busy.end() || ticket <= it->second.finished;
  }
  /// The busy streams, and how far each will have come once it has been waited for.
  std::vector<Progress> unfinished() const {
    std::vector<Progress> streams;
    streams.reserve(busy.size());
    for (const auto& [stream, lane] : busy) streams.push_back({stream, lane.freed});
    return streams;
  }
  void for_each(auto&& visit) const {
    for (const auto& [stream, lane] : busy) visit(lane);
    for (const auto& [stream, lane] : idle) visit(lane);
  }

  std::map<Stream, Lane> busy, idle;
  Ticket last_ticket = 0;
  std::uint64_t era = 0;
};

}  // namespace vmmref::core
