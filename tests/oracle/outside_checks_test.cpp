// Faults of the kind that allocators have shipped, in a subject that shows nothing of its insides.
#include <gtest/gtest.h>

#include "oracle/wrong_allocators.h"

namespace vmmref {
namespace {

template <class Kind>
void expect_violation(Invariant invariant, const Program& program) {
  const RunResult result = run_on<Kind>(program);
  EXPECT_TRUE(result.violates(invariant))
      << (result.violations.empty() ? "no violation" : result.violations[0].message);
  EXPECT_TRUE(run_on<Opaque>(program).violations.empty());
}

struct WrapsAround : Opaque {
  using Opaque::Opaque;
  Status allocate(const Request& request, bool movable, Grant& grant) override {
    return Opaque::allocate({request.bytes + 255, request.stream}, movable, grant);
  }
};

TEST(OutsideChecks, Disjoint) {
  expect_violation<WrapsAround>(Invariant::disjoint, regression_program("rounding-does-not-wrap"));
}

struct SkipsSetAccess : ForwardingDriver {
  using ForwardingDriver::ForwardingDriver;
  Result set_access(int /*device*/, Address /*address*/, Bytes /*bytes*/) override {
    return Result::success;
  }
};

struct UnmapsTooMuch : ForwardingDriver {
  using ForwardingDriver::ForwardingDriver;
  Result unmap(int device, Address address, Bytes bytes) override {
    return next_.unmap(device, address, bytes + 2 * MiB);
  }
};

TEST(OutsideChecks, Accessible) {
  expect_violation<Over<SkipsSetAccess, Opaque>>(Invariant::accessible, program_of("alloc a 1"));
  expect_violation<Over<UnmapsTooMuch, Opaque>>(
      Invariant::accessible, program_of("alloc a 2MiB\nalloc b 2MiB\nfree a\ntrim"));
}

struct MovesOneByteTooFew : ForwardingDriver {
  using ForwardingDriver::ForwardingDriver;
  Result move(int device, std::span<const Copy> batch) override {
    const Copy copy{batch[0].from, batch[0].to, batch[0].bytes - 1};
    return next_.move(device, {&copy, 1});
  }
};

/// As ppl.cv did: the legacy stream does not wait for a non-blocking one.
struct CopiesOnTheLegacyStream : ForwardingDriver {
  using ForwardingDriver::ForwardingDriver;
  Result synchronize_device(int device) override {
    return next_.synchronize_stream(device, Stream::legacy);
  }
  Result move(int device, std::span<const Copy> batch) override {
    const Result result = dynamic_cast<Testbed&>(next_).copy(device, batch[0], Stream::legacy);
    return result == Result::success ? synchronize_device(device) : result;
  }
};

Program slide(const std::string& options) {
  return program_of("alloc a 2MiB\nalloc b " + options + " movable\nfree a\ncompact");
}

TEST(OutsideChecks, Contents) {
  expect_violation<Over<MovesOneByteTooFew, Opaque>>(Invariant::contents, slide("1MiB"));
  expect_violation<Over<CopiesOnTheLegacyStream, Opaque>>(Invariant::contents, slide("3MiB"));
}

struct NeverWaits : ForwardingDriver {
  using ForwardingDriver::ForwardingDriver;
  Result synchronize_stream(int /*device*/, Stream /*stream*/) override { return Result::success; }
};

struct IgnoresRecordStream : Opaque {
  using Opaque::Opaque;
  Status record_stream(Address /*address*/, Stream /*stream*/, int /*device*/) override {
    return {};
  }
};

TEST(OutsideChecks, Ordered) {
  expect_violation<Over<NeverWaits, Opaque>>(
      Invariant::ordered, regression_program("block-passes-through-three-streams"));
  expect_violation<Over<NeverWaits, Opaque>>(Invariant::ordered,
                                             regression_program("trim-waits-on-the-right-device"));
  expect_violation<IgnoresRecordStream>(Invariant::ordered,
                                        regression_program("record-stream-inside-a-block"));
}

TEST(OutsideChecks, ACopyOnTheLegacyStreamIsReportedEvenIfTheWriteHadFinished) {
  using Wrong = Over<CopiesOnTheLegacyStream, Opaque>;
  expect_violation<Wrong>(Invariant::ordered, slide("1MiB stream=1"));
  expect_violation<Wrong>(
      Invariant::ordered,
      program_of("alloc a 2MiB\nalloc b 1MiB movable stream=1\nfinish stream=1\nfree a\ncompact"));
  EXPECT_TRUE(run_on<Wrong>(slide("1MiB")).passed());
}

struct UnmapsTwice : ForwardingDriver {
  using ForwardingDriver::ForwardingDriver;
  Result unmap(int device, Address address, Bytes bytes) override {
    (void)next_.unmap(device, address, bytes);
    return next_.unmap(device, address, bytes);
  }
};

TEST(OutsideChecks, LegalCallsSeesWhatTheDriverForgives) {
  expect_violation<Over<UnmapsTwice, Opaque>>(Invariant::legal_calls,
                                              program_of("alloc a 1\nfree a\ntrim"));
}

struct RemembersAnError : ForwardingDriver {
  using ForwardingDriver::ForwardingDriver;
  Result unmap(int device, Address address, Bytes bytes) override {
    if (last == Result::success) last = next_.unmap(device, address, bytes);
    return last;
  }
  Result last = Result::success;
};

TEST(OutsideChecks, FailureAtomic) {
  expect_violation<Over<RemembersAnError, Opaque>>(Invariant::failure_atomic,
                                                   regression_program("unmap-fails-once"));
}

struct NeverRemaps : Opaque {
  NeverRemaps(Driver& driver, const std::string& config, const Callbacks& callbacks)
      : Opaque(driver, config + ",remap:False", callbacks) {}
};

TEST(OutsideChecks, HonestOom) {
  expect_violation<NeverRemaps>(Invariant::honest_oom,
                                regression_program("small-pool-takes-idle-pages"));
}

template <class Base>
struct Uncounted : Base {
  using Base::Base;
  std::optional<Stats> stats(int /*device*/) override { return {}; }
};

TEST(OutsideChecks, NoLeak) {
  expect_violation<Over<LeaksAfterSetAccess, Uncounted<Opaque>>>(
      Invariant::no_leak, regression_program("set-access-fails"));
}

struct RetriesForEver : ForwardingDriver {
  using ForwardingDriver::ForwardingDriver;
  Result create(int device, Bytes bytes, Memory& memory) override {
    while (next_.create(device, bytes, memory) != Result::success) {
    }
    return Result::success;
  }
};

struct MovesGapByGap : ForwardingDriver {
  using ForwardingDriver::ForwardingDriver;
  Result move(int device, std::span<const Copy> batch) override {
    const Bytes gap = batch[0].from - batch[0].to;
    for (Bytes done = 0; done < batch[0].bytes; done += gap) {
      const Copy piece{batch[0].from + done, batch[0].to + done, gap};
      (void)next_.move(device, {&piece, 1});
    }
    return Result::success;
  }
};

TEST(OutsideChecks, Terminates) {
  expect_violation<Over<RetriesForEver, Opaque>>(
      Invariant::terminates, program_of("capacity 2MiB\nfail cuMemCreate 1+\nalloc a 1"));
  expect_violation<Over<MovesGapByGap, Opaque>>(
      Invariant::terminates, regression_program("slide-a-large-block-by-a-small-gap"));
}

}  // namespace
}  // namespace vmmref
