// Each inside checker is seen to fire.
#include "oracle/judge/runner.h"
#include "oracle/quirks.h"

namespace vmmref {
namespace {

/// Shows a spoiled snapshot once it has compacted.
class Spoiled : public ReferenceSubject {
 public:
  using Spoil = std::function<void(Snapshot&)>;
  Spoiled(Driver& driver, const std::string& config, const Callbacks& callbacks, Spoil spoil)
      : ReferenceSubject(driver, config, callbacks), spoil_(std::move(spoil)) {}

  void take_snapshot(Snapshot& snapshot, int device) override {
    ReferenceSubject::take_snapshot(snapshot, device);
    if (snapshot.stats.compactions != 0) spoil_(snapshot);
  }

 private:
  Spoil spoil_;
};

TEST(InsideChecks, EachFindsItsOwnKindOfDamage) {
  // After the compaction: b at 0, a free block, the pinned c at 2 MiB, and a free tail.
  const Program program =
      program_of("alloc a 1MiB\nalloc b 1MiB movable\nalloc c 1MiB\nfree a\ncompact\n");
  using State = Block::State;
  const auto expect_found = [&](std::string_view id, std::string_view words,
                                const Spoiled::Spoil& spoil) {
    const auto factory = [&](Driver& driver, const std::string& config,
                             const Callbacks& callbacks) {
      return std::make_unique<Spoiled>(driver, config, callbacks, spoil);
    };
    const RunResult result = run_program(program, in_process(factory));
    ASSERT_TRUE(finds(result, id, words)) << words;
    EXPECT_EQ(result.violations[0].op_index, 4U);
  };
  expect_found("tiling", "whole pages", [](Snapshot& s) { s.pools[0].limit = 2 * MiB; });
  expect_found("tiling", "whole pages", [](Snapshot& s) { s.pools[0].begin = 2 * MiB; });
  expect_found("tiling", "whole pages", [](Snapshot& s) { s.pools[0].end -= 256; });
  expect_found("tiling", "no block has the 256 bytes",
               [](Snapshot& s) { s.pools[0].blocks[1].size -= 256; });
  expect_found("tiling", "a size of", [](Snapshot& s) { s.pools[0].blocks[1].size = 128; });
  for (const Bytes size : {Bytes{0}, ~Bytes{255}})
    expect_found("tiling", "no valid size", [=](Snapshot& s) { s.pools[0].blocks[1].size = size; });
  expect_found("tiling", "no block has the 1048576 bytes",
               [](Snapshot& s) { s.pools[0].blocks.pop_back(); });
  for (const auto& states :
       {std::pair(State::clean, State::pending), std::pair(State::pending, State::clean),
        std::pair(State::pending, State::pending)}) {
    expect_found("coalesced", "should be one", [=](Snapshot& s) {
      auto& blocks = s.pools[0].blocks;
      blocks.back() = {3 * MiB, 1 * MiB - 256, states.first};
      const Stream stream = states.first == states.second ? Stream::legacy : Stream{9};
      blocks.push_back({4 * MiB - 256, 256, states.second, stream});
    });
  }
  const std::string_view no_such = "no such free block";
  expect_found("free-index", "in the live block",
               [](Snapshot& s) { s.pools[0].index[0].offset = 0; });
  expect_found("free-index", "in the live block",
               [](Snapshot& s) { --s.pools[0].index[0].offset; });
  expect_found("free-index", "where no block is",
               [](Snapshot& s) { s.pools[0].index[1].offset = TiB; });
  expect_found("free-index", "1048575 bytes for", [](Snapshot& s) { --s.pools[0].index[0].size; });
  expect_found("free-index", no_such, [](Snapshot& s) { s.pools[0].index[1].state = State::held; });
  expect_found("free-index", no_such, [](Snapshot& s) { s.pools[0].index[1].stream = Stream{9}; });
  expect_found("free-index", "out of order",
               [](Snapshot& s) { std::swap(s.pools[0].index[0], s.pools[0].index[1]); });
  expect_found("free-index", "twice",
               [](Snapshot& s) { s.pools[0].index[0] = s.pools[0].index[1]; });
  expect_found("free-index", "lacks the free block",
               [](Snapshot& s) { s.pools[0].index.pop_back(); });
  expect_found("backing", "events", [](Snapshot& s) { ++s.events; });
  expect_found("handles", "pins", [](Snapshot& s) { s.pools[0].blocks[0].pins = 1; });
  expect_found("stats", "snapshot", [](Snapshot& s) { ++s.stats.moved_bytes; });
  EXPECT_TRUE(run_program(program).passed());
}

/// Compaction updates the block list and not the index, and the OOM report reads the index.
class StaleIndex : public ReferenceSubject {
 public:
  using ReferenceSubject::ReferenceSubject;

