// The binary form's fields. Each has a short code for the values that make good tests, which most
// bytes select, and an escape for any other value.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "program/live_blocks.h"

namespace vmmref::wire {

inline constexpr unsigned kEscape = 0xff;

/// `code` has a unit in its top three bits and a multiple in the rest.
constexpr Bytes short_size(unsigned code, unsigned nudge) {
  constexpr std::array<Bytes, 8> kUnits{1 * MiB, 512 * KiB, 256 * KiB, 128 * KiB,
                                        2 * MiB, 32 * KiB,  256,       Bytes{1} << 59};
  constexpr std::array<std::int64_t, 16> kNudges{0, 0, 0, 0,  0,   0,    0,   0,
                                                 0, 0, 1, -1, 256, -256, 512, -512};
  return kUnits.at(code >> 5) * (code & 31) + static_cast<Bytes>(kNudges.at(nudge % 16));
}

class Reader {
 public:
  explicit Reader(std::string_view bytes) : bytes_(bytes) {}

  bool done() const { return bytes_.empty(); }
  unsigned byte() {
    const std::string_view first = take(1);
    return first.empty() ? 0 : static_cast<unsigned char>(first[0]);
  }
  std::string_view take(std::size_t count) {
    const std::string_view taken = bytes_.substr(0, count);
    bytes_.remove_prefix(taken.size());
    return taken;
  }
  /// One byte for a value below `usual`.
  std::uint64_t number(std::uint64_t usual) {
    const unsigned code = byte();
    return code == kEscape ? whole() : code % usual;
  }
  Bytes size() {
    const unsigned code = byte();
    return code == kEscape ? whole() : short_size(code, byte());
  }

 private:
  std::uint64_t whole() {
    std::uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 8) value |= std::uint64_t{byte()} << shift;
    return value;
  }

  std::string_view bytes_;
};

struct Writer {
  void byte(std::uint64_t value) { bytes += static_cast<char>(value); }
  void number(std::uint64_t value, std::uint64_t usual) {
    value < std::min<std::uint64_t>(usual, kEscape) ? byte(value) : whole(value);
  }
  void size(Bytes value) {
    for (const unsigned nudge : {0, 10, 11, 12, 13, 14, 15}) {
      for (unsigned code = 0; code < kEscape; ++code) {
        if (short_size(code, nudge) != value) continue;
        byte(code);
        return byte(nudge);
      }
    }
    whole(value);
  }
  void whole(std::uint64_t value) {
    byte(kEscape);
    for (unsigned shift = 0; shift < 64; shift += 8) byte(value >> shift);
  }

  std::string bytes;
};

// What both layouts store alike. Stored inputs depend on it.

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
