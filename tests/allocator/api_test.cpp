// The public class, where programs cannot reach: wrong arguments, callbacks and destruction.
#include <gtest/gtest.h>

#include <array>

#include "support/settings.h"
#include "vmmref/allocator.h"
#include "vmmref/mock_driver.h"

namespace vmmref {
namespace {

using Code = Status::Code;

TEST(Api, WrongArgumentsAreRefusedAndChangeNothing) {
  for (const char* text : {"", "system_path:True"}) {
    MockDriver mock;
    Allocator allocator(mock, settings(text));
    EXPECT_EQ(allocator.free(Address{4096}).code(), Code::invalid_argument);
    EXPECT_EQ(allocator.record_stream(4096, Stream::legacy).code(), Code::invalid_argument);
    const Address raw = allocator.allocate({1000}).value();
    const Handle handle = allocator.allocate_movable({1000}).value();
    const Address gone = allocator.allocate({1000}).value();
    ASSERT_TRUE(allocator.free(gone).ok());
    const Stats before = allocator.stats();

    const std::array<PlannedRequest, 1> per_thread{{{{1, Stream::per_thread}}}};
    const std::array<PlannedRequest, 1> elsewhere{{{{1, Stream::legacy, 3}}}};
    for (const Status& status :
         {allocator.free(raw + 256), allocator.free(gone), allocator.free(raw - 256),
          allocator.free(raw, 1), allocator.free(allocator.address(handle).value()),
          allocator.free(Handle{handle.id + 1}), allocator.unpin(handle),
          allocator.pin(Handle{handle.id + 1}).status(), allocator.trim(-1),
          allocator.record_stream(gone, Stream::legacy),
          allocator.record_stream(raw, Stream::per_thread),
          allocator.retire_stream(Stream::per_thread),
          allocator.allocate({1, Stream::per_thread}).status(), allocator.fits(per_thread).status(),
          allocator.fits(elsewhere).status()}) {
      EXPECT_EQ(status.code(), Code::invalid_argument) << status.message();
    }
    EXPECT_EQ(allocator.stats(), before);
    EXPECT_TRUE(allocator.free(handle).ok());
    EXPECT_EQ(allocator.free(handle).code(), Code::invalid_argument);
    EXPECT_THROW((void)allocator.stats(1), std::out_of_range);
  }
}

TEST(Api, NothingIsAddressZeroAndHandleZero) {
  MockDriver mock;
  Allocator allocator(mock, {});
  EXPECT_EQ(allocator.allocate({0}).value(), 0U);
  const Handle handle = allocator.allocate_movable({0}).value();
  EXPECT_EQ(allocator.pin(handle).value(), 0U);
  EXPECT_TRUE(allocator.record_stream(0, Stream::legacy).ok());
  EXPECT_TRUE(allocator.free(handle).ok());
  EXPECT_EQ(mock.ledger(0).held_bytes, 0U);
}

TEST(Api, AnUnusedDeviceIsNeverOpened) {
  MockDriver mock({.devices = 2});
  {
    Allocator allocator(mock, {});
    EXPECT_TRUE(allocator.trim(1).ok());
    EXPECT_TRUE(allocator.retire_stream(Stream::legacy, 1).ok());
  }
  EXPECT_EQ(mock.calls(), 0U);
}

TEST(Api, DestructionWaitsAndGivesEverythingBack) {
  for (const char* text : {"small_pool_threshold:1MiB", "system_path:True"}) {
    MockDriver mock;
    Stream side{};
    ASSERT_EQ(mock.create_stream(0, StreamKind::non_blocking, side), Result::success);
    {
      Allocator allocator(mock, settings(text));
      for (const Bytes bytes : {3 * MiB, 5 * MiB, 100 * KiB, 9 * MiB}) {
        const Address address = allocator.allocate({bytes, side}).value();
        ASSERT_EQ(mock.fill(0, address, bytes, Tag{1}, side), Result::success);
        ASSERT_TRUE(bytes != 5 * MiB || allocator.free(address).ok());
      }
    }
    const Ledger left = mock.ledger(0);
    EXPECT_EQ(left.held_bytes + left.address_bytes + left.events, 0U);
    EXPECT_TRUE(mock.take_notes().empty());
  }
}

TEST(Api, DestructionUnmapsNothingIfItCannotWait) {
  MockDriver mock;
  {
    Allocator allocator(mock, {});
    ASSERT_TRUE(allocator.allocate({1}).ok());
    mock.inject({Call::synchronize_device});
  }
  EXPECT_EQ(mock.ledger(0).held_bytes, 2 * MiB);
}

TEST(Api, DestructionKeepsAddressesThatAreStillMapped) {
  MockDriver mock;
  {
    Allocator allocator(mock, {});
    ASSERT_TRUE(allocator.allocate({1}).ok());
    mock.inject({.call = Call::unmap, .persistent = true});
  }
  EXPECT_EQ(mock.calls(Call::free_addresses), 0U);
}

TEST(Api, DestructionGoesOnAfterARefusal) {
  for (const Call call : {Call::unmap, Call::release, Call::free_addresses}) {
    MockDriver mock;
    {
      Allocator allocator(mock, {});
      ASSERT_TRUE(allocator.allocate({20 * MiB}).ok());
      mock.inject({call});
    }
    EXPECT_EQ(mock.ledger(0).held_bytes + mock.ledger(0).address_bytes, 0U) << name_of(call);
  }
}

TEST(Api, ADriverThatThrowsDuringAWaitLeavesNoWaiterBehind) {
  MockDriver mock;
  Allocator allocator(mock, {});
  Stream stream{};
  ASSERT_EQ(mock.create_stream(0, StreamKind::non_blocking, stream), Result::success);
  ASSERT_TRUE(allocator.free(allocator.allocate({256, stream}).value()).ok());
  mock.limit_calls(0);
  EXPECT_THROW((void)allocator.trim(), TooManyCalls);
  mock.limit_calls(1000);
  EXPECT_TRUE(allocator.retire_stream(stream).ok());
}

TEST(Api, CompactionReturnsAndAnnouncesEachMove) {
  MockDriver mock;
  std::vector<Move> announced;
  Allocator allocator(
      mock, {}, {.on_moves = [&](auto moves) { announced.assign(moves.begin(), moves.end()); }});
  const Address gap = allocator.allocate({512}).value();
  const Handle handle = allocator.allocate_movable({1000}).value();
  ASSERT_TRUE(allocator.free(gap).ok());

  const std::vector<Move> moves = allocator.compact().value();
  ASSERT_EQ(moves.size(), 1U);
  ASSERT_EQ(announced.size(), 1U);
  EXPECT_EQ(moves[0].handle, handle);
  EXPECT_EQ(moves[0].from, gap + 512);
  EXPECT_EQ(announced[0].to, gap);
  EXPECT_EQ(moves[0].bytes, 1024U);
  EXPECT_EQ(allocator.address(handle).value(), gap);
}

TEST(Api, ABlockThatMovesInSeveralStepsIsReportedOnce) {
  // On a full device the two go down by way of the arena's tail.
  MockDriver mock({.capacity_bytes = 8 * MiB});
  Allocator allocator(mock, {});
  const Address gap = allocator.allocate({2 * MiB}).value();
  const Handle first = allocator.allocate_movable({3 * MiB}).value();
  const Handle second = allocator.allocate_movable({3 * MiB}).value();
  ASSERT_TRUE(allocator.free(gap).ok() && allocator.trim().ok());
  mock.occupy(0, 2 * MiB);
  const std::vector<Move> moves = allocator.compact().value();
  ASSERT_EQ(moves.size(), 2U);
  EXPECT_EQ(std::tuple(moves[0].handle, moves[0].from, moves[0].to),
            std::tuple(first, gap + 2 * MiB, gap));
  EXPECT_EQ(std::tuple(moves[1].handle, moves[1].to), std::tuple(second, gap + 3 * MiB));
}

TEST(Api, CompactionTakesIdlePagesBeforeItCreatesAny) {
  MockDriver mock;
  Allocator allocator(mock, {});
  const Address hole = allocator.allocate({2 * MiB}).value();
  ASSERT_TRUE(allocator.allocate_movable({2 * MiB}).ok());
  const Address idle = allocator.allocate({4 * MiB}).value();
  ASSERT_TRUE(allocator.free(hole).ok());
  ASSERT_TRUE(allocator.trim().ok());
  ASSERT_TRUE(allocator.free(idle).ok());
  const std::uint64_t creates = mock.calls(Call::create);
  EXPECT_EQ(allocator.compact().value().size(), 1U);
  EXPECT_EQ(mock.calls(Call::create), creates);
  EXPECT_EQ(allocator.stats().remapped_bytes, 2 * MiB);
}

TEST(Api, AnErrorNamesTheCallAndTheCode) {
  MockDriver mock;
  Allocator allocator(mock, {});
  mock.inject({Call::map, 1, false, Result::not_permitted});
  const Expected<Address> failed = allocator.allocate({1});
  EXPECT_EQ(failed.status().message(), "cuMemMap gave CUDA_ERROR_NOT_PERMITTED on device 0");
  EXPECT_EQ(failed.status().report(), nullptr);
  EXPECT_THROW((void)failed.value(), std::runtime_error);
  mock.inject({Call::create, 1, false, Result::ecc_uncorrectable});
  EXPECT_EQ(allocator.allocate({1}).status().message(),
            "device 0 is lost: cuMemCreate gave CUDA_ERROR_ECC_UNCORRECTABLE");
}

TEST(Api, ADryRunSpansDevicesAndLeavesNoTrace) {
  MockDriver mock({.devices = 2, .capacity_bytes = 4 * MiB});
  Allocator allocator(mock, {});
  std::vector<PlannedRequest> batch{
      {{3 * MiB}}, {{4 * MiB, Stream::legacy, 1}}, {{0}}, {{1 * MiB}}};
  EXPECT_TRUE(allocator.fits(batch).value());
  batch.push_back({{1, Stream::legacy, 1}});
  EXPECT_FALSE(allocator.fits(batch).value());
  EXPECT_EQ(allocator.stats(0), Stats{});
  EXPECT_EQ(mock.ledger(0).held_bytes + mock.ledger(1).held_bytes, 0U);
}

TEST(Api, AStreamThatIsDestroyedWithFreedBlocksIsWaitedForByWayOfTheDevice) {
  const std::function<Status(Allocator&, Stream)> calls[] = {
      [](Allocator& allocator, Stream) { return allocator.allocate({4 * MiB}).status(); },
      [](Allocator& allocator, Stream) { return allocator.trim(); },
      [](Allocator& allocator, Stream) { return allocator.compact().status(); },
      [](Allocator& allocator, Stream stream) { return allocator.retire_stream(stream); }};
  for (const auto& call : calls) {
    for (const bool is_recorded : {false, true}) {
      MockDriver mock({.capacity_bytes = 4 * MiB});
      Allocator allocator(mock, {});
      Stream stream{};
      ASSERT_TRUE(allocator.open().ok());
      ASSERT_EQ(mock.create_stream(0, StreamKind::non_blocking, stream), Result::success);
      const Address block =
          allocator.allocate({4 * MiB, is_recorded ? Stream::legacy : stream}).value();
      ASSERT_EQ(mock.fill(0, block, 4 * MiB, Tag{1}, stream), Result::success);
      ASSERT_TRUE(allocator.record_stream(block, stream).ok() && allocator.free(block).ok());
      ASSERT_EQ(mock.destroy_stream(0, stream), Result::success);
      EXPECT_TRUE(call(allocator, stream).ok());
      EXPECT_EQ(mock.calls(Call::synchronize_device), 1U);
      EXPECT_TRUE(allocator.validate().ok());
      for (const Note& note : mock.take_notes())
        EXPECT_NE(note.kind, Note::Kind::race) << note.text;
    }
  }
}

TEST(Api, AStreamWhoseValueIsUsedAgainIsANewStream) {
  MockDriver mock;
  Allocator allocator(mock, {});
  Stream stream{};
  ASSERT_TRUE(allocator.open().ok());
  ASSERT_EQ(mock.create_stream(0, StreamKind::non_blocking, stream), Result::success);
  const Address old = allocator.allocate({256, stream}).value();
  ASSERT_TRUE(allocator.retire_stream(stream).ok());
  ASSERT_TRUE(allocator.allocate({256, stream}).ok());
  ASSERT_TRUE(allocator.record_stream(old, stream).ok());
  Snapshot snapshot;
  allocator.take_snapshot(snapshot);
  const std::vector<Block>& blocks = snapshot.pools.at(0).blocks;
  EXPECT_EQ(blocks.at(0).stream, Stream::legacy);
  EXPECT_EQ(blocks.at(0).other_streams, std::vector{stream});
  EXPECT_EQ(blocks.at(1).stream, stream);
}

TEST(OomCallback, GetsTheReportAndMayFreeMemoryElsewhere) {
  MockDriver mock({.capacity_bytes = 4 * MiB});
  mock.occupy(0, 4 * MiB);
  std::vector<Bytes> requests;
  Allocator allocator(mock, {}, {.on_oom = [&](const OomReport& report) {
                        requests.push_back(report.request_bytes);
                        mock.occupy(0, 0);
                      }});
  EXPECT_TRUE(allocator.allocate({3 * MiB}).ok());
  EXPECT_EQ(requests, std::vector{3 * MiB});
}

TEST(OomCallback, IsNotCalledAgainUnlessItHelpedNorFromInsideItself) {
  MockDriver mock({.capacity_bytes = 2 * MiB});
  int calls = 0;
  std::optional<Allocator> allocator;
  allocator.emplace(mock, Config{}, Callbacks{.on_oom = [&](const OomReport& /*report*/) {
                      ++calls;
                      EXPECT_FALSE(allocator->allocate({4 * MiB}).ok());
                      EXPECT_TRUE(allocator->free(allocator->allocate({256}).value()).ok());
                    }});
  const Status status = allocator->allocate({3 * MiB}).status();
  EXPECT_EQ(calls, 1);
  ASSERT_NE(status.report(), nullptr);
  EXPECT_TRUE(status.report()->tried.callback);
  EXPECT_TRUE(mentions(status.message(), ", the OOM callback\n"));
}

TEST(OomCallback, MayThrow) {
  MockDriver mock({.capacity_bytes = 2 * MiB});
  Allocator allocator(mock, {},
                      {.on_oom = [](const OomReport& /*report*/) { throw std::bad_alloc(); }});
  EXPECT_THROW((void)allocator.allocate({3 * MiB}), std::bad_alloc);
  EXPECT_THROW((void)allocator.allocate({3 * MiB}), std::bad_alloc);
  EXPECT_TRUE(allocator.allocate({2 * MiB}).ok());
}

TEST(Retry, FourHoldersTakeTurnsOnTheVirtualClock) {
  using std::chrono::milliseconds;
  MockDriver mock;
  Allocator allocator(mock, settings("system_path:True,limit:1MiB,retry_timeout_ms:180"));
  int served = 0;
  for (int holder = 0; holder < 4; ++holder) {
    mock.clock().after(milliseconds(0), [&] {
      const Address address = allocator.allocate({1 * MiB - 256}).value();
      ++served;
      mock.clock().after(milliseconds(40),
                         [&, address] { EXPECT_TRUE(allocator.free(address).ok()); });
    });
  }
  mock.clock().run();
  EXPECT_EQ(served, 4);
  EXPECT_EQ(mock.clock().now(), milliseconds(160));
}

TEST(Retry, ATrimOrACompactionWakesTheWaiter) {
  for (const bool trim : {true, false}) {
    MockDriver mock({.capacity_bytes = 6 * MiB});
    Allocator allocator(mock, settings("remap:False,native_compact:False,retry_timeout_ms:100"));
    const Address gap = allocator.allocate({2 * MiB}).value();
    ASSERT_TRUE(allocator.allocate_movable({2 * MiB}).ok() && allocator.free(gap).ok());
    mock.clock().after(std::chrono::milliseconds(7), [&] {
      EXPECT_TRUE(trim ? allocator.trim().ok() : allocator.compact().ok());
    });
    EXPECT_TRUE(allocator.allocate({4 * MiB}).ok());
    EXPECT_EQ(mock.clock().now(), std::chrono::milliseconds(7));
  }
}

TEST(Retry, AHopelessRequestTakesNoPagesAndAnImpossibleOneDoesNotWait) {
  MockDriver mock({.capacity_bytes = 64 * MiB});
  Allocator allocator(mock, settings("retry_timeout_ms:100"));
  ASSERT_TRUE(allocator.allocate_movable({2 * MiB}).ok());
  EXPECT_FALSE(allocator.allocate({65 * MiB}).ok());
  EXPECT_EQ(mock.clock().now(), std::chrono::milliseconds(0));
  EXPECT_FALSE(allocator.allocate({63 * MiB}).ok());
  EXPECT_EQ(mock.clock().now(), std::chrono::milliseconds(100));
  EXPECT_EQ(mock.calls(Call::create), 1U);
  EXPECT_EQ(mock.calls(Call::synchronize_device), 0U);
}

TEST(Paddle, FourRequestsAndTwoFreesLeaveFourBlocks) {
  MockDriver mock;
  Allocator allocator(mock, settings("preset:paddle"));
  std::vector<Address> blocks;
  for (const Bytes gigabytes : {1, 2, 1, 2})
    blocks.push_back(allocator.allocate({gigabytes * 1'000'000'000}).value());
  ASSERT_TRUE(allocator.free(blocks[0]).ok() && allocator.free(blocks[3]).ok());
  Snapshot state;
  allocator.take_snapshot(state);
  ASSERT_EQ(state.pools[0].blocks.size(), 4U);
  EXPECT_EQ(state.pools[0].blocks[0].size, 1'000'000'000U);
  EXPECT_EQ(state.pools[0].blocks[3].size, 2'002'049'024U);
}

TEST(Retry, AnUnpinWakesTheWaiter) {
  MockDriver mock({.capacity_bytes = 2 * MiB});
  Allocator allocator(mock, settings("retry_timeout_ms:100"));
  const Address gap = allocator.allocate({512 * KiB}).value();
  const Handle handle = allocator.allocate_movable({512 * KiB}).value();
  ASSERT_TRUE(allocator.pin(handle).ok());
  ASSERT_TRUE(allocator.free(gap).ok());
  mock.clock().after(std::chrono::milliseconds(7),
                     [&] { EXPECT_TRUE(allocator.unpin(handle).ok()); });
  EXPECT_TRUE(allocator.allocate({1536 * KiB}).ok());
  EXPECT_EQ(mock.clock().now(), std::chrono::milliseconds(7));
}

}  // namespace
}  // namespace vmmref
