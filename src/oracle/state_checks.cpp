#include "oracle/state_checks.h"

#include <algorithm>

#include "oracle/violation.h"

namespace vmmref {
namespace {

using State = Block::State;

bool is_in(const std::vector<Snapshot::Run>& runs, Bytes begin, Bytes end) {
  const auto run = std::partition_point(runs.begin(), runs.end(),
                                        [&](const Snapshot::Run& r) { return r.end < end; });
  return run != runs.end() && run->begin <= begin;
}

Bytes total_bytes(const std::vector<Snapshot::Run>& runs) {
  Bytes total = 0;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    require(runs[i].begin < runs[i].end && (i == 0 || runs[i - 1].end < runs[i].begin),
            Invariant::backing, "the run of pages at {} is empty or touches another",
            runs[i].begin);
    total += runs[i].end - runs[i].begin;
  }
  return total;
}

void check_mappings(const Snapshot& state, const DriverView& view) {
  auto page = state.pages.begin();
  Bytes stale_bytes = 0;
  for (const Mapping& mapping : view.mappings) {
    const Bytes offset = mapping.address - state.base;
    const Bytes end = offset + mapping.bytes;
    if (is_in(state.stale, offset, end)) {
      stale_bytes += mapping.bytes;
      continue;
    }
    require(page != state.pages.end() && page->offset == offset && page->memory == mapping.memory &&
                mapping.bytes == state.page_bytes && is_in(state.backed, offset, end),
            Invariant::backing, "the driver's mapping at offset {} is not on the books", offset);
    ++page;
  }
  require(page == state.pages.end() &&
              total_bytes(state.backed) == state.pages.size() * state.page_bytes &&
              total_bytes(state.stale) == stale_bytes,
          Invariant::backing, "the books list pages that the driver has not mapped");
}

void check_handles_held(const Snapshot& state, const DriverView& view) {
  std::vector<Memory> own = state.spares;
  own.reserve(own.size() + state.pages.size());
  for (const Snapshot::Page& page : state.pages) own.push_back(page.memory);
  std::sort(own.begin(), own.end());
  require(own == view.handles, Invariant::backing,
          "the allocator's {} handles are not the driver's {}", own.size(), view.handles.size());
}

void check_system_backing(const Snapshot& state, const DriverView& view) {
  const std::vector<Block>& blocks = state.pools.at(0).blocks;
  require(blocks.size() == view.mappings.size(), Invariant::backing,
          "the books list {} blocks, and the driver {}", blocks.size(), view.mappings.size());
  for (const Block& block : blocks) {
    const auto mapping =
        std::partition_point(view.mappings.begin(), view.mappings.end(),
                             [&](const Mapping& m) { return m.address + m.bytes < block.end(); });
    require(mapping != view.mappings.end() && mapping->address <= block.offset, Invariant::backing,
            "the block at {:#x} is not the driver's", block.offset);
  }
}

void check_owner(const Block& block, Address address, const Owned& owner) {
  const std::vector<Stream>& others = block.other_streams;
  require(block.requested_bytes == owner.request.bytes && block.size >= owner.request.bytes &&
              block.handle == owner.grant.handle && block.pins == owner.pins,
          Invariant::handles, "the block at {:#x} has the wrong size, handle or pins for {}",
          address, owner.name);
  require(std::is_permutation(others.begin(), others.end(), owner.other_streams.begin(),
                              owner.other_streams.end()) &&
              block.stream == owner.request.stream,
          Invariant::handles, "the block at {:#x} has the wrong streams for {}", address,
          owner.name);
}

}  // namespace

void check_tiling(const Snapshot& state, const Config& config) {
  if (state.system_path) return;
  Bytes previous_limit = 0;
  for (const Snapshot::Pool& pool : state.pools) {
    require(pool.begin == previous_limit && pool.end <= pool.limit &&
                pool.begin % state.page_bytes == 0 && pool.end % state.page_bytes == 0,
            Invariant::tiling, "the arena [{}, {}) is not whole pages within its room", pool.begin,
            pool.end);
    Bytes at = pool.begin;
    for (const Block& block : pool.blocks) {
      require(block.offset == at, Invariant::tiling,
              "a block starts at {}, after one that ends at {}", block.offset, at);
      require(block.size != 0 && block.size % config.alignment_bytes == 0 && block.end() > at,
              Invariant::tiling, "the block at {} has a size of {}", block.offset, block.size);
      at = block.end();
    }
    require(at == pool.end, Invariant::tiling, "the blocks end at {}, and the arena at {}", at,
            pool.end);
    previous_limit = pool.limit;
  }
}

