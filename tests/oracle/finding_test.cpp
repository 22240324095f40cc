// A finding's program stands alone, and has only the faults that it needs.
#include "oracle/search/reducer.h"

#include "oracle/quirks.h"

namespace vmmref {
namespace {

Finding reduced(const Executor& execute, const std::string& body) {
  const Program program = program_of(body);
  const Violation violation = run_program(program, execute, {.patient = false}).violations.at(0);
  return Reducer(execute, violation, {}).finding(program).value();
}

TEST(Findings, EachReproducesWithNothingAdded) {
  const auto refuse_once = [first = true](const Request&) mutable {
    return std::exchange(first, false);
  };
  const auto understate = [] { return FreeSpace{2 * MiB, 2 * MiB}; };
  const std::vector<std::tuple<std::string, Quirks, std::string>> cases{
      {"no-leak", {.freed = &Answer::leak_memory}, "alloc a 1"},
      {"no-leak.growth", {.trimmed = &Answer::leak_addresses}, "driver addresses=16MiB\nalloc a 1"},
      {"honest-oom.retry", {.refuses = refuse_once}, "alloc a 1\nsync"},
      {"oom-report.understated",
       {.free_space = understate},
       "alloc a 1\nprobe 4MiB\nsync\nprobe 99GiB"}};
  for (const auto& [id, quirks, body] : cases) {
    const Executor execute = executor_of(quirks);
    const Finding finding = reduced(execute, body);
    EXPECT_EQ(finding.id, id);
    const RunResult alone = execute(parse_program(to_text(finding.program)), {.close = false});
    ASSERT_TRUE(finds(alone, id)) << to_text(finding.program);
    EXPECT_TRUE(alone.violations[0].added.empty());
  }
}

TEST(Findings, OneInTheFirstClosingCycleRecurs) {
  const auto lose_the_large = [](Answer& a) {
    if (a.request.bytes == MiB) a.status = {Status::Code::driver_error, "no"};
  };
  const Executor execute = executor_of({.freed = lose_the_large});
  const Program program = program_of("alloc a 1");
  const Violation violation = run_program(program, execute).violations.at(0);
  EXPECT_TRUE(Reducer(execute, violation, {}).finding(program).value().recurs);
}

/// Leaks its handles once the driver has failed a call of this kind.
template <Call kCall>
struct LeaksOnceRefused : ForwardingDriver {
  using ForwardingDriver::ForwardingDriver;
  Result seen(Call call, Result result) {
    leaks |= call == kCall && result != Result::success;
    return result;
  }
  Result create(int device, Bytes bytes, Memory& memory) override {
    return seen(Call::create, next_.create(device, bytes, memory));
  }
  Result reserve(int device, Bytes bytes, Bytes alignment, Address hint, Address& base) override {
    return seen(Call::reserve, next_.reserve(device, bytes, alignment, hint, base));
  }
  Result map(int device, Address at, Bytes bytes, Bytes offset, Memory memory) override {
    return seen(Call::map, next_.map(device, at, bytes, offset, memory));
  }
  Result release(int device, Memory memory) override {
    return leaks ? Result::success : next_.release(device, memory);
  }
  bool leaks = false;
};

template <Call kCall>
Finding leak_after_failed() {
  return reduced(in_process(factory_of<Over<LeaksOnceRefused<kCall>, Opaque>>()),
                 fmt::format("fail {} 1\nalloc a 1\nalloc b 1", name_of(kCall)));
}

TEST(Findings, AFaultThatStoodInForARealShortageIsDropped) {
  const Finding memory = leak_after_failed<Call::create>();
  EXPECT_EQ(memory.id, "stats.reserved") << to_text(memory.program);
  EXPECT_EQ(memory.former_id, "stats.reserved+cuMemCreate");
  const Finding addresses = leak_after_failed<Call::reserve>();
  EXPECT_EQ(addresses.id, "stats.reserved") << to_text(addresses.program);
  EXPECT_EQ(addresses.former_id, "stats.reserved+cuMemAddressReserve");
  EXPECT_FALSE(memory.needs_fault() || addresses.needs_fault());
}

TEST(Findings, AFaultThatNoShortageCanReplaceIsKept) {
  EXPECT_EQ(leak_after_failed<Call::map>().id, "stats.reserved+cuMemMap");
}

}  // namespace
}  // namespace vmmref
