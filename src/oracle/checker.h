#pragma once

#include <optional>
#include <vector>

#include "oracle/model.h"
#include "oracle/outside_checks.h"
#include "oracle/state_checks.h"
#include "oracle/violation.h"

namespace vmmref {

/// Decides which checks a step gets, and collects what they find.
///
/// The outside checks run after every step. The inside ones cost as much as the state is large, so
/// unless `thorough` they draw on an allowance that grows with each step, which keeps a long run
/// linear. They always run after a failure, a fault or a compaction.
class Checker {
 public:
  Checker(MockDriver& mock, Driver& driver, Subject& subject, const Subject::Traits& traits,
          const MockConfig& config, bool thorough);

  void begin(Step& step);
  void end(Step& step);
  /// Runs one check, and keeps what it throws.
  template <class Check>
  bool attempt(Check&& check) {
    try {
      check();
      return true;
    } catch (const Violation& violation) {
      add(violation);
      return false;
    }
  }
  void add(Violation violation);
  /// Whether a violation has been found that the run cannot go on from.
  bool must_stop() const { return must_stop_; }
  void excuse_books() { shadow_.books_excused = true; }
  /// What is found from now on belongs to this operation.
  void start_operation(std::size_t op_index) { op_index_ = op_index; }

  OutsideChecks& outside() { return outside_; }
  const Shadow& shadow() const { return shadow_; }
  const std::vector<Violation>& violations() const { return violations_; }

 private:
  struct Device {
    Snapshot before;
    Snapshot after;
    /// Whether `before` shows the state in which the current or next step begins.
    bool is_current = false;
  };

  Step::Calls count_calls() const;
  void check_inside(const Step& step, Device& device);

  MockDriver& mock_;
  Driver& driver_;
  Subject& subject_;
  std::optional<Config> config_;
  Bytes total_bytes_;
  bool thorough_;
  Shadow shadow_;
  OutsideChecks outside_;
  std::vector<Device> devices_;
  std::vector<Violation> violations_;
  std::size_t op_index_ = 0;
  bool must_stop_ = false;
  /// In blocks and pages visited.
  std::int64_t allowance_;
  DriverView view_;
  std::vector<model::Pool> scratch_;
};

/// While it lives, the runner's own driver calls are not counted and meet no fault.
class OwnCalls {
 public:
  explicit OwnCalls(MockDriver& mock) : mock_(mock) { mock_.pause_faults(true); }
  OwnCalls(const OwnCalls&) = delete;
  OwnCalls& operator=(const OwnCalls&) = delete;
  ~OwnCalls() { mock_.pause_faults(false); }

 private:
  MockDriver& mock_;
};

}  // namespace vmmref