void check_coalesced(const Snapshot& state) {
  for (const Snapshot::Pool& pool : state.pools) {
    for (std::size_t i = 1; i < pool.blocks.size(); ++i) {
      const Block& a = pool.blocks[i - 1];
      const Block& b = pool.blocks[i];
      const bool rivals =
          a.state == State::pending && b.state == State::pending && a.stream != b.stream;
      require(!a.is_free() || !b.is_free() || rivals, Invariant::coalesced,
              "the free blocks at {} and {} should be one", a.offset, b.offset);
    }
  }
}

void check_free_index(const Snapshot& state) {
  if (state.system_path) return;
  for (const Snapshot::Pool& pool : state.pools) {
    for (std::size_t i = 0; i < pool.index.size(); ++i) {
      const Snapshot::IndexEntry& entry = pool.index[i];
      const auto block =
          std::partition_point(pool.blocks.begin(), pool.blocks.end(),
                               [&](const Block& b) { return b.offset < entry.offset; });
      const bool matches =
          block != pool.blocks.end() && block->offset == entry.offset && !block->is_live() &&
          block->size == entry.size && block->state == entry.state &&
          entry.stream == (block->state == State::pending ? block->stream : Stream::legacy);
      require(matches, Invariant::free_index,
              "the index lists {} bytes at {}, and there is no such free block", entry.size,
              entry.offset);
      require(i == 0 || pool.index[i - 1] < entry, Invariant::free_index,
              "the entry for the block at {} is out of order", entry.offset);
    }
    const auto unused = std::count_if(pool.blocks.begin(), pool.blocks.end(),
                                      [](const Block& block) { return !block.is_live(); });
    require(pool.index.size() == static_cast<std::size_t>(unused), Invariant::free_index,
            "the index has {} entries for {} free blocks", pool.index.size(), unused);
  }
}

void check_backing(const Snapshot& state, const MockDriver& mock, int device, DriverView& view) {
  view.ledger = mock.ledger(device);
  mock.list_mappings(device, view.mappings);
  mock.list_handles(device, view.handles);
  const Bytes addresses = state.pools.empty() ? 0 : state.pools.back().limit;
  require(addresses == view.ledger.address_bytes && state.events == view.ledger.events,
          Invariant::backing,
          "the books list {} bytes of addresses and {} events, the driver {} and {}", addresses,
          state.events, view.ledger.address_bytes, view.ledger.events);
  require(state.lost == mock.is_lost(device), Invariant::backing,
          "the allocator and the driver disagree on whether the device is lost");
  check_handles_held(state, view);
  if (state.system_path) return check_system_backing(state, view);

  check_mappings(state, view);
  for (const Snapshot::Run& run : state.backed) {
    require(mock.is_accessible(device, state.base + run.begin, run.end - run.begin),
            Invariant::backing, "the pages at {} count as backed and are not accessible",
            run.begin);
  }
  for (const Snapshot::Pool& pool : state.pools) {
    for (const Snapshot::Run& run : state.backed) {
      require(std::max(run.begin, pool.end) >= std::min(run.end, pool.limit), Invariant::backing,
              "the pages at {} reach beyond the arena", run.begin);
    }
    for (const Block& block : pool.blocks) {
      require(block.is_free() || is_in(state.backed, block.offset, block.end()), Invariant::backing,
              "the block at {} is in use and not backed", block.offset);
    }
  }
}

void check_handles(const Snapshot& state, const Shadow& shadow, int device) {
  Bytes requested = 0;
  Bytes allocated = 0;
  std::size_t movable = 0;
  for (const Snapshot::Pool& pool : state.pools) {
    for (const Block& block : pool.blocks) {
      if (!block.is_live()) {
        require(block.handle == 0 && block.pins == 0 && block.requested_bytes == 0,
                Invariant::handles, "the free block at {} has an owner", block.offset);
        continue;
      }
      const Address address = state.base + block.offset;
      const auto owner = shadow.by_address.find(address);
      require(owner != shadow.by_address.end(), Invariant::handles,
              "no allocation is at the live block at {:#x}", address);
      check_owner(block, address, *owner->second);
      requested += block.requested_bytes;
      allocated += block.size;
      if (block.handle == 0) continue;
      ++movable;
      const auto entry =
          std::partition_point(state.handles.begin(), state.handles.end(),
                               [&](const auto& e) { return e.handle < block.handle; });
      require(entry != state.handles.end() && entry->handle == block.handle &&
                  entry->address == address,
              Invariant::handles, "handle {} does not lead to its block at {:#x}", block.handle,
              address);
    }
  }
  require(movable == state.handles.size() &&
              requested == shadow.stats.at(device).requested_bytes.current,
          Invariant::handles, "an allocation or a handle has no block");
  require(allocated == state.stats.allocated_bytes.current, Invariant::stats,
          "allocated is given as {} bytes, but the live blocks have {}",
          state.stats.allocated_bytes.current, allocated);
}

}  // namespace vmmref
