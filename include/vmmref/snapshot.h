// The allocator's whole state on one device, as plain data. docs/invariants.md is stated over it.
#pragma once

#include <cstdint>
#include <vector>

#include "vmmref/stats.h"

namespace vmmref {

/// Numbers a device's frees from 1, in order.
using Ticket = std::uint64_t;

struct Block {
  enum class State : std::uint8_t {
    live,
    /// Free for any stream.
    clean,
    /// Free for `stream` alone, until that stream has passed `ticket`.
    pending,
    /// Freed, but of use to nobody until each of `other_streams` has passed `ticket`.
    held,
  };

  /// From the device's base address.
  Bytes offset = 0;
  Bytes size = 0;
  State state = State::clean;
  Stream stream = Stream::legacy;
  Ticket ticket = 0;
  /// Given to record_stream.
  std::vector<Stream> other_streams{};
  // The rest is zero unless the block is live.
  Bytes requested_bytes = 0;
  /// 0 for a raw pointer, which is pinned for life.
  std::uint64_t handle = 0;
  std::uint64_t pins = 0;

  Bytes end() const { return offset + size; }
  bool is_live() const { return state == State::live; }
  bool is_free() const { return state == State::clean || state == State::pending; }
  bool can_move() const { return handle != 0 && pins == 0; }
  bool operator==(const Block&) const = default;
};

struct Snapshot {
  struct IndexEntry {
    Block::State state = Block::State::clean;
    /// Legacy unless the state is pending.
    Stream stream = Stream::legacy;
    Bytes size = 0;
    Bytes offset = 0;

    // NOLINTNEXTLINE(modernize-use-nullptr): it takes the implicit comparison with 0 for a pointer.
    auto operator<=>(const IndexEntry&) const = default;
  };
  struct Run {
    Bytes begin = 0;
    Bytes end = 0;

    bool operator==(const Run&) const = default;
  };
  /// An arena: its blocks cover [begin, end), and it can grow up to `limit`.
  struct Pool {
    Bytes begin = 0;
    Bytes end = 0;
    Bytes limit = 0;
    std::vector<Block> blocks;
    /// Every block that is not live.
    std::vector<IndexEntry> index;
    /// Parts of pending blocks that are known to be clean, and that other streams may take.
    std::vector<Run> islands{};
  };
  struct Page {
    Bytes offset = 0;
    Memory memory = Memory::none;
  };
  /// The stream's work has finished up to free number `finished`; an unlisted stream's, up to all.
  struct Progress {
    Stream stream = Stream::legacy;
    Ticket finished = 0;
    /// Its last free, and the last that `event` was recorded after.
    Ticket freed = 0;
    Ticket fenced = 0;
    Event event = Event::none;
  };
  struct HandleEntry {
    std::uint64_t handle = 0;
    Address address = 0;
  };

  bool opened = false;
  bool lost = false;
  /// On the system path there is one pool with gaps, no index and no pages, and offsets are
  /// addresses. Its held blocks are those that the driver would not take back.
  bool system_path = false;
  Address base = 0;
  Bytes page_bytes = 0;
  /// The main pool, then the small one. None while no addresses are reserved.
  std::vector<Pool> pools;
  /// Mapped and accessible pages, one by one and as runs.
  std::vector<Page> pages;
  std::vector<Run> backed;
  /// Mappings and handles that are yet to be given back.
  std::vector<Run> stale;
  std::vector<Memory> spares;
  Ticket last_ticket = 0;
  std::vector<Progress> progress;
  std::uint64_t events = 0;
  std::vector<HandleEntry> handles;
  Stats stats;
};

}  // namespace vmmref
