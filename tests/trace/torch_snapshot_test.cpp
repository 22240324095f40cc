#include "trace/torch/torch_snapshot.h"

#include <gtest/gtest.h>

#include "trace/document/pickle.h"
#include "trace/pickle_writer.h"

namespace vmmref::test {
namespace {

using Records = std::vector<Pickled>;

Pickled event(const char* action, Address address, Bytes bytes, const Pickled& stream = 0) {
  return dict({{"action", action}, {"addr", address}, {"size", bytes}, {"stream", stream}});
}

Pickled alloc(Address address, Bytes bytes) { return event("alloc", address, bytes); }
Pickled freed(Address address, Bytes bytes) { return event("free_completed", address, bytes); }
Pickled grow(Bytes bytes) { return event("segment_alloc", TiB, bytes); }
Pickled release(Bytes bytes) { return event("segment_free", TiB, bytes); }
Pickled oom(Bytes bytes) { return dict({{"action", "oom"}, {"size", bytes}, {"device_free", 7}}); }

Pickled block(Address address, Bytes bytes, const char* state = "active_allocated") {
  return dict({{"address", address}, {"size", 512}, {"requested_size", bytes}, {"state", state}});
}

Pickled segment(const Records& blocks, int device = 0) {
  return dict({{"device", device}, {"address", 1000}, {"stream", 0}, {"blocks", list(blocks)}});
}

Pickled snapshot(const Records& segments, const Records& histories) {
  return dict({{"segments", list(segments)}, {"device_traces", list(histories)}});
}

Trace load(const Pickled& root, std::optional<int> device = {}) {
  return import_torch_snapshot(read_pickle(dumps(root)), device).front();
}

Trace load_history(const Records& events, const Records& final_blocks = {}) {
  return load(snapshot({segment(final_blocks)}, {list(events)}));
}

/// The program in brief: +size, -size, ?size for a probe, and @stream.
std::string brief(const Trace& trace) {
  std::string text;
  for (const Op& op : to_program(trace).ops) {
    if (!text.empty()) text += ' ';
    if (const auto* made = std::get_if<op::Alloc>(&op)) {
      text.append("+").append(std::to_string(made->bytes));
      if (made->stream != 0) text.append("@").append(std::to_string(made->stream));
    } else if (const auto* free = std::get_if<op::Free>(&op)) {
      text.append("-").append(std::to_string(trace.blocks.at(free->block).bytes));
    } else if (const auto* probe = std::get_if<op::Probe>(&op)) {
      text.append("?").append(std::to_string(probe->bytes));
    } else {
      text += op == Op(op::Maintain{}) ? "trim" : "other";
    }
  }
  return text;
}

testing::AssertionResult warns(const Trace& trace, std::string_view part) {
  for (const std::string& warning : trace.warnings) {
    if (warning.find(part) != std::string::npos) return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << testing::PrintToString(trace.warnings);
}

testing::AssertionResult refuses(const Pickled& root, std::string_view cause) {
  return is_refused([&] { load(root); }, cause);
}

TEST(TorchSnapshot, FreesABlockWhenItsFreeCompletes) {
  const Trace trace = load_history(
      {alloc(1000, 10), event("free_requested", 1000, 10), alloc(2000, 20), freed(1000, 10)},
      {block(2000, 20)});
  EXPECT_EQ(brief(trace), "+10 +20 -10");
  EXPECT_EQ(peak_requested_bytes(trace), 30U);
  EXPECT_EQ(trace.source_events, 4U);
  EXPECT_TRUE(trace.warnings.empty());
}

TEST(TorchSnapshot, MakesPinnedBlocksOnDeviceZeroAndProbesForOoms) {
  const Trace trace =
      load(snapshot({}, {list({}), list({event("alloc", 1000, 10, 99), oom(TiB * 64)})}));
  const Program program = to_program(trace);
  const std::vector<Op> expected{op::Alloc{.bytes = 10, .stream = 1}, op::Probe{TiB * 64}};
  EXPECT_TRUE(program.ops == expected);
  EXPECT_TRUE(program.names.empty() && program.lines.empty() && !program.capacity_bytes);
  EXPECT_EQ(trace.source_device, 1);
  EXPECT_EQ(trace.failures.at(0).device_free_bytes, 7U);
}

TEST(TorchSnapshot, StartsWithEarlierBlocksInAddressOrder) {
  const Trace trace = load_history(
      {freed(3000, 30), alloc(3000, 33), event("free_requested", 4000, 40), freed(1000, 10)},
      {block(2000, 20), block(3000, 33), block(4000, 40, "active_pending_free"),
       block(5000, 50, "inactive"), block(6000, 60, "active_awaiting_free")});
  EXPECT_EQ(brief(trace), "+10 +20 +30 +40 +60 -30 +33 -10");
  EXPECT_EQ(trace.initial_blocks, 5U);
  EXPECT_EQ(trace.initial_bytes, 160U);
  EXPECT_EQ(trace.warnings.size(), 1U);
  EXPECT_TRUE(warns(trace, "starts late"));
}

TEST(TorchSnapshot, WithoutSegmentsItSaysThatMoreMayHaveBeenLive) {
  EXPECT_TRUE(warns(load(snapshot({}, {list({alloc(1000, 8)})})), "more may have been live"));
  // A job that gave everything back has no segments either.
  EXPECT_TRUE(load(snapshot({}, {list({alloc(1000, 8), freed(1000, 8)})})).warnings.empty());
}

TEST(TorchSnapshot, ReadsBlocksOfOldVersions) {
  const Pickled history = list({dict({{"addr", 1512}, {"real_size", 100}})});
  const Trace trace = load(list({segment({
      dict({{"size", 512}, {"state", "inactive"}, {"history", history}}),
      dict({{"size", 1024}, {"state", "active_allocated"}, {"history", history}}),
      dict({{"size", 2048}, {"state", "active_allocated"}}),
  })}));
  EXPECT_EQ(trace.blocks, (std::vector<Trace::Block>{
                              {.address = 1512, .bytes = 100, .held_bytes = 1024}, {2536, 2048}}));
  EXPECT_TRUE(warns(trace, "no history"));
}

TEST(TorchSnapshot, TakesHistoriesOfOneEventOrNone) {
  EXPECT_EQ(brief(load_history({freed(1000, 10)})), "+10 -10");
  EXPECT_EQ(brief(load_history({event("free", 1000, 10)})), "+10 -10");
  EXPECT_EQ(brief(load_history({event("snapshot", 0, 5)}, {block(1000, 10)})), "+10");
  EXPECT_EQ(brief(load(dict({{"segments", list({segment({block(1000, 10)})})}}))), "+10");
  EXPECT_TRUE(warns(load(snapshot({}, {list({})})), "no segments and no events"));
}

TEST(TorchSnapshot, SkipsUnknownActionsAndSaysSo) {
  const Trace trace = load_history({dict({{"action", "new\033"}, {"extra", 1}}), freed(1000, 1)});
  EXPECT_EQ(brief(trace), "+1 -1");
  EXPECT_TRUE(warns(trace, "1 event with an unknown action, the first being 'new\\x1b'"));
}

TEST(TorchSnapshot, LeavesOutBlocksFromAfterRecordingStopped) {
  const Trace trace = load_history(
      {event("segment_alloc", 8000, 1000), alloc(1000, 100), freed(1000, 100), alloc(2000, 20)},
      {block(1000, 11), block(1050, 12), block(1100, 13), block(8500, 14)});
  EXPECT_EQ(brief(trace), "+13 +100 -100 +20");
  EXPECT_TRUE(warns(trace, "left out 3 blocks allocated later, kept 1 block freed later"));
}

TEST(TorchSnapshot, RepairsAnAddressAllocatedOrFreedTwice) {
  const Trace trace =
      load_history({alloc(1000, 10), alloc(1000, 20), freed(1000, 20), freed(1000, 20)});
  EXPECT_EQ(brief(trace), "+10 -10 +20 -20");
  EXPECT_TRUE(warns(trace, "1 allocation took an address"));
  EXPECT_TRUE(warns(trace, "ignored 1 free"));
}

TEST(TorchSnapshot, FreesOnRequestWhenCompletionsWereNotRecorded) {
  const Trace trace = load_history(
      {alloc(1000, 10), event("free_requested", 1000, 10), alloc(2000, 20), alloc(1000, 30)},
      {block(1000, 30), block(2000, 20)});
  EXPECT_EQ(brief(trace), "+10 -10 +20 +30");
  EXPECT_TRUE(warns(trace, "no free_completed"));
}

TEST(TorchSnapshot, ABurstOfReleasesIsOneTrim) {
  EXPECT_EQ(brief(load_history(
                {release(GiB), event("segment_unmap", TiB, GiB), alloc(1000, 1), release(GiB)})),
            "trim +1 trim");
}

TEST(TorchSnapshot, ReleasesForARetryAreNoTrim) {
  EXPECT_EQ(brief(load_history({release(GiB), release(GiB), oom(5)})), "?5");
  EXPECT_EQ(brief(load_history({release(GiB), grow(GiB), alloc(1000, 1)})), "+1");
  EXPECT_EQ(brief(load_history({release(GiB), grow(2 * MiB), alloc(1000, 1), oom(5)})), "+1 ?5");
}

TEST(TorchSnapshot, ReleasesBeforeAGrowthThatHadRoomAreATrim) {
  EXPECT_EQ(brief(load_history({release(GiB), grow(GiB), alloc(1000, 1), grow(GiB)})), "trim +1");
  EXPECT_EQ(brief(load_history({release(GiB), grow(GiB), alloc(1000, 1), grow(GiB - 1)})), "+1");
  EXPECT_EQ(brief(load_history({release(GiB), grow(2 * MiB), alloc(1000, 1)})), "trim +1");
}

TEST(TorchSnapshot, GarbageCollectionIsNoTrim) {
  const Pickled half = Pickled::raw("F0.5\n");
  const Pickled history = list({release(GiB), grow(2 * MiB), alloc(1000, 1)});
  EXPECT_EQ(brief(load(dict({{"allocator_settings", dict({{"garbage_collection_threshold", half}})},
                             {"device_traces", list({history})}}))),
            "+1");
}

TEST(TorchSnapshot, NumbersStreamsAndFoldsThoseBeyondTheLimit) {
  EXPECT_EQ(brief(load_history({event("alloc", 10, 1, -5), alloc(20, 2), event("alloc", 30, 3, TiB),
                                event("alloc", 40, 4, -5)})),
            "+1@1 +2 +3@2 +4@1");

  Records events;
  for (std::uint64_t i = 1; i <= kMaxStreams; ++i) events.push_back(event("alloc", i, 1, i));
  const Trace trace = load_history(events);
  EXPECT_EQ(trace.blocks.at(kMaxStreams - 2).stream, kMaxStreams - 1);
  EXPECT_EQ(trace.blocks.at(kMaxStreams - 1).stream, 1U);
  EXPECT_TRUE(warns(trace, "folded"));
}

TEST(TorchSnapshot, ChoosesByOomThenEventsThenLiveBlocks) {
  const Records segments{segment({block(1000, 1)}, 0),
                         segment({block(1000, 1), block(2000, 1)}, 3)};
  const Pickled busy = list({alloc(5000, 1), freed(5000, 1)});
  EXPECT_EQ(load(snapshot(segments, {busy, list({oom(1)})})).source_device, 1);
  EXPECT_EQ(load(snapshot(segments, {list({alloc(5000, 1)}), list({}), busy})).source_device, 2);
  EXPECT_EQ(load(list(segments)).source_device, 3);
  EXPECT_TRUE(warns(load(list(segments)), "devices 0, 3; using device 3"));
  EXPECT_EQ(brief(load(list(segments), 0)), "+1");
  EXPECT_TRUE(is_refused([&] { load(list(segments), 1); }, "device 1; its devices are: 0, 3"));
}

TEST(TorchSnapshot, HasACapacityOnlyWhenTheDefaultIsTight) {
  const auto capacity = [](Bytes bytes) {
    return to_program(load_history({alloc(0, bytes)})).capacity_bytes;
  };
  EXPECT_EQ(capacity(40 * GiB), std::nullopt);
  EXPECT_EQ(capacity(40 * GiB + 1), 81 * GiB);
  EXPECT_EQ(capacity(TiB + GiB), kMaxCapacityBytes);
}

TEST(TorchSnapshot, NamesTheRecordAtFault) {
  const auto with = [](const Pickled& record) { return snapshot({}, {list({oom(1), record})}); };
  EXPECT_TRUE(refuses(7, "not a valid PyTorch memory snapshot: it is a whole number"));
  EXPECT_TRUE(refuses(dict({{"weights", 1}}), "neither 'segments' nor 'device_traces'"));
  EXPECT_TRUE(refuses(with(7), "device_traces[0][1]: it is a whole number, not a dictionary"));
  EXPECT_TRUE(refuses(with(dict({{"action", "alloc"}})), "[0][1]: 'addr' is missing"));
  EXPECT_TRUE(refuses(with(dict({{"action", "oom"}, {"size", -1}})), "'size' is a negative"));
  EXPECT_TRUE(refuses(with(event("alloc", 0, 1, "main")), "'stream' is a string"));
  EXPECT_TRUE(refuses(with(alloc(0, 3 * TiB)), "above the limit"));
  EXPECT_TRUE(refuses(with(alloc(~Address{0}, 1)), "above the limit"));
  EXPECT_TRUE(refuses(list({segment({block(16, 1), block(16, 1)})}),
                      "segments[0]: blocks[1]: another live block has its address, 0x10"));
}

TEST(TorchSnapshot, LimitsTheBytesLiveAtOnce) {
  Records events;
  for (Address i = 0; i <= 512; ++i) events.push_back(alloc(i * 2 * TiB, 2 * TiB));
  EXPECT_TRUE(refuses(snapshot({}, {list(events)}), "more than 1024TiB live"));
}

TEST(TorchSnapshot, RefusesRecordsMultipliedBySharing) {
  Records events(1000, recalled(0));
  events[0] = stored(oom(1), 0);
  EXPECT_EQ(load(snapshot({}, {list(events)})).failures.size(), 1000U);

  Records histories(200, recalled(1));
  histories[0] = stored(list(events), 1);
  EXPECT_TRUE(refuses(snapshot({}, histories), "expand the records"));
}

}  // namespace
}  // namespace vmmref::test
