// Explores every state that the real allocator can reach on a tiny device, to a fixed point: from
// each state every operation, and within each operation every single and double fault.
// docs/testing.md says what that proves. A state is reached by running its program again from the
// start.
//
//   exhaust pages=2 arena=3 blocks=2 streams=1 [kinds=2] [faults=2]
#include <deque>
#include <iostream>
#include <map>
#include <unordered_set>

#include "canonical.h"
#include "oracle/reference_subject.h"
#include "oracle/search/sweep.h"
#include "program/live_blocks.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

using Bounds = std::map<std::string, std::uint64_t, std::less<>>;

Bounds parse_bounds(std::span<char*> arguments) {
  // The device's and the arena's pages, the live blocks, the streams; whether blocks are only
  // movable (1), also pinned for life (2), or also pinned for a time (3); the faults within one
  // operation.
  Bounds bounds{{"pages", 2},   {"arena", 3}, {"blocks", 2},
                {"streams", 1}, {"kinds", 2}, {"faults", 2}};
  for (const std::string_view argument : arguments) {
    const std::size_t equals = std::min(argument.find('='), argument.size() - 1);
    const auto bound = bounds.find(argument.substr(0, equals));
    const std::uint64_t value = parse_count(argument.substr(equals + 1)).value_or(0);
    if (bound == bounds.end() || value < 1 || value > (bound->first == "faults" ? 2 : 16)) {
      throw InputError(
          "cannot use " + quote(argument) +
          "; give pages=, arena=, blocks=, streams= or kinds= from 1 to 16, or faults= 1 or 2");
    }
    bound->second = value;
  }
  return bounds;
}

class Explorer {
 public:
  explicit Explorer(Bounds bounds) : bounds_(std::move(bounds)) {}

  bool run() {
    Program start{bounds_["pages"] * 2 * MiB};
    start.config = fmt::format("address_reservation:{}MiB", 2 * bounds_["arena"]);
    bool sound = visit(start, execute(start, {}));
    for (; sound && !frontier_.empty(); frontier_.pop_front()) sound = expand(frontier_.front());
    for (const auto& [name, value] : bounds_) std::cout << name << "=" << value << " ";
    std::cout << (sound ? "fixed point: " : "VIOLATION after ") << seen_.size() << " states, "
              << transitions_ << " transitions, depth " << depth_ << "\n";
    return sound;
  }

 private:
  struct State {
    Program program;
    /// Those whose allocation succeeded.
    LiveBlocks live;
    std::size_t depth = 0;
  };

  std::vector<Op> operations(const State& state) {
    const auto streams = static_cast<StreamId>(bounds_["streams"]);
    std::vector<Op> ops{op::Maintain{op::Maintain::Action::trim},
                        op::Maintain{op::Maintain::Action::compact}};
    for (StreamId stream = 0; stream < streams; ++stream) {
      ops.emplace_back(op::OnStream{op::OnStream::Action::finish, 0, stream});
      if (stream != 0) ops.emplace_back(op::OnStream{op::OnStream::Action::retire, 0, stream});
      // Half a page, a page, and so on: blocks that share pages, fill them, and span them.
      for (Bytes size = 1 * MiB; size <= *state.program.capacity_bytes; size += 1 * MiB) {
        if (state.live.size() == bounds_["blocks"]) {
          ops.emplace_back(op::Probe{size, 0, stream});
          continue;
        }
        ops.emplace_back(op::Alloc{state.live.next_id(), size, 0, stream, true});
        if (bounds_["kinds"] > 1)
          ops.emplace_back(op::Alloc{state.live.next_id(), size, 0, stream, false});
      }
    }
    for (std::size_t i = 0; i < state.live.size(); ++i) {
      const auto& [alloc, pins] = state.live.nth(i);
      ops.emplace_back(op::Free{alloc.block});
      if (alloc.movable && bounds_["kinds"] > 2) ops.emplace_back(op::Pin{alloc.block, pins == 0});
      for (StreamId stream = 0; stream < streams; ++stream)
        ops.emplace_back(op::Use{alloc.block, stream});
    }
    return ops;
  }

  bool expand(const State& state) {
    depth_ = state.depth + 1;
    const SweepDepth faults = bounds_["faults"] == 2 ? SweepDepth::pairs : SweepDepth::singles;
    for (const Op& op : operations(state)) {
      Program program = state.program;
      program.ops.insert(program.ops.end(), {op, op::Heal{}});
      const bool sound = sweep(
          program,
          [this](const Program& p, const RunOptions& options) { return execute(p, options); },
          faults, [this](const Program& p, const RunResult& result) { return visit(p, result); },
          state.program.ops.size());
      if (!sound) return false;
    }
    return true;
  }

  /// A state that is new joins the frontier, and gets the closing checks.
  RunResult execute(const Program& program, const RunOptions& options) {
    Runner runner(program, reference_subject(), options);
    while (runner.step()) {
    }
    if (!runner.violations().empty()) return runner.finish(false);
    if (!seen_.insert(canonical_state(runner, static_cast<StreamId>(bounds_["streams"]))).second) {
      return runner.finish(false);
    }
    State& state = frontier_.emplace_back(State{program, {}, depth_});
    for (const Op& op : program.ops) state.live.apply(op);
    for (BlockId id = 0; id < state.live.next_id(); ++id) {
      if (!runner.app().blocks.contains(id)) state.live.apply(op::Free{id});
    }
    return runner.finish();
  }

  bool visit(const Program& program, const RunResult& result) {
    ++transitions_;
    for (const Violation& violation : result.violations) {
      std::cout << "# " << name_of(violation.invariant) << ": " << violation.message << "\n"
                << to_text(program);
    }
    return result.violations.empty();
  }

  Bounds bounds_;
  std::deque<State> frontier_;
  std::unordered_set<std::string> seen_;
  std::uint64_t transitions_ = 0;
  std::size_t depth_ = 0;
};

}  // namespace
}  // namespace vmmref

int main(int argc, char** argv) try {
  return vmmref::Explorer(vmmref::parse_bounds({argv + 1, argv + argc})).run() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "exhaust: " << error.what() << "\n";
  return 2;
}
