// A monitor judges one invariant, from the steps of a run and the driver's calls.
#pragma once

#include "oracle/monitors/excuses.h"
#include "oracle/run/options.h"
#include "program/operations.h"
#include "vmmref/block_checks.h"

namespace vmmref {

struct Listing;
struct Scene;

/// What the monitors of a run share.
struct Watched {
  Interpreter& app;
  const Excuses& excuses;
  RunResult& result;
  const RunOptions& options;
  /// By device: the subject's full statistics, or else what was seen between calls.
  std::vector<Stats> figures{};
  /// The present step's operation, and how many the program has.
  std::size_t op_index = 0;
  std::size_t op_count = 0;
  /// How many steps have begun.
  std::uint64_t steps = 0;
  /// The insides after the present step, or null if they are not looked at.
  const Scene* scene = nullptr;
  /// What the subject gave after the present step, if it did: its statistics, and its blocks.
  std::optional<Stats> claimed{};
  const Listing* listing = nullptr;
  /// Runs operations now, as part of the program. A `repeat` among them ends once `go_on` says no.
  std::function<void(const std::vector<Op>&, const std::function<bool()>& go_on)> add{};
  /// A violation of nothing yet, at this point of the run.
  std::function<Violation()> here{};

  /// The operations that trim, if the subject can; and those that release every graph, and every
  /// pool but one.
  std::vector<Op> trim() const;
  std::vector<Op> releases(const op::Probe& spared = {}) const;
};

/// A hook throws a Violation, so it brings its own state up to date first. Any operation that a
/// monitor needs is added to the program, and is then judged like the others. So the saved program
/// shows the fault with nothing added.
class Monitor {
 public:
  Monitor(Watched& watched, Invariant invariant) : run(watched), invariant_(invariant) {}
  virtual ~Monitor() = default;
  /// A monitor that is only for some subjects or runs has its own.
  static bool is_for(const Watched& /*on*/) { return true; }

  virtual void before(const Step& /*step*/) {}
  virtual void after(const Step& /*step*/) {}
  /// In place of all other hooks, for a step that has overlapped others. A review follows those.
  virtual void overlapped(const Step& /*step*/) {}
  /// Something went wrong with the application's own work.
  virtual void worked(const Step& /*step*/) {}
  /// An operation has ended, or a lap of a `repeat`. Lap 0 is all that came before it.
  virtual void done(const Op& /*op*/) {}
  virtual void lapped(std::uint32_t /*lap*/, std::uint32_t /*of*/) {}
  /// What it would like to follow the request that has just run out of memory.
  virtual std::vector<Op> inquiry() { return {}; }
  /// All has been freed and trimmed, and faults are off.
  virtual void close() {}

 protected:
  Invariant invariant() const { return invariant_; }
  /// Reports say how often each invariant was put to the test.
  void count_judgement() { ++run.result.judged[static_cast<std::size_t>(invariant_)]; }

  Watched& run;
  Interpreter& app = run.app;
  MockDriver& mock = app.mock;
  const Subject::Traits& traits = app.traits;

 private:
  Invariant invariant_;
};

/// Null if the monitor is not for this subject.
using MakeMonitor = std::unique_ptr<Monitor> (*)(Watched& run, Invariant invariant);

template <class Kind>
std::unique_ptr<Monitor> make_monitor(Watched& run, Invariant invariant) {
  return Kind::is_for(run) ? std::make_unique<Kind>(run, invariant) : nullptr;
}

/// A look at a subject's whole state costs as much as that is large. Unless `thorough`, such looks
/// draw on an allowance that grows with each step, which keeps a long run linear.
class Allowance {
 public:
  explicit Allowance(bool thorough) : thorough_(thorough) {}

  /// Asked once for each step.
  bool is_due(bool is_urgent) { return (left_ += kPerStep) > 0 || thorough_ || is_urgent; }
  /// In blocks and pages visited.
  void spend(std::size_t cost) { left_ -= static_cast<std::int64_t>(cost); }

 private:
  static constexpr std::int64_t kPerStep = 8;
  bool thorough_;
  /// Enough to check every step of any program written by hand.
  std::int64_t left_ = 500'000;
};

/// What a violation does to a run of somebody else's allocator: nothing; it ends after this step;
/// or even the later monitors cannot judge this step.
enum class Harm { none, ends, blinds };

/// While calls overlap, a monitor `judges` as ever, if its invariant holds in any order of them; or
/// it `waits` until none is under way, as one must that asks the subject something.
enum class Overlap { waits, judges };

/// A monitor with no state, for a subject that shows its insides.
using InsideCheck = bool(const Scene& scene);

struct MonitorRow {
  Invariant invariant;
  std::variant<MakeMonitor, InsideCheck*> monitor;
  Harm harm = Harm::ends;
  Overlap overlap = Overlap::waits;
  /// The function without which it is reported as skipped.
  std::string_view needs{};
  /// What to call it there, if it is only a part of its invariant.
  std::string_view part{};
};

/// In the order in which they judge a step.
std::span<const MonitorRow> monitor_rows();
/// Those of the monitors, and of the operations.
std::vector<Need> all_needs();

/// Each makes a violation of the first doubt, refusal, pick or rivalry that other runs bear out.
using RunTwin = std::function<RunResult(const Program&)>;
void settle_doubts(const Program& program, RunResult& result, const RunTwin& execute);
void settle_waste(const Program& program, RunResult& result, const RunTwin& execute,
                  const Executor& reference);
void settle_picks(const Program& program, RunResult& result, const RunTwin& execute);
void settle_rivalries(const Program& program, RunResult& result, const RunTwin& execute);

/// As in Violation.
struct Charge {
  constexpr Charge(Invariant broken, const char* how = "", Address block = 0,
                   std::uint64_t blamed_step = 0)
      : invariant(broken), way(how), address(block), step(blamed_step) {}
  Invariant invariant;
  const char* way;
  Address address;
  std::uint64_t step;
};

/// The arguments are formatted only if the claim is false.
template <class... Args>
void require(bool holds, Charge charge, fmt::format_string<const Args&...> problem,
             const Args&... args) {
  if (!holds) [[unlikely]] {
    throw Violation{.invariant = charge.invariant,
                    .message = fmt::format(problem, args...),
                    .way = charge.way,
                    .step = charge.step,
                    .address = charge.address};
  }
}

inline void require_no(const block_list::Verdict& flaw, Charge charge) {
  if (flaw) require(false, charge, "{}", flaw->message);
}

/// Each throws its invariant for a block that is harmed, unless its device is lost.
void require_accessible(const Owned& block, const MockDriver& mock);
void require_contents(const Owned& block, const MockDriver& mock);

}  // namespace vmmref