  Status allocate(const Request& request, bool movable, Grant& grant) override {
    ReferenceSubject::take_snapshot(before_, 0);
    Status status = ReferenceSubject::allocate(request, movable, grant);
    stale_ = stats(0)->compactions != before_.stats.compactions;
    if (!stale_ || status.report() == nullptr) return status;
    OomReport report = *status.report();
    report.max_free_bytes = before_.pools[0].index.back().size;
    return {status.code(), to_text(report), report};
  }
  void take_snapshot(Snapshot& snapshot, int device) override {
    ReferenceSubject::take_snapshot(snapshot, device);
    if (stale_) snapshot.pools[0].index = before_.pools[0].index;
  }

 private:
  Snapshot before_;
  bool stale_ = false;
};

TEST(InsideChecks, TheOomAfterCompactionProgramFailsWhenTheIndexIsLeftStale) {
  const Program program = regression_program("oom-after-compaction");
  EXPECT_TRUE(run_program(program).passed());
  const RunResult result = run_on<StaleIndex>(program);
  EXPECT_FALSE(result.passed());
  ASSERT_EQ(result.violations.size(), 2U);
  EXPECT_EQ(result.violations[0].invariant, Invariant::free_index);
  EXPECT_EQ(result.violations[1].invariant, Invariant::oom_report);
  EXPECT_EQ(result.violations[1].message,
            "the report gives max_free as 1048576, and it is 1572864");
}

/// Is held to the program's settings, and runs with others on top.
Executor secretly_with(const std::string& settings) {
  class Secretly : public ReferenceSubject {
   public:
    Secretly(Driver& driver, const std::string& claimed, const std::string& more,
             const Callbacks& callbacks)
        : ReferenceSubject(driver, claimed + "," + more, callbacks),
          claimed_(parse_config(claimed).value()) {}
    Traits traits() const override {
      return {256, ReferenceSubject::traits().abilities, true, claimed_};
    }

   private:
    Config claimed_;
  };
  return in_process([=](Driver& driver, const std::string& config, const Callbacks& callbacks) {
    return std::make_unique<Secretly>(driver, config, settings, callbacks);
  });
}

TEST(InsideChecks, BestFitSeesOtherPlacementRules) {
  const Program program = program_of("alloc a 2MiB\nalloc b 2096896\n");
  for (const char* settings :
       {"growth_padding:256", "min_split:512", "alignment:512", "segment_size_mb:4"}) {
    EXPECT_TRUE(run_program(program, secretly_with(settings)).violates(Invariant::best_fit))
        << settings;
  }
}

TEST(InsideChecks, ThePromiseSeesASkippedRung) {
  EXPECT_TRUE(
      run_program(regression_program("small-pool-takes-idle-pages"), secretly_with("remap:False"))
          .violates(Invariant::honest_oom));
  EXPECT_TRUE(
      run_program(
          program_of("capacity 2MiB\nalloc a 512KiB\nalloc b 1MiB movable\nfree a\nalloc c 1MiB"),
          secretly_with("native_compact:False"))
          .violates(Invariant::best_fit));
  EXPECT_TRUE(
      run_program(program_of("config system_path:True\nalloc a 4MiB"), secretly_with("limit:1MiB"))
          .violates(Invariant::honest_oom));
}

class UnpinsToCompact : public ReferenceSubject {
 public:
  using ReferenceSubject::ReferenceSubject;
  Status pin(const Grant& grant, int device, bool pin) override {
    return ReferenceSubject::pin(pinned_ = grant, device, pin);
  }
  Status compact(int device) override {
    EXPECT_TRUE(ReferenceSubject::pin(pinned_, device, false).ok());
    return ReferenceSubject::compact(device);
  }

