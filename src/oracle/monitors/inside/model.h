// The naive model: the rules of placement on a plain list, by linear search, with no index and no
// code in common with the allocator. Where prose and this file differ, this file is the rule.
#pragma once

#include "vmmref/oracle_subject.h"

namespace vmmref::model {

using Pool = Snapshot::Pool;

struct Rules {
  const Config& config;
  Bytes page_bytes = 0;
};

/// Where a request goes. It lies beyond the pool's limit if there are too few addresses.
struct Choice {
  Bytes offset = 0;
  Bytes size = 0;
  Bytes arena_end = 0;
  /// What it leaves of an island or of a growth is clean up to here.
  Bytes clean_end = 0;

  Bytes end() const { return offset + size; }
};

/// Saturates far above any device's size.
Bytes rounded(Bytes bytes, Bytes unit);
std::size_t pool_for(const Config& config, Bytes request_bytes);

/// A `whole` growth is by the request's size, whatever the tail has.
Choice choose(const Pool& pool, const Rules& rules, Bytes request_bytes, Stream stream,
              bool whole = false);
void place(Pool& pool, const Rules& rules, const Choice& choice);
void free(Pool& pool, const Rules& rules, Bytes offset, Ticket ticket);
void settle(Pool& pool, const Rules& rules, const std::vector<Snapshot::Progress>& progress);
/// Lays clean blocks between the live ones, up to the arena's end. False if live blocks overlap.
bool refill(Pool& pool);

/// A movable block that lies above where compaction would put it, were those before it to stay.
struct Straggler {
  const Block* block = nullptr;
  Bytes target = 0;
};
std::vector<Straggler> stragglers(const Pool& pool);

FreeSpace free_space(const Pool& pool);
/// Whether the runs, which are in order, hold all of the range; and how much of it.
bool is_in(const std::vector<Snapshot::Run>& runs, Bytes begin, Bytes end);
Bytes bytes_in(const std::vector<Snapshot::Run>& runs, Bytes begin, Bytes end);

/// How many pages the live blocks and one more range touch.
std::uint64_t pages_touched(const std::vector<Pool>& pools, Bytes page_bytes, Bytes begin,
                            Bytes end);

}  // namespace vmmref::model
