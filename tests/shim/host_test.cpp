// The stand-ins over a Host's mock. What one GPU can answer is in answers.txt instead.
#include "shim/host.h"

#include <gtest/gtest.h>

#include <cstring>
#include <thread>

#include "cuda_names.h"
#include "driver/mirror/mirror_driver.h"
#include "shim/cudart/device_properties.h"

namespace vmmref::shim {
namespace {

constexpr Result kOk = Result::success;
constexpr Tag kTag{7};
constexpr Bytes kPage = MockDriver::kGranularityBytes;

/// Stands for a host's callback that does not return.
struct Stopped {
  std::string why;
};

template <class Body>
std::string why_stopped(const Body& body) {
  try {
    static_cast<void>(body());
  } catch (const Stopped& stopped) {
    return stopped.why;
  }
  return "it went on";
}

class StandIns : public testing::Test {
 protected:
  void SetUp() override { attach(); }
  void TearDown() override {
    for (const Note& note : mock.take_notes()) ADD_FAILURE() << note.text;
    vmmref_shim_attach(nullptr);
  }

  void attach() {
    const Host host{&mock, [](const char* what) { throw Stopped{what}; },
                    [](const char* /*what*/) { throw Stopped{"too many calls"}; }};
    vmmref_shim_attach(&host);
    vmmref_shim_enter(0);
  }

  Stream new_stream(int device = 0) {
    Stream stream{};
    EXPECT_EQ(mock.create_stream(device, StreamKind::non_blocking, stream), kOk);
    return stream;
  }

  /// A block on the current device, with unfinished work that fills it.
  Address busy_block(Stream stream) {
    int device = -1;
    Address address = 0;
    EXPECT_EQ(cudaGetDevice(&device), kOk);
    EXPECT_EQ(cudaMalloc(&address, kPage), kOk);
    EXPECT_EQ(mock.fill(device, address, kPage, kTag, stream), kOk);
    return address;
  }

  bool noted_one(Note::Kind kind) {
    const std::vector<Note> notes = mock.take_notes();
    return notes.size() == 1 && notes[0].kind == kind;
  }

