// What a subject may keep because a call failed: that resource, and no other.
#include "oracle/judge/runner.h"
#include "oracle/quirks.h"

namespace vmmref {
namespace {

/// As "cuMemRelease 2; ", in MiB.
std::string listed(const std::vector<Excuse>& excuses) {
  std::string text;
  for (const auto& [call, bytes] : excuses)
    text += fmt::format("{} {}; ", name_of(call), bytes / MiB);
  return text;
}

/// Forgets the handle that it could not release, and `kMore` others after it.
template <int kMore>
struct ForgetsHandles : ForwardingDriver {
  using ForwardingDriver::ForwardingDriver;
  Result release(int device, Memory memory) override {
    if (left > 0) {
      --left;
    } else if (next_.release(device, memory) != Result::success) {
      left = kMore;
    }
    return Result::success;
  }
  int left = 0;
};

template <int kMore>
RunResult run_forgetting(const std::string& body) {
  return run_program(program_of(body),
                     in_process(factory_of<Over<ForgetsHandles<kMore>, Opaque>>()),
                     {.patient = false});
}

TEST(Excuses, AFailedReleaseExcusesThatHandleAlone) {
  const std::string body = "probe 6MiB\nfail cuMemRelease 1\ntrim";
  const RunResult one = run_forgetting<0>(body);
  EXPECT_TRUE(is_silent(one));
  EXPECT_EQ(listed(one.excuses), "cuMemRelease 2; ");
  EXPECT_FALSE(one.leaks_checked);

  EXPECT_TRUE(finds(run_forgetting<0>("limits strict\n" + body), "no-leak"));

  const RunResult two = run_forgetting<1>(body);
  EXPECT_TRUE(finds(two, "no-leak", "still holds 2097152 bytes"));
  EXPECT_TRUE(finds(two, "stats.reserved"));
}

TEST(Excuses, AFailedRollbackHasNone) {
  const RunResult result = run_forgetting<0>("fail cuMemMap 1+\nfail cuMemRelease 1\nalloc a 1");
  EXPECT_TRUE(finds(result, "no-leak", "still holds 2097152 bytes"));
  EXPECT_EQ(listed(result.excuses), "");
}

TEST(Excuses, OneEndsOnceTheMemoryIsBack) {
  const RunResult result = run_with({}, "probe 1\nfail cuMemRelease 1\ntrim");
  EXPECT_EQ(listed(result.excuses), "cuMemRelease 2; ");
  EXPECT_TRUE(result.leaks_checked);
}

TEST(Excuses, ALostDeviceIsListedOnce) {
  const RunResult result = run_with({}, "alloc a 1\nfail cuMemMap 1 code=700\nprobe 4MiB\nprobe 1");
  EXPECT_TRUE(is_silent(result));
  EXPECT_EQ(listed(result.excuses), "any 0; ");
  EXPECT_FALSE(result.leaks_checked);
}

struct IgnoresFailedUnmap : ForwardingDriver {
  using ForwardingDriver::ForwardingDriver;
  Result unmap(int device, Address address, Bytes bytes) override {
    (void)next_.unmap(device, address, bytes);
    return Result::success;
  }
  Result free_addresses(int device, Address base, Bytes bytes) override {
    (void)next_.free_addresses(device, base, bytes);
    return Result::success;
  }
};

TEST(Excuses, ARefusedAddressFreeAfterAFailedUnmapCountsOnlyIfTheSubjectIsStrict) {
  using Careless = Over<IgnoresFailedUnmap, Opaque>;
  const std::string body = "alloc a 1\nfree a\nfail cuMemUnmap 1\ntrim";
  EXPECT_TRUE(run_on<Careless>(program_of(body)).passed());
  EXPECT_TRUE(
      run_on<Careless>(program_of("limits strict\n" + body)).violates(Invariant::legal_calls));
  // Mapping over what is still there harms a request, and has no excuse.
  EXPECT_TRUE(run_on<Careless>(program_of("alloc b 2MiB\n" + body + "\nalloc c 1"))
                  .violates(Invariant::legal_calls));
}

struct FreesAddressesTwice : ForgetsHandles<0> {
  using ForgetsHandles::ForgetsHandles;
  Result free_addresses(int device, Address base, Bytes bytes) override {
    const Result result = next_.free_addresses(device, base, bytes);
    (void)next_.free_addresses(device, base, bytes);
    return result;
  }
};

TEST(Excuses, NoneCoversAddressesThatAreFreedTwice) {
  using Careless = Over<FreesAddressesTwice, Opaque>;
  EXPECT_TRUE(run_on<Careless>(program_of("alloc a 1\nfree a\nfail cuMemRelease 1\ntrim"))
                  .violates(Invariant::legal_calls));
}

/// Tells the excuses of steps that are made up, about blocks that are real.
class MadeUpSteps {
 public:
  explicit MadeUpSteps(const std::string& body) : program_(program_of(body + "\nfail any 99")) {
    while (runner_.step()) {
    }
  }

  Owned& block(const std::string& name) {
    auto& blocks = runner_.app().blocks;
    const auto is_it = [&](const auto& entry) { return entry.second.name == name; };
    return std::find_if(blocks.begin(), blocks.end(), is_it)->second;
  }
  CallRecord done(Call call, const std::string& name) {
    const Owned& about = block(name);
    return {.call = call,
            .device = about.request.device,
            .address = about.address,
            .bytes = call == Call::free ? 0 : about.request.bytes,
            .memory = runner_.app().mock.locate(about.address)->mapping.memory};
  }
  CallRecord failed(Call call, const std::string& name) {
    CallRecord record = done(call, name);
    record.result = Result::out_of_memory;
    record.injected = true;
    return record;
  }
  void tell(Step::Kind kind, const std::string& name) {
    if (kind == Step::Kind::free) excuses_.freeing(block(name));
    EXPECT_EQ(granted({kind, block(name).request, &block(name)}), "");
  }
  std::string granted_for(const std::vector<CallRecord>& calls) {
    return granted({.calls = calls});
  }
  Bytes excused_mib(int device) const { return excuses_.memory_bytes(device) / MiB; }

