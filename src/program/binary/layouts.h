// What both binary layouts store alike. Stored inputs depend on it.
#pragma once

#include "program/binary/wire.h"
#include "program/live_blocks.h"

namespace vmmref::wire {

/// How many of kTrialCodes take one byte.
inline constexpr std::uint64_t kShortErrors = 6;

/// A block is stored as its position among the live ones. If none is live, it is not allowed.
inline BlockId read_block(Reader& in, const LiveBlocks& live) {
  const std::size_t count = std::max<std::size_t>(live.size(), 1);
  const std::size_t index = in.number(count) % count;
  return live.size() == 0 ? live.next_id() : live.nth(index).alloc.block;
}

inline Call call_with_code(std::uint64_t code) {
  for (const CallRow& row : kCalls) {
    if (row.code == code) return row.call;
  }
  return Call::any;
}

/// A program with its capacity, driver and config.
Program read_header(Reader& in);
void write_header(Writer& out, const Program& program);

/// The layout of inputs that have no marker. It is only read, and it never changes.
Program read_unmarked(std::string_view bytes);

}  // namespace vmmref::wire