  MockDriver mock{{.devices = 2, .capacity_bytes = 64 * MiB}};
};

TEST_F(StandIns, SynchronisingTheDeviceWaitsOnlyForTheCurrentOne) {
  vmmref_shim_enter(1);
  const Stream stream = new_stream(1);
  busy_block(stream);
  EXPECT_EQ(mock.ledger(1).held_bytes, kPage);
  vmmref_shim_enter(0);
  ASSERT_EQ(cudaDeviceSynchronize(), kOk);
  ASSERT_EQ(cudaStreamSynchronize(Stream::legacy), kOk);
  EXPECT_FALSE(mock.is_synchronized(1, stream));
  ASSERT_EQ(cudaStreamSynchronize(stream), kOk);
  EXPECT_TRUE(mock.is_synchronized(1, stream));
}

TEST_F(StandIns, TheRuntimeFollowsTheDriversStackOfContextsOnEachThread) {
  Context second{};
  int device = -1;
  ASSERT_EQ(cuDevicePrimaryCtxRetain(&second, 1), kOk);
  ASSERT_EQ(cuCtxPushCurrent_v2(second), kOk);
  std::thread([&] { EXPECT_EQ(cudaGetDevice(&device), kOk); }).join();
  EXPECT_EQ(device, 0);
  ASSERT_EQ(cudaGetDevice(&device), kOk);
  EXPECT_EQ(device, 1);
  ASSERT_EQ(cuCtxPopCurrent_v2(nullptr), kOk);
  ASSERT_EQ(cudaDeviceEnablePeerAccess(1, 0), kOk);
  EXPECT_EQ(cudaDeviceEnablePeerAccess(1, 0), kPeerAlreadyEnabled);
  ASSERT_EQ(cudaGetDevice(&device), kOk);
  EXPECT_EQ(device, 0);
}

TEST_F(StandIns, AnEventIsOfTheDeviceThatWasCurrent) {
  Event event{};
  ASSERT_EQ(cuEventCreate(&event, 0), kOk);
  EXPECT_EQ(cuEventRecord(event, new_stream(1)), Result::invalid_handle);
  EXPECT_TRUE(noted_one(Note::Kind::misuse));
}

TEST_F(StandIns, OnlyThePerThreadVariantsTakeNullForThePerThreadStream) {
  busy_block(Stream::legacy);
  ASSERT_EQ(cudaStreamSynchronize_ptsz(Stream::legacy), kOk);
  void* found = nullptr;
  ASSERT_EQ(cuGetProcAddress_v2("cuStreamSynchronize", &found, 12000, kLookupPerThread, nullptr),
            kOk);
  ASSERT_EQ(reinterpret_cast<Result (*)(Stream)>(found)(Stream::legacy), kOk);
  EXPECT_FALSE(mock.is_synchronized(0, Stream::legacy));
  ASSERT_EQ(cudaStreamSynchronize_ptsz(kExplicitLegacy), kOk);
  EXPECT_TRUE(mock.is_synchronized(0, Stream::legacy));
}

TEST_F(StandIns, PollingFinishesWorkOnlyInALoopWithinOneCall) {
  const Stream stream = new_stream();
  busy_block(stream);
  Event event{};
  ASSERT_EQ(cuEventCreate(&event, 0), kOk);
  ASSERT_EQ(cuEventRecord(event, stream), kOk);
  for (int call = 0; call < 100; ++call) {
    vmmref_shim_enter(0);
    ASSERT_EQ(cuEventQuery(event), Result::not_ready);
    ASSERT_EQ(cuStreamQuery(stream), Result::not_ready);
  }
  mock.limit_calls(100);
  while (cuEventQuery(event) == Result::not_ready) continue;
  EXPECT_TRUE(mock.is_synchronized(0, stream));
  busy_block(stream);
  while (cuStreamQuery(stream) == Result::not_ready) continue;
  EXPECT_TRUE(mock.is_synchronized(0, stream));
}

TEST_F(StandIns, AnAsynchronousFreeRacesOnlyWithWorkOnOtherStreams) {
  const Stream own = new_stream();
  for (const Stream user : {own, new_stream()}) {
    Address address = 0;
    ASSERT_EQ(cudaMallocAsync(&address, KiB, own), kOk);
    ASSERT_EQ(cudaStreamSynchronize(own), kOk);
    ASSERT_EQ(mock.fill(0, address, KiB, kTag, user), kOk);
    ASSERT_EQ(cudaFreeAsync(address, own), kOk);
    EXPECT_EQ(noted_one(Note::Kind::race), user != own);
  }
  EXPECT_EQ(mock.calls(Call::allocate), 2);
  EXPECT_EQ(mock.calls(Call::free), 2);
  EXPECT_EQ(mock.ledger(0).charged_bytes, 0);
}

TEST_F(StandIns, AnAsynchronousBlockIsNotReadyForOtherStreamsAndItsPlainFreeDoesNotWait) {
  Address address = 0;
  ASSERT_EQ(cudaMallocAsync(&address, KiB, new_stream()), kOk);
  EXPECT_EQ(mock.ledger(0).charged_bytes, kPage);
  ASSERT_EQ(mock.fill(0, address, KiB, kTag, new_stream()), kOk);
  EXPECT_TRUE(noted_one(Note::Kind::race));
  ASSERT_EQ(cudaFree(address), kOk);
  EXPECT_TRUE(noted_one(Note::Kind::race));
}

TEST_F(StandIns, ACopyBetweenDevicesKeepsContentsAndAMemsetDestroysThem) {
  const Address from = busy_block(Stream::legacy);
  Address to = 0;
  ASSERT_EQ(cudaSetDevice(1), kOk);
  ASSERT_EQ(cudaMalloc(&to, kPage), kOk);
  ASSERT_EQ(cudaSetDevice(0), kOk);
  ASSERT_EQ(cudaMemcpy(to, from, kPage, CopyKind::inferred), kOk);
  EXPECT_EQ(mock.wrong_bytes(to, kPage, kTag), 0);
  mock.take_disturbed();
  ASSERT_EQ(cudaMemsetAsync(from + 8, 0, 100, Stream::legacy), kOk);
  EXPECT_EQ(mock.wrong_bytes(from, kPage, kTag), 100);
  EXPECT_EQ(mock.take_disturbed().size(), 1);
}

TEST_F(StandIns, BytesComeBackButTheApplicationsMayNotMoveWithinTheHost) {
  const Address block = busy_block(Stream::legacy);
  const std::uint64_t header = 0x1122334455667788;
  std::array<std::uint64_t, 2> back{};
  const auto to_back = reinterpret_cast<Address>(back.data());
  ASSERT_EQ(cudaMemcpy(block, reinterpret_cast<Address>(&header), 8, CopyKind::inferred), kOk);
  ASSERT_EQ(cudaMemcpy(to_back, block, 8, CopyKind::inferred), kOk);
  EXPECT_EQ(back[0], header);
  ASSERT_EQ(cudaMemcpy(to_back, block + 8, 8, CopyKind::inferred), kOk);
  ASSERT_EQ(cudaMemcpy(block + 8, to_back, 8, CopyKind::inferred), kOk);
  back[1] = back[0];
  EXPECT_EQ(why_stopped([&] { return cudaMemcpy(block + 8, to_back + 8, 8, CopyKind::inferred); }),
            "a block's contents that have been moved within the host");
}

TEST_F(StandIns, ACopyFromAFreedBlockIsMisuseAndNoCrash) {
  const Address block = busy_block(Stream::legacy);
  char byte = 0;
  ASSERT_EQ(cudaFree(block), kOk);
  EXPECT_EQ(cudaMemcpy(reinterpret_cast<Address>(&byte), block, 1, CopyKind::inferred),
            Result::invalid_value);
  EXPECT_TRUE(noted_one(Note::Kind::misuse));
}

TEST_F(StandIns, OnlyReadWriteAccessLetsAKernelWrite) {
  const AllocationProperties properties{kAllocationPinned, 0, {kLocationDevice, 1}, nullptr, {}};
  Address base = 0;
  Memory memory{};
  ASSERT_EQ(cuMemAddressReserve(&base, kPage, 0, 0, 0), kOk);
  ASSERT_EQ(cuMemCreate(&memory, kPage, &properties, 0), kOk);
  ASSERT_EQ(cuMemMap(base, kPage, 0, memory, 0), kOk);
  EXPECT_EQ(mock.ledger(1).held_bytes, kPage);
  for (const int protection : {3, 1, 3, 0}) {
    const AccessDescriptor descriptor{{kLocationDevice, 1}, protection};
    ASSERT_EQ(cuMemSetAccess(base, kPage, &descriptor, 1), kOk);
    EXPECT_EQ(mock.is_accessible(1, base, kPage), protection == 3);
    EXPECT_FALSE(mock.is_accessible(0, base, kPage));
  }
}

TEST_F(StandIns, AProbeForFabricHandlesUsesUpNoFault) {
  AllocationProperties properties{
      kAllocationPinned, kHandleFabric, {kLocationDevice, 0}, nullptr, {}};
  Memory memory{};
  mock.inject({.call = Call::any});
  EXPECT_EQ(cuMemCreate(&memory, kPage, &properties, 0), Result::not_permitted);
  EXPECT_EQ(cudaFree(0), kOk);
  EXPECT_EQ(mock.calls(), 0);
  properties.handle_types = 0;
  EXPECT_EQ(cuMemCreate(&memory, kPage, &properties, 0), Result::out_of_memory);
}

TEST_F(StandIns, WhatIsNotModelledGoesToTheHostByName) {
  const AllocationProperties on_host{kAllocationPinned, 0, {3, 0}, nullptr, {}};
  Memory memory{};
  void* found = nullptr;
  ASSERT_EQ(cuGetProcAddress_v2("cuMemMapArrayAsync", &found, 12000, 0, nullptr), kOk);
  EXPECT_EQ(why_stopped(reinterpret_cast<Result (*)()>(found)), "cuMemMapArrayAsync");
  EXPECT_EQ(why_stopped([] { return cudaGraphExecUpdate(nullptr, nullptr, nullptr); }),
            "cudaGraphExecUpdate");
  EXPECT_EQ(why_stopped([&] { return cuMemCreate(&memory, kPage, &on_host, 0); }),
            "cuMemCreate with a host location");
  EXPECT_EQ(
      why_stopped([] { return cudaLaunchKernel(nullptr, {}, {}, nullptr, 0, Stream::legacy); }),
      "cudaLaunchKernel: kernels do not run");
  EXPECT_EQ(why_stopped(cudaDeviceReset), "destroying or resetting the host's context");
}

TEST_F(StandIns, AnEndlessRetryGoesToTheHost) {
  mock.limit_calls(0);
  EXPECT_EQ(why_stopped(cudaDeviceSynchronize), "too many calls");
}

TEST_F(StandIns, AttachingForgetsHarmlessCallsAndReportsWhatWasKept) {
  vmmref_shim_attach(nullptr);
  int count = 0;
  ASSERT_EQ(cuDeviceGetCount(&count), kOk);
  ASSERT_EQ(cudaSetDevice(99), Result::invalid_device);
  attach();
  EXPECT_EQ(cudaGetLastError(), kOk);
  ASSERT_EQ(cuDeviceGetCount(&count), kOk);
  EXPECT_EQ(count, 2);

  vmmref_shim_attach(nullptr);
  Address address = 0;
  ASSERT_EQ(cudaMalloc(&address, 1), kOk);
  EXPECT_NE(why_stopped([&] { attach(); }).find("while it is loaded"), std::string::npos);
}

TEST_F(StandIns, PropertiesGiveTheCapacityAndStayInsideTheirStruct) {
  std::vector<char> properties(kPropertiesBytes13 + 1, 'x');
  ASSERT_EQ(cudaGetDeviceProperties(properties.data(), 1), kOk);
  Bytes total_bytes = 0;
  std::memcpy(&total_bytes, &properties[kTotalMemoryOffset], sizeof total_bytes);
  EXPECT_EQ(total_bytes, 64 * MiB);
  EXPECT_EQ(properties.back(), 'x');
}

TEST(MockAddresses, StayBelowTwoToThe47AndGoRoundLiveBlocks) {
  for (const bool descending : {false, true}) {
    MockDriver mock({.descending_addresses = descending});
    Address kept = 0;
    Address address = 0;
    ASSERT_EQ(mock.reserve(0, 120 * TiB, 0, 0, address), kOk);
    EXPECT_EQ((address + 120 * TiB) >> 47, 0);
    ASSERT_EQ(mock.allocate(0, 5 * MiB, kept), kOk);
    for (int i = 0; i < 300; ++i) {
      ASSERT_EQ(mock.allocate(0, 64 * GiB, address), kOk);
      ASSERT_EQ(address >> 47, 0);
      ASSERT_TRUE(address >= kept + 5 * MiB || address + 64 * GiB <= kept);
      ASSERT_EQ(mock.free(0, address), kOk);
    }
  }
}

TEST_F(StandIns, ASubjectMayCreateOneContextOnEachDevice) {
  Context context{};
  Address address = 0;
  EXPECT_EQ(cuCtxCreate_v2(&context, 0, 0), kOk);
  EXPECT_EQ(cuMemAlloc_v2(&address, kPage), kOk);
  EXPECT_EQ(why_stopped([&] { return cuCtxCreate_v2(&context, 0, 0); }),
            "a second cuCtxCreate on one device");
}

TEST_F(StandIns, AMirrorPassesOnEachCallThatIsNotMadeToFail) {
  MockDriver gpu;
  MirrorDriver mirror(gpu, mock);
  const Host host{&mock, [](const char* what) { throw Stopped{what}; }, nullptr, nullptr, &mirror};
  vmmref_shim_attach(&host);
  vmmref_shim_enter(0);
  mock.inject({Call::allocate, 2});
  Address first = 0;
  Address second = 0;
  EXPECT_EQ(cudaMalloc(&first, kPage), kOk);
  EXPECT_EQ(cudaMalloc(&second, kPage), Result::out_of_memory);
  EXPECT_EQ(gpu.calls(Call::allocate), 1);
  EXPECT_EQ(gpu.ledger(0).held_bytes, kPage);
  EXPECT_EQ(why_stopped([&] { return cuMemFreeAsync(first, Stream::legacy); }),
            "cuMemFreeAsync in a replay on a GPU");
  EXPECT_EQ(cudaFree(first), kOk);
  EXPECT_EQ(gpu.ledger(0).held_bytes, 0);
}

}  // namespace
}  // namespace vmmref::shim
