// A wrong subject in a line or two, and what a run has found in it.
#pragma once

#include <gtest/gtest.h>

#include "oracle/wrong_allocators.h"

namespace vmmref {

/// What the subject lets the oracle see: current bytes, all of its statistics, or its blocks too.
enum class Shows { bytes, counts, insides };

/// A call that the reference has just answered.
struct Answer {
  Driver& driver;
  Request request;
  Status status;
  Grant grant{};

  void leak_event() const {
    Event event{};
    (void)driver.create_event(request.device, event);
  }
  void leak_addresses() const {
    Address base = 0;
    (void)driver.reserve(request.device, 2 * MiB, 0, 0, base);
  }
  void leak_memory() const {
    Memory memory{};
    (void)driver.create(request.device, 2 * MiB, memory);
  }
};

/// Each instance of the subject has its own copy, so a mutable lambda starts afresh in each run.
struct Quirks {
  Shows shows = Shows::bytes;
  Abilities abilities{.trim = true, .record_stream = true};
  /// A request for which this holds is out of memory, without a driver call.
  std::function<bool(const Request&)> refuses{};
  std::function<void(Answer&)> allocated{}, freed{}, trimmed{};
  /// Without this and with Shows::bytes, it has no statistics.
  std::function<void(Stats&)> stats{};
  std::function<FreeSpace()> free_space{};
  std::function<void(std::vector<Move>&)> moves{};
};

class Quirky : public ReferenceSubject {
 public:
  Quirky(Driver& driver, const std::string& config, const Callbacks& callbacks, Quirks quirks)
      : ReferenceSubject(driver, config, retold(callbacks, quirks)),
        driver_(driver),
        quirks_(std::move(quirks)) {}

  Traits traits() const override {
    if (quirks_.shows == Shows::insides) return ReferenceSubject::traits();
    return {256, quirks_.abilities, quirks_.shows == Shows::counts};
  }
  Status allocate(const Request& request, bool movable, Grant& grant) override {
    Answer answer{driver_, request, {Status::Code::out_of_memory, "refused"}};
    if (!quirks_.refuses || !quirks_.refuses(request))
      answer.status = ReferenceSubject::allocate(request, movable, answer.grant);
    if (quirks_.allocated) quirks_.allocated(answer);
    grant = answer.grant;
    return answer.status;
  }
  Status free(const Grant& grant, const Request& request) override {
    Answer answer{driver_, request, ReferenceSubject::free(grant, request), grant};
    if (quirks_.freed) quirks_.freed(answer);
    return answer.status;
  }
  Status trim(int device) override {
    Answer answer{driver_, {.device = device}, ReferenceSubject::trim(device)};
    if (quirks_.trimmed) quirks_.trimmed(answer);
    return answer.status;
  }
  std::optional<Stats> stats(int device) override {
    if (!quirks_.stats && quirks_.shows == Shows::bytes) return {};
    Stats stats = allocator().stats(device);
    if (quirks_.stats) quirks_.stats(stats);
    return stats;
  }
  std::optional<FreeSpace> free_space(int /*device*/) override {
    return quirks_.free_space ? std::optional(quirks_.free_space()) : std::nullopt;
  }
  void take_snapshot(Snapshot& snapshot, int device) override {
    ReferenceSubject::take_snapshot(snapshot, device);
    if (quirks_.stats) quirks_.stats(snapshot.stats);
  }

 private:
  static Callbacks retold(Callbacks callbacks, const Quirks& quirks) {
    if (!quirks.moves) return callbacks;
    callbacks.on_moves = [tell = callbacks.on_moves, change = quirks.moves](auto real) {
      std::vector<Move> moves(real.begin(), real.end());
      change(moves);
      tell(moves);
    };
    return callbacks;
  }

  Driver& driver_;
  Quirks quirks_;
};

inline Executor executor_of(const Quirks& quirks) {
  return in_process([=](Driver& driver, const std::string& config, const Callbacks& callbacks) {
    return std::make_unique<Quirky>(driver, config, callbacks, quirks);
  });
}

/// The closing cycles stop as soon as nothing grows.
inline RunResult run_with(const Quirks& quirks, const std::string& body,
                          const RunOptions& options = {.patient = false}) {
  return run_program(program_of(body), executor_of(quirks), options);
}

/// The operations that the checks add to one run, each ended by "; ".
inline std::string added_to(const Quirks& quirks, const std::string& body,
                            RunOptions options = {.patient = false}) {
  const Program program = program_of(body);
  std::string text;
  options.on_added = [&](const Added& added) { text += to_text(added.op, program) + "; "; };
  executor_of(quirks)(program, options);
  return text;
}

inline std::uint64_t times_judged(const RunResult& result, Invariant invariant) {
  return result.judged.at(static_cast<std::size_t>(invariant));
}

/// Whether a violation has this invariant and cause, as "stats.counts", and these words.
inline testing::AssertionResult finds(const RunResult& result, std::string_view id,
                                      std::string_view words = "") {
  std::string all;
  for (const Violation& each : result.violations) {
    std::string own(name_of(each.invariant));
    if (!each.way.empty()) own += "." + each.way;
    if (own == id && each.message.find(words) != std::string::npos)
      return testing::AssertionSuccess();
    all += "\n  " + own + ": " + each.message;
  }
  return testing::AssertionFailure() << (all.empty() ? "no violation" : all);
}

inline testing::AssertionResult is_silent(const RunResult& result) {
  if (!result.violations.empty()) return finds(result, "");
  if (!result.unmet.empty()) return testing::AssertionFailure() << result.unmet[0].message;
  return testing::AssertionSuccess();
}

}  // namespace vmmref
