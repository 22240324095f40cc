#include "vmmref/recorder.h"

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <thread>

#include "oracle/judge/runner.h"
#include "oracle/reference_subject.h"
#include "program/generate/generator.h"
#include "support/settings.h"
#include "trace/load.h"

namespace vmmref {
namespace {

/// Requested bytes by address.
using LiveSet = std::map<Address, Bytes>;
/// By device: each request's size, and its address or 0 for an OOM.
using Placements = std::map<int, std::vector<std::pair<Bytes, Address>>>;

Callbacks noting(Placements& placements, Callbacks callbacks = {}) {
  callbacks.on_call = [&placements](const FinishedCall& call) {
    if (call.kind == FinishedCall::Kind::allocate || call.kind == FinishedCall::Kind::out_of_memory)
      placements[call.device].emplace_back(call.bytes, call.address);
  };
  return callbacks;
}

LiveSet live_in(const Allocator& allocator, int device = 0) {
  Snapshot state;
  allocator.take_snapshot(state, device);
  LiveSet live;
  for (const Snapshot::Pool& pool : state.pools) {
    for (const Block& block : pool.blocks) {
      if (block.is_live()) live[state.base + block.offset] = block.requested_bytes;
    }
  }
  return live;
}

Trace imported(const std::string& pickle, std::optional<int> device = {}) {
  return load_bytes(pickle, device).trace.value_or(Trace{});
}

LiveSet live_at_end(const Trace& trace) {
  std::vector<bool> freed(trace.blocks.size());
  for (const Trace::Event& event : trace.events) {
    if (event.kind == Trace::Event::Kind::free) freed[event.index] = true;
  }
  LiveSet live;
  for (std::size_t i = 0; i < freed.size(); ++i) {
    if (!freed[i]) live[trace.blocks[i].address] = trace.blocks[i].bytes;
  }
  return live;
}

/// A checked run of a program on a recorded allocator.
struct Recorded {
  explicit Recorded(const Program& program) {
    const auto factory = [&](Driver& driver, const std::string& config, const Callbacks& own) {
      recorder.emplace(driver, settings(config));
      return std::make_unique<ReferenceSubject>(recorder->driver(), config,
                                                recorder->callbacks(noting(placements, own)));
    };
    Runner runner(program, factory, {.thorough = false});
    while (runner.step()) {
    }
    const Allocator& allocator = dynamic_cast<ReferenceSubject&>(*runner.app().subject).allocator();
    text = to_text(recorder->program());
    pickle = recorder->torch_snapshot(allocator);
    live = live_in(allocator);
    for (const auto& entry : placements) stats[entry.first] = allocator.stats(entry.first);
    EXPECT_TRUE(runner.finish(false).violations.empty()) << to_text(program);
  }

