// `backing`: the pages, handles, addresses and events on the books are the driver's.
#include "oracle/monitors/inside/inside.h"

namespace vmmref {
namespace {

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

void check_mappings(const Snapshot& state, const std::vector<Mapping>& mappings) {
  auto page = state.pages.begin();
  Bytes stale_bytes = 0;
  for (const Mapping& mapping : mappings) {
    const Bytes offset = mapping.address - state.base;
    const Bytes end = offset + mapping.bytes;
    if (model::is_in(state.stale, offset, end)) {
      stale_bytes += mapping.bytes;
      continue;
    }
    require(page != state.pages.end() && page->offset == offset && page->memory == mapping.memory &&
                mapping.bytes == state.page_bytes && model::is_in(state.backed, offset, end),
            Invariant::backing, "the driver's mapping at offset {} is not on the books", offset);
    ++page;
  }
  require(page == state.pages.end() &&
              total_bytes(state.backed) == state.pages.size() * state.page_bytes &&
              total_bytes(state.stale) == stale_bytes,
          Invariant::backing, "the books list pages that the driver has not mapped");
}

void check_handles_held(const Snapshot& state, const std::vector<Memory>& handles) {
  std::vector<Memory> own = state.spares;
  own.reserve(own.size() + state.pages.size());
  for (const Snapshot::Page& page : state.pages) own.push_back(page.memory);
  std::sort(own.begin(), own.end());
  require(own == handles, Invariant::backing, "the allocator's {} handles are not the driver's {}",
          own.size(), handles.size());
}

void check_system_backing(const Snapshot& state, const std::vector<Mapping>& mappings) {
  const std::vector<Block>& blocks = state.pools.at(0).blocks;
  require(blocks.size() == mappings.size(), Invariant::backing,
          "the books list {} blocks, and the driver {}", blocks.size(), mappings.size());
  for (const Block& block : blocks) {
    const auto mapping =
        std::partition_point(mappings.begin(), mappings.end(),
                             [&](const Mapping& m) { return m.address + m.bytes < block.end(); });
    require(mapping != mappings.end() && mapping->address <= block.offset, Invariant::backing,
            "the block at {:#x} is not the driver's", block.offset);
  }
}

/// Pages leave their place only by a trim or a remap.
void check_pages_kept(const Snapshot& before, const Scene& scene) {
  const Snapshot& after = scene.state;
  const auto key = [](const Snapshot::Page& page) { return std::pair(page.offset, page.memory); };
  const bool kept = std::ranges::includes(after.pages, before.pages, {}, key, key);
  require(kept || after.stats.remaps != before.stats.remaps || scene.step.faulted,
          Invariant::backing, "pages left their place, and were not mapped elsewhere");
  const bool may_remap =
      scene.config.remap || scene.config.native_compact || scene.step.kind == Step::Kind::compact;
  require(kept || may_remap, Invariant::backing, "pages were remapped with remapping off");
}

}  // namespace

bool check_backing(const Scene& scene) {
  const Snapshot& state = scene.state;
  const MockDriver& mock = scene.mock;
  const int device = scene.step.device();
  // Kept for their storage.
  thread_local std::vector<Mapping> mappings;
  thread_local std::vector<Memory> handles;
  const Ledger ledger = mock.ledger(device);
  mock.list_mappings(device, mappings);
  mock.list_handles(device, handles);
  const Bytes addresses = state.pools.empty() ? 0 : state.pools.back().limit;
  require(addresses == ledger.address_bytes && state.events == ledger.events, Invariant::backing,
          "the books list {} bytes of addresses and {} events, the driver {} and {}", addresses,
          state.events, ledger.address_bytes, ledger.events);
  require(state.lost == mock.is_lost(device), Invariant::backing,
          "the allocator and the driver disagree on whether the device is lost");
  check_handles_held(state, handles);
  if (state.system_path) return check_system_backing(state, mappings), true;

  check_mappings(state, mappings);
  if (scene.before != nullptr && scene.step.kind != Step::Kind::trim)
    check_pages_kept(*scene.before, scene);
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
      require(block.is_free() || model::is_in(state.backed, block.offset, block.end()),
              Invariant::backing, "the block at {} is in use and not backed", block.offset);
    }
  }
  return true;
}

}  // namespace vmmref
