// The snapshots in traces/, against what PyTorch itself reported for those runs.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "trace/document/pickle.h"
#include "trace/input.h"
#include "trace/torch/torch_snapshot.h"

namespace vmmref {
namespace {

Trace load(const std::string& name) {
  const std::string path = VMMREF_SOURCE_DIR "/traces/" + name + ".pickle.gz";
  return import_torch_snapshot(read_pickle(read_input(path))).front();
}

Bytes peak_bytes(const Program& program) {
  std::map<BlockId, Bytes> live;
  Bytes now = 0;
  Bytes peak = 0;
  for (const Op& op : program.ops) {
    if (const auto* alloc = std::get_if<op::Alloc>(&op)) {
      EXPECT_TRUE(live.emplace(alloc->block, alloc->bytes).second);
      now += alloc->bytes;
    } else if (const auto* free = std::get_if<op::Free>(&op)) {
      now -= live.at(free->block);
      live.erase(free->block);
    }
    peak = std::max(peak, now);
  }
  return peak;
}

std::ptrdiff_t trim_count(const Trace& trace) {
  return std::count(trace.events.begin(), trace.events.end(),
                    Trace::Event{.kind = Trace::Event::Kind::trim});
}

Trace load_complete(const std::string& name, std::size_t events, Bytes pytorch_peak_bytes) {
  Trace trace = load(name);
  EXPECT_EQ(trace.source_events, events);
  EXPECT_EQ(peak_requested_bytes(trace), pytorch_peak_bytes);
  EXPECT_EQ(peak_bytes(to_program(trace)), pytorch_peak_bytes);
  EXPECT_EQ(trace.initial_blocks, 0U);
  EXPECT_EQ(trace.warnings, std::vector<std::string>{});
  return trace;
}

TEST(RealTraces, TrainingHasPyTorchsPeak) {
  EXPECT_EQ(trim_count(load_complete("gpt2_train.native", 61'696, 25'310'849'392)), 0);
}

TEST(RealTraces, StackFramesChangeNothing) {
  load_complete("with_stacks.native", 1'896, 1'879'905'544);
}

TEST(RealTraces, LateFreesOnASideStreamCountTowardsThePeak) {
  const Trace trace = load_complete("resnet_two_streams.native", 20'217, 7'526'357'008);
  EXPECT_TRUE(std::any_of(trace.blocks.begin(), trace.blocks.end(),
                          [](const Trace::Block& block) { return block.stream == 1; }));
}

TEST(RealTraces, EachGraphCaptureBeginsWithATrim) {
  EXPECT_EQ(trim_count(load_complete("cuda_graph.expandable", 271, 472'956'944)), 3);
}

TEST(RealTraces, RetriesOnAFullDeviceAreNoTrims) {
  const Trace trace = load_complete("gpt2_full.native", 16'462, 7'125'441'720);
  EXPECT_EQ(trim_count(trace), 0);
  ASSERT_EQ(trace.failures.size(), 1U);
  const Trace::Failure& failure = trace.failures[0];
  EXPECT_EQ(failure.bytes, 1'220'642'304U);
  EXPECT_EQ(failure.stream, 0U);
  EXPECT_EQ(failure.device_free_bytes, 835'846'144U);
  EXPECT_FALSE(failure.survived);
}

TEST(RealTraces, ALateStartIsRewound) {
  const Trace trace = load("late_start.native");
  EXPECT_EQ(trace.initial_bytes, 2'459'816'076U);
  EXPECT_EQ(trace.initial_blocks, 276U);
  EXPECT_EQ(peak_bytes(to_program(trace)), 4'279'482'896U);
  EXPECT_EQ(trace.warnings.size(), 1U);
}

}  // namespace
}  // namespace vmmref