  std::optional<Recorder> recorder;
  Placements placements;
  std::map<int, Stats> stats;
  LiveSet live;
  std::string text;
  std::string pickle;
};

void expect_same_peaks(const Stats& a, const Stats& b) {
  EXPECT_EQ(a.requested_bytes, b.requested_bytes);
  EXPECT_EQ(a.allocated_bytes, b.allocated_bytes);
  EXPECT_EQ(a.reserved_bytes.peak, b.reserved_bytes.peak);
}

void expect_reproduced(const Program& program) {
  const Recorded first(program);
  SCOPED_TRACE(to_text(program) + "was recorded as\n" + first.text);
  Program recording = parse_program(first.text);
  // So that equal offsets are equal addresses.
  recording.driver.descending_addresses = program.driver.descending_addresses;
  const Recorded second(recording);
  ASSERT_EQ(second.placements, first.placements);
  for (const auto& [device, stats] : first.stats) expect_same_peaks(second.stats.at(device), stats);
}

Program written(const std::string& body) { return parse_program("vmmref-program 1\n" + body); }

/// Without what docs/allocator.md lists as not reproduced.
Program recordable(std::uint64_t seed) {
  SeededChoices choices(seed);
  Program program = generate_program(choices, 60, {.faults = FaultSet::none});
  program.driver.address_bytes = MockConfig{}.address_bytes;
  const bool system_path = !program.driver.has_vmm || settings(program.config).system_path;
  if (system_path) program.driver.unusable_bytes = 0;
  std::erase_if(program.ops, [&](const Op& op) {
    const auto* free = std::get_if<op::Free>(&op);
    return std::holds_alternative<op::DryRun>(op) ||
           (system_path && std::holds_alternative<op::Occupy>(op)) ||
           (free != nullptr && free->when != op::Free::When::now);
  });
  return program;
}

TEST(Recorder, WritesTheCallsAsAProgramWithTheCapacityAndTheSettings) {
  const std::string text =
      "vmmref-program 1\ncapacity 8MiB\nconfig remap:False\nalloc b0 3MiB movable\n"
      "alloc b1 1000\npin b0\nunpin b0\nfree b1\nprobe 7MiB\ncompact device=0\ntrim device=0\n";
  EXPECT_EQ(Recorded(parse_program(text)).text, text);
}

TEST(Recorder, GeneratedProgramsAreReproduced) {
  const char* wanted = std::getenv("VMMREF_RECORDER_SEEDS");
  const std::uint64_t seeds = wanted != nullptr ? std::stoull(wanted) : 60;
  for (std::uint64_t seed = 0; seed < seeds && !HasFailure(); ++seed) {
    expect_reproduced(recordable(seed));
  }
}

TEST(Recorder, AStreamThatWasSeenToPassOnlyItsEarlierFenceIsReproduced) {
  const std::string start =
      "alloc a 2MiB stream=1\nalloc gap 2MiB\nalloc b 4MiB stream=1\nalloc c 2MiB stream=1\n"
      "free a\nalloc look 2MiB\n";
  const std::string end = "alloc d 4MiB\nalloc e 2MiB\n";
  expect_reproduced(written(start + "finish stream=1\nuse b\nfree b\n" + end));
  expect_reproduced(written(start + "free b\nalloc again 2MiB\nfinish stream=1\nuse c\n" + end));
}

TEST(Recorder, MemoryThatAnotherProcessHeldIsMissingInTheReplayToo) {
  expect_reproduced(
      written("capacity 16MiB\noccupy 10MiB\nalloc a 8MiB\noccupy 0\nalloc b 8MiB\n"));
}

TEST(Recorder, ACompactionBeforeTheOomCallbackIsKept) {
  expect_reproduced(
      written("capacity 8MiB\nalloc a 1MiB movable\nalloc b 3MiB movable\nalloc c 4MiB movable\n"
              "free a\nfree c on-oom\nalloc d 4MiB\n"));
}

TEST(Recorder, StopsAtItsLimitWithAProgramThatStillRuns) {
  MockDriver mock({.capacity_bytes = 64 * MiB});
  Recorder recorder(mock, {}, 20);
  Allocator allocator(recorder.driver(), {}, recorder.callbacks());
  ASSERT_TRUE(allocator.allocate({100}).ok());
  EXPECT_FALSE(recorder.overflowed());
  for (int i = 0; i < 50; ++i) ASSERT_TRUE(allocator.allocate({100}).ok());

  EXPECT_TRUE(recorder.overflowed());
  // The device's size and its first page took an event each.
  EXPECT_EQ(run_program(recorder.program()).peak_requested_bytes, 18 * 100);
  const Trace trace = imported(recorder.torch_snapshot(allocator));
  EXPECT_TRUE(trace.events.empty());
  EXPECT_EQ(live_at_end(trace), live_in(allocator));
}

TEST(Recorder, RetiredStreamsGiveTheirNumbersBack) {
  MockDriver mock;
  Recorder recorder(mock, {});
  Allocator allocator(recorder.driver(), {}, recorder.callbacks());
  const auto use_streams = [&](bool retire) {
    for (StreamId i = 0; i < kMaxStreams; ++i) {
      Stream stream{};
      ASSERT_EQ(mock.create_stream(0, StreamKind::non_blocking, stream), Result::success);
      ASSERT_TRUE(allocator.allocate({1, stream}).ok());
      ASSERT_TRUE(!retire || allocator.retire_stream(stream).ok());
    }
  };
  use_streams(true);
  EXPECT_FALSE(mentions(to_text(recorder.program()), "stream=2"));
  use_streams(false);
  EXPECT_THROW((void)recorder.program(), std::length_error);
}

TEST(Recorder, CallsFromSeveralThreadsAreReproducedAndExportedWhileTheyRun) {
  MockDriver mock({.capacity_bytes = 256 * MiB});
  Placements placements;
  Recorder recorder(mock, {});
  Allocator allocator(recorder.driver(), {}, recorder.callbacks(noting(placements)));
  const auto work = [&](unsigned seed) {
    std::mt19937 random(seed);
    std::vector<Address> own(4);
    for (int i = 0; i < 150; ++i) {
      Address& slot = own[random() % own.size()];
      EXPECT_TRUE(allocator.free(slot).ok());
      slot = allocator.allocate({1 + random() % (3 * MiB)}).value();
      std::this_thread::yield();
      if (i % 50 != 0) continue;
      // The importer warns of a history that does not lead to the state.
      EXPECT_EQ(imported(recorder.torch_snapshot(allocator)).warnings, std::vector<std::string>{});
    }
  };
  std::vector<std::thread> threads;
  for (const unsigned seed : {1, 2, 3, 4}) threads.emplace_back(work, seed);
  for (std::thread& thread : threads) thread.join();

  const Recorded replay(recorder.program());
  ASSERT_EQ(placements[0].size(), 600);
  EXPECT_EQ(replay.placements, placements);
  expect_same_peaks(replay.stats.at(0), allocator.stats());
}

TEST(Export, TheImporterFindsTheLiveBlocksAndTheOomsOfGeneratedProgramsWithFaults) {
  for (std::uint64_t seed = 0; seed < 60 && !HasFailure(); ++seed) {
    SeededChoices choices(seed);
    const Program program = generate_program(choices, 60);
    Recorded run(program);
    if (run.placements[0].empty()) continue;
    SCOPED_TRACE(to_text(program));
    const Trace trace = imported(run.pickle, 0);
    EXPECT_EQ(trace.warnings, std::vector<std::string>{});
    EXPECT_EQ(live_at_end(trace), run.live);
    EXPECT_EQ(std::ssize(trace.failures),
              std::count_if(run.placements[0].begin(), run.placements[0].end(),
                            [](const auto& request) { return request.second == 0; }));
  }
}

TEST(Export, AnAllocatorWithoutARecorderGivesItsStateOnEachDevice) {
  MockDriver mock({.devices = 2});
  Allocator allocator(mock, settings("small_pool_threshold:1MiB"));
  EXPECT_TRUE(imported(torch_snapshot(allocator)).blocks.empty());
  for (const Bytes bytes : {Bytes{128}, 5 * GiB + 1, Bytes{32768}}) {
    ASSERT_TRUE(allocator.allocate({bytes, Stream::legacy, 1}).ok());
  }
  const LiveSet live = live_at_end(imported(torch_snapshot(allocator, 2), 1));
  EXPECT_EQ(live.size(), 3);
  EXPECT_EQ(live, live_in(allocator, 1));
}

}  // namespace
}  // namespace vmmref
