// Laws that are stated here afresh, in a few lines each, and do not lean on the runner's checkers.
#include <set>

#include "oracle/judge/runner.h"
#include "oracle/reference_subject.h"
#include "program/binary/binary.h"
#include "properties.h"

namespace vmmref {
namespace {

constexpr Bytes kPage = 2 * MiB;

Bytes up(Bytes bytes, Bytes unit) { return (bytes + unit - 1) / unit * unit; }

Program any_program(const Profile& profile) {
  RapidChoices choices;
  Program program = generate_program(choices, *rc::gen::inRange<std::size_t>(1, 60), profile);
  RC_LOG() << to_text(program);
  return program;
}

/// No fault, no other process, no other thread and no shortage of addresses; every rung on.
Program calm_program(const std::string& config, bool all_movable) {
  Program program = any_program({.faults = FaultSet::none, .config = config});
  program.driver = {};
  std::erase_if(program.ops, [&](const Op& op) {
    return std::holds_alternative<op::Occupy>(op) || std::holds_alternative<op::Probe>(op) ||
           (all_movable && std::holds_alternative<op::Pin>(op));
  });
  for (Op& op : program.ops) {
    if (auto* free = std::get_if<op::Free>(&op)) *free = {free->block};
    if (auto* alloc = std::get_if<op::Alloc>(&op)) {
      alloc->movable |= all_movable;
      alloc->bytes = std::min(alloc->bytes, 1 * TiB);
    }
  }
  return program;
}

/// Calls `after(op, runner)` after each operation.
template <class After>
void walk(const Program& program, After&& after) {
  Runner runner(program, reference_subject());
  for (const Op& op : program.ops) {
    RC_ASSERT(runner.step());
    after(op, runner);
  }
}

Snapshot snapshot_of(Runner& runner, int device) {
  Snapshot snapshot;
  runner.app().subject->take_snapshot(snapshot, device);
  return snapshot;
}

void movable_requests_succeed_exactly_when_they_fit() {
  const Bytes threshold = *rc::gen::element<Bytes>(0, 1 * MiB);
  const Program program = calm_program("small_pool_threshold:" + std::to_string(threshold), true);
  std::map<BlockId, op::Alloc> live;
  walk(program, [&](const Op& op, Runner& runner) {
    if (const auto* free = std::get_if<op::Free>(&op)) live.erase(free->block);
    const auto* alloc = std::get_if<op::Alloc>(&op);
    if (alloc == nullptr) return;
    live[alloc->block] = *alloc;
    Bytes small = 0;
    Bytes large = 0;
    for (const auto& [id, block] : live) {
      if (block.device == alloc->device)
        (block.bytes < threshold ? small : large) += up(block.bytes, 256);
    }
    const bool fits = up(small, kPage) + up(large, kPage) <= *program.capacity_bytes;
    RC_ASSERT(runner.app().last.status.ok() == fits);
    if (!fits) live.erase(alloc->block);
  });
}

void a_request_fails_only_if_its_best_fit_needs_too_many_pages() {
  const Program program = calm_program("", false);
  walk(program, [&](const Op& op, Runner& runner) {
    const auto* alloc = std::get_if<op::Alloc>(&op);
    if (alloc == nullptr || runner.app().last.status.ok() || alloc->bytes > *program.capacity_bytes)
      return;
    const Snapshot state = snapshot_of(runner, alloc->device);
    std::set<std::uint64_t> pages;
    const auto touch = [&](Bytes offset, Bytes size) {
      for (Bytes page = offset / kPage; page * kPage < offset + size; ++page) pages.insert(page);
    };
    const Bytes size = up(alloc->bytes, 256);
    std::set<std::pair<Bytes, Bytes>> holes;
    Bytes live_end = 0;
    for (const Block& block : state.pools.at(0).blocks) {
      if (block.is_live()) {
        touch(block.offset, block.size);
        live_end = block.end();
      } else if (block.size >= size) {
        holes.emplace(block.size, block.offset);
      }
    }
    touch(holes.empty() ? live_end : holes.begin()->second, size);
    RC_ASSERT(pages.size() * kPage > *program.capacity_bytes);
  });
}

void compaction_is_idempotent_and_leaves_one_free_range() {
  const bool all_movable = *rc::gen::arbitrary<bool>();
  Program program =
      calm_program(*rc::gen::element<std::string>("", "preset:paddle", "remap:False"), all_movable);
  const Op compact = op::Maintain{op::Maintain::Action::compact, 0};
  program.ops.insert(program.ops.end(), 2, compact);
  std::vector<Snapshot> states;
  walk(program,
       [&](const Op& /*op*/, Runner& runner) { states.push_back(snapshot_of(runner, 0)); });

  const Snapshot& once = states[states.size() - 2];
  RC_ASSERT(states.back().stats.moved_bytes == once.stats.moved_bytes);
  for (std::size_t pool = 0; pool < once.pools.size(); ++pool) {
    const std::vector<Block>& blocks = once.pools[pool].blocks;
    const bool unchanged = states.back().pools[pool].blocks == blocks;
    RC_ASSERT(unchanged);
    const auto free =
        std::count_if(blocks.begin(), blocks.end(), [](const Block& b) { return !b.is_live(); });
    RC_ASSERT(!all_movable || free <= 1);
  }
}

void placement_ignores_the_drivers_addresses() {
  Program program = any_program({});
  const auto offsets = [&](bool descending) {
    program.driver.descending_addresses = descending;
    std::vector<std::pair<Bytes, Bytes>> seen;
    walk(program, [&](const Op& /*op*/, Runner& runner) {
      const Snapshot state = snapshot_of(runner, 0);
      for (const Snapshot::Pool& pool : state.pools) {
        for (const Block& block : pool.blocks) {
          if (!state.system_path) seen.emplace_back(block.offset, block.size);
        }
      }
    });
    return seen;
  };
  RC_ASSERT(offsets(false) == offsets(true));
}

void require_same(const Program& a, const Program& b) {
  const bool same = a.ops == b.ops && a.config == b.config && a.driver == b.driver &&
                    a.capacity_bytes == b.capacity_bytes;
  RC_ASSERT(same);
}

void require_round_trips(const Program& program) {
  require_same(parse_program(to_text(program)), program);
  require_same(from_binary(to_binary(program)), program);
}

void both_forms_round_trip() {
  require_round_trips(any_program({}));
  const Profile::Library library{.units = {kPage}, .calls = {Call::allocate, Call::wait_event}};
  require_round_trips(any_program({.library = library}));
}

void any_bytes_are_a_program(const std::vector<char>& bytes) {
  const std::string unmarked(bytes.begin(), bytes.end());
  require_round_trips(from_binary(unmarked));
  require_round_trips(from_binary(binary_marker() + unmarked));
}

}  // namespace

bool check_laws() {
  bool held = rc::check("with all blocks movable, a request succeeds exactly when it fits",
                        movable_requests_succeed_exactly_when_they_fit);
  held &= rc::check("with pinned blocks, it fails only if its best fit needs too many pages",
                    a_request_fails_only_if_its_best_fit_needs_too_many_pages);
  held &= rc::check("compaction is idempotent, and without pins leaves one free range a pool",
                    compaction_is_idempotent_and_leaves_one_free_range);
  held &= rc::check("placement is the same under any driver addresses",
                    placement_ignores_the_drivers_addresses);
  held &= rc::check("the text and binary forms round-trip", both_forms_round_trip);
  held &= rc::check("any bytes are a well-formed program", any_bytes_are_a_program);
  return held;
}

}  // namespace vmmref