 private:
  std::string granted(const Step& step) {
    std::vector<Excuse> list;
    excuses_.grant(step, list);
    return listed(list);
  }

  Program program_;
  Runner runner_{program_, factory_of<Opaque>()};
  Excuses excuses_{program_, runner_.app()};
};

const std::string kThreeBlocks = "alloc a 2MiB\nalloc b 4MiB\nalloc c 2MiB";
const std::string kThreeAllocations = "config system_path:True\n" + kThreeBlocks;

TEST(Excuses, EachCallThatGivesBackExcusesWhatItWasAbout) {
  const auto granted = [](const std::string& body, Call call) {
    MadeUpSteps steps(body);
    return steps.granted_for({steps.failed(call, "b")});
  };
  EXPECT_EQ(granted(kThreeBlocks, Call::release), "cuMemRelease 2; ");
  EXPECT_EQ(granted(kThreeBlocks, Call::unmap), "cuMemUnmap 4; ");
  EXPECT_EQ(granted(kThreeAllocations, Call::free), "cuMemFree 4; ");
  EXPECT_EQ(granted(kThreeBlocks, Call::free_addresses), "cuMemAddressFree 0; ");
  EXPECT_EQ(granted(kThreeBlocks, Call::destroy_event), "cuEventDestroy 0; ");
  for (const Call call : {Call::create, Call::map, Call::copy, Call::synchronize_device})
    EXPECT_EQ(granted(kThreeBlocks, call), "") << name_of(call);
  EXPECT_EQ(granted("limits strict\n" + kThreeBlocks, Call::release), "");
}

TEST(Excuses, MemoryIsExcusedOnceAndOnItsOwnDevice) {
  for (const auto& [config, call] :
       {std::pair("", Call::unmap), std::pair("config system_path:True\n", Call::free)}) {
    MadeUpSteps steps(std::string(config) + "alloc a 2MiB\nalloc b 4MiB device=1");
    EXPECT_NE(steps.granted_for({steps.failed(call, "b")}), "");
    EXPECT_EQ(steps.granted_for({steps.failed(call, "b")}), "");
    EXPECT_EQ(steps.excused_mib(0), 0U);
    EXPECT_EQ(steps.excused_mib(1), 4U);
  }
}

TEST(Excuses, ARollbackGivesBackWhatItsOwnStepAcquiredBeforeAFailure) {
  for (const auto& [acquire, give_back] :
       {std::pair(Call::create, Call::release), std::pair(Call::map, Call::unmap),
        std::pair(Call::allocate, Call::free)}) {
    SCOPED_TRACE(name_of(give_back));
    MadeUpSteps steps(give_back == Call::free ? kThreeAllocations : kThreeBlocks);
    const CallRecord setback = steps.failed(Call::set_access, "a");
    const auto is_excused = [&](const std::string& name, std::vector<CallRecord> calls, Call last) {
      calls.push_back(steps.failed(last, name));
      return !steps.granted_for(calls).empty();
    };
    EXPECT_FALSE(is_excused("a", {steps.done(acquire, "a"), setback}, give_back));
    // Something else was acquired; or it was not; or nothing failed after that.
    EXPECT_TRUE(is_excused("a", {steps.done(acquire, "b"), steps.done(Call::copy, "a"), setback},
                           give_back));
    EXPECT_TRUE(is_excused("b", {steps.failed(acquire, "b"), setback}, give_back));
    EXPECT_TRUE(is_excused("c", {setback, steps.done(acquire, "c")}, give_back));
  }
}

TEST(Excuses, AFailedWaitExcusesTheFreedBlocksThatAreStillInUse) {
  for (const Call wait :
       {Call::record_event, Call::query_event, Call::wait_event, Call::synchronize_event,
        Call::synchronize_stream, Call::synchronize_device}) {
    MadeUpSteps steps(
        "alloc busy 2MiB stream=1\nalloc lent 4MiB stream=2\nuse lent stream=1\n"
        "alloc idle 8MiB stream=2\nalloc live 16MiB stream=1\nalloc elsewhere 32MiB device=1\n"
        "sync stream=2");
    for (const char* name : {"busy", "lent", "idle", "elsewhere"})
      steps.tell(Step::Kind::free, name);
    EXPECT_EQ(steps.granted_for({steps.failed(Call::destroy_event, "live")}), "cuEventDestroy 0; ");
    EXPECT_EQ(steps.granted_for({steps.failed(wait, "live")}), listed({{wait, 6 * MiB}}));
    EXPECT_EQ(steps.excused_mib(1), 0U);
  }
}

TEST(Excuses, AFailedWaitDoesNotExcuseABlockThatWasGivenOutAgain) {
  MadeUpSteps steps(kThreeBlocks);
  for (const char* name : {"a", "b", "c"}) steps.tell(Step::Kind::free, name);
  steps.tell(Step::Kind::allocate, "b");
  EXPECT_EQ(steps.granted_for({steps.failed(Call::query_event, "b")}), "cuEventQuery 4; ");
}

}  // namespace
}  // namespace vmmref