 private:
  Grant pinned_;
};

class SilentMoves : public ReferenceSubject {
 public:
  SilentMoves(Driver& driver, const std::string& config, const Callbacks& /*callbacks*/)
      : ReferenceSubject(driver, config, {}) {}
};

TEST(InsideChecks, HandlesSeesAPinnedBlockMoveAndAMoveGoUnreported) {
  const std::string start = "alloc a 1MiB\nalloc b 1MiB movable\nfree a\n";
  EXPECT_EQ(run_on<UnpinsToCompact>(program_of(start + "pin b\ncompact")).violations.at(0).message,
            "block b moved while it was pinned");
  EXPECT_EQ(run_on<SilentMoves>(program_of(start + "compact")).violations.at(0).message,
            "1 blocks moved, but 0 moves were reported");
}

TEST(InsideChecks, ALongRunStillGetsThemAfterAFailure) {
  std::string body =
      "capacity 64GiB\nalloc a 1MiB\nalloc b 1MiB movable\nalloc big 62GiB\nfree a\n";
  for (int i = 0; i < 40; ++i) body += "probe 1\n";
  const Program program = program_of(body + "alloc c 4GiB\n");
  const RunResult result =
      run_program(program, in_process(factory_of<StaleIndex>()), {.thorough = false});
  EXPECT_TRUE(result.violates(Invariant::free_index));
}

template <bool kNamesTheInvariant>
struct FindsAFlaw : ReferenceSubject {
  using ReferenceSubject::ReferenceSubject;
  Status validate(int device) override {
    if (allocator().stats(device).allocated_bytes.current == 0) return {};
    return {Status::Code::invalid_argument, kNamesTheInvariant ? "backing: a flaw" : "a flaw"};
  }
};

TEST(InsideChecks, TheSubjectsOwnCheckIsHeardAfterARareStep) {
  const Program program = program_of("alloc a 1\nalloc b 1\nfree a\ntrim");
  const RunResult named = run_on<FindsAFlaw<true>>(program);
  ASSERT_TRUE(finds(named, "backing", "validate() says: backing: a flaw"));
  EXPECT_EQ(named.violations[0].op_index, 3U);
  EXPECT_TRUE(finds(run_on<FindsAFlaw<false>>(program), "tiling", "a flaw"));
}

/// A snapshot costs 1,200: each block counts twice for the eight streams.
struct Large : ReferenceSubject {
  using ReferenceSubject::ReferenceSubject;
  void take_snapshot(Snapshot& snapshot, int /*device*/) override {
    snapshot.opened = true;
    snapshot.pools.resize(1);
    snapshot.pools[0].blocks.resize(400);
    snapshot.progress.resize(8);
    snapshot.pages.resize(300);
    snapshot.spares.resize(100);
  }
};

TEST(Inspector, ALongRunIsLookedAtAsOftenAsItsAllowancePaysFor) {
  const Program program = program_of("");
  Runner runner(program, factory_of<Large>());
  const auto looks = [](Inspector& inspector, Step::Kind kind, int steps) {
    const Step step{kind};
    int count = 0;
    for (int i = 0; i < steps; ++i) {
      inspector.before(step);
      const Scene* scene = inspector.after(step);
      count += scene != nullptr && scene->before != nullptr ? 1 : 0;
    }
    return count;
  };
  Inspector thorough(runner.app(), true);
  EXPECT_EQ(looks(thorough, Step::Kind::other, 1000), 1000);
  Inspector sparing(runner.app(), false);
  EXPECT_EQ(looks(sparing, Step::Kind::other, 15'000), (500'000 + 8 * 15'000) / 1200 + 1);
  EXPECT_EQ(looks(sparing, Step::Kind::compact, 3), 3);
}

}  // namespace
}  // namespace vmmref
