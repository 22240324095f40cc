// The host runs out of memory at each point of each call in turn.
#include <gtest/gtest.h>

#include <map>
#include <random>
#include <utility>

#include "driver/forwarding_driver.h"
#include "host_memory/new.h"
#include "support/settings.h"
#include "vmmref/allocator.h"
#include "vmmref/mock_driver.h"
#include "vmmref/recorder.h"

namespace vmmref {
namespace {

/// While one lives, the host has memory.
struct Plenty {
  std::size_t most = std::exchange(most_host_allocations, ~std::size_t{0});
  std::size_t count = host_allocations;
  ~Plenty() { std::tie(most_host_allocations, host_allocations) = std::tie(most, count); }
};

/// The mock takes host memory, where a driver would not throw.
class UnaffectedDriver : public ForwardingDriver {
 public:
  using ForwardingDriver::ForwardingDriver;
  Result open(int d, DeviceInfo& info) override { return (void)Plenty{}, next_.open(d, info); }
  Result free_bytes(int d, Bytes& bytes) override {
    return (void)Plenty{}, next_.free_bytes(d, bytes);
  }
  Result reserve(int d, Bytes bytes, Bytes unit, Address hint, Address& base) override {
    return (void)Plenty{}, next_.reserve(d, bytes, unit, hint, base);
  }
  Result free_addresses(int d, Address at, Bytes bytes) override {
    return (void)Plenty{}, next_.free_addresses(d, at, bytes);
  }
  Result create(int d, Bytes bytes, Memory& memory) override {
    return (void)Plenty{}, next_.create(d, bytes, memory);
  }
  Result release(int d, Memory memory) override { return (void)Plenty{}, next_.release(d, memory); }
  Result map(int d, Address at, Bytes bytes, Bytes offset, Memory memory) override {
    return (void)Plenty{}, next_.map(d, at, bytes, offset, memory);
  }
  Result unmap(int d, Address at, Bytes bytes) override {
    return (void)Plenty{}, next_.unmap(d, at, bytes);
  }
  Result set_access(int d, Address at, Bytes bytes) override {
    return (void)Plenty{}, next_.set_access(d, at, bytes);
  }
  Result allocate(int d, Bytes bytes, Address& at) override {
    return (void)Plenty{}, next_.allocate(d, bytes, at);
  }
  Result free(int d, Address at) override { return (void)Plenty{}, next_.free(d, at); }
  Result create_event(int d, Event& event) override {
    return (void)Plenty{}, next_.create_event(d, event);
  }
  Result destroy_event(int d, Event event) override {
    return (void)Plenty{}, next_.destroy_event(d, event);
  }
  Result record_event(int d, Event event, Stream s) override {
    return (void)Plenty{}, next_.record_event(d, event, s);
  }
  Result query_event(int d, Event event) override {
    return (void)Plenty{}, next_.query_event(d, event);
  }
  Result synchronize_stream(int d, Stream s) override {
    return (void)Plenty{}, next_.synchronize_stream(d, s);
  }
  Result synchronize_device(int d) override { return (void)Plenty{}, next_.synchronize_device(d); }
  Result move(int d, std::span<const Copy> batch) override {
    return (void)Plenty{}, next_.move(d, batch);
  }
};

class HostShortage : public testing::TestWithParam<const char*> {
 protected:
  struct Live {
    /// As on_moves has it.
    Address address = 0;
    Bytes bytes = 0;
    Stream stream = Stream::legacy;
  };

  /// Lets the call have no host memory, then one allocation, and so on until it returns.
  template <class Call>
  auto until_it_returns(Call call) {
    for (std::size_t allowed = 0;; ++allowed) {
      try {
        const Plenty afterwards;
        most_host_allocations = host_allocations + allowed;
        return call();
      } catch (const std::bad_alloc&) {
        ++failures_;
        check();
      }
    }
  }

  void check() {
    ASSERT_EQ(allocator_.validate().message(), "ok");
    Bytes requested = 0;
    for (const auto& [id, block] : live_) {
      requested += block.bytes;
      ASSERT_EQ(allocator_.address({id}).value(), block.address);
      ASSERT_EQ(mock_.wrong_bytes(block.address, block.bytes, Tag{id}), 0U);
    }
    ASSERT_EQ(allocator_.stats().requested_bytes.current, requested);
    ASSERT_EQ(allocator_.stats().reserved_bytes.current, mock_.ledger(0).held_bytes);
  }

  void allocate(const Request& request) {
    const auto handle = until_it_returns([&] { return allocator_.allocate_movable(request); });
    if (!handle.ok()) return;
    const Address address = allocator_.address(handle.value()).value();
    live_[handle.value().id] = {address, request.bytes, request.stream};
    ASSERT_EQ(mock_.fill(0, address, request.bytes, Tag{handle.value().id}, request.stream),
              Result::success);
  }

  void free(std::uint64_t id) {
    const std::size_t before = failures_;
    ASSERT_TRUE(until_it_returns([&] { return allocator_.free(Handle{id}); }).ok());
    ASSERT_EQ(failures_, before);
    live_.erase(id);
  }

  MockDriver mock_{{.capacity_bytes = 24 * MiB}};
  UnaffectedDriver driver_{mock_};
  std::map<std::uint64_t, Live> live_;
  Allocator allocator_{
      driver_, settings(GetParam()), {.on_moves = [this](std::span<const Move> moves) {
        for (const Move& move : moves) live_.at(move.handle.id).address = move.to;
      }}};
  std::size_t failures_ = 0;
};

TEST_P(HostShortage, LeavesTheAllocatorValidAndLosesNothing) {
  ASSERT_TRUE(until_it_returns([&] { return allocator_.open(); }).ok());
  std::array<Stream, 3> streams{};
  for (Stream& stream : std::span(streams).subspan(1))
    ASSERT_EQ(mock_.create_stream(0, StreamKind::non_blocking, stream), Result::success);
  std::mt19937 engine(1);
  for (int step = 0; step < 1500 && !HasFailure(); ++step) {
    const Request request{1 + engine() % (engine() % 2 == 0 ? 7 * MiB : MiB / 2),
                          streams.at(engine() % 3)};
    const PlannedRequest planned{request, true};
    const auto action = engine() % 20;
    if (action < 9 || live_.empty()) {
      allocate(request);
      continue;
    }
    const auto some = *std::next(live_.begin(), static_cast<int>(engine() % live_.size()));
    if (action < 15) free(some.first);
    const Status status = until_it_returns([&] {
      if (action == 15)
        return allocator_.record_stream(some.second.address + some.second.bytes - 1,
                                        request.stream);
      if (action == 16) return allocator_.compact().status();
      if (action == 17) return allocator_.fits({&planned, 1}).status();
      if (action == 18) return allocator_.retire_stream(request.stream);
      return action == 19 ? allocator_.trim() : Status{};
    });
    ASSERT_TRUE(status.ok()) << status.message();
    check();
  }
  while (!live_.empty() && !HasFailure()) free(live_.begin()->first);
  ASSERT_TRUE(until_it_returns([&] { return allocator_.trim(); }).ok());
  const Ledger ledger = mock_.ledger(0);
  EXPECT_EQ(ledger.held_bytes + ledger.address_bytes + ledger.events, 0U);
  for (const Note& note : mock_.take_notes()) ADD_FAILURE() << note.text;
  EXPECT_GT(failures_, 500U);
}

INSTANTIATE_TEST_SUITE_P(With, HostShortage,
                         testing::Values("", "remap:False", "system_path:True",
                                         "preset:paddle,preallocate:3MiB,growth_padding:3MiB"),
                         [](const auto& each) { return std::to_string(each.index); });

TEST(HostShortageWithARecorder, EndsTheHistoryAndHarmsNoCall) {
  MockDriver mock;
  UnaffectedDriver driver(mock);
  Recorder recorder(driver, {});
  Allocator allocator(recorder.driver(), {}, recorder.callbacks());
  std::vector<Address> blocks(3000);
  for (Address& block : blocks) block = allocator.allocate({256}).value();
  {
    const Plenty afterwards;
    most_host_allocations = 0;
    for (const Address block : blocks) ASSERT_TRUE(allocator.free(block).ok());
  }
  EXPECT_TRUE(recorder.overflowed());
  EXPECT_EQ(allocator.stats().allocated_bytes.current, 0U);
  EXPECT_GE(recorder.program().ops.size(), blocks.size());
}

}  // namespace
}  // namespace vmmref
