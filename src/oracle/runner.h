// The one runner. Properties, fuzzers, sweeps, `replay` and `check` are thin callers of it.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "oracle/checker.h"
#include "oracle/execute.h"
#include "vmmref/program.h"

namespace vmmref {

/// Runs operations one at a time on a fresh mock and subject, and checks each.
class Runner {
 public:
  /// Takes the settings and names from `program`, which must outlive the runner. Its operations say
  /// how many devices there are, and whether there is an OOM callback.
  Runner(const Program& program, const SubjectFactory& factory, const RunOptions& options = {});
  ~Runner();

  /// Runs the first of `ops`; a dry run looks at those after it. False once there is a violation
  /// after which nothing more can run.
  bool step(std::span<const Op> ops);
  /// Takes the figures; then, with faults off, frees and trims all, for `no-leak` and
  /// `failure-atomic`.
  RunResult finish();
  /// Takes the figures and stops there.
  RunResult abandon();

  MockDriver& mock() { return mock_; }
  Subject& subject() { return *subject_; }
  const Status& last_status() const { return last_.status; }
  const std::vector<Violation>& violations() { return checker_.violations(); }
  /// Null if the block is not live.
  const Owned* block(BlockId id) const;
  Stream stream(int device, StreamId id);

 private:
  /// A dry run's answer, while the allocations that it spoke of are made.
  struct Prediction {
    std::size_t remaining = 0;
    bool fits = false;
    bool all_fitted = true;
    std::uint64_t faults_before = 0;
  };
  /// What an `expect` speaks of.
  struct Last {
    Status status;
    int device = 0;
    Bytes request_bytes = 0;
    Address address = 0;
    std::optional<FreeSpace> free_space{};
  };
  struct Device {
    bool opened = false;
    Bytes occupied_bytes = 0;
    std::vector<Stream> streams;
    /// The subject's numbers for the pools that have not been released.
    std::map<PoolId, int> pools;
  };

  void run(const op::Alloc& op);
  void run(const op::Probe& op);
  void run(const op::Free& op);
  void run(const op::Use& op);
  void run(const op::Pin& op);
  void run(const op::OnStream& op);
  void run(const op::Maintain& op);
  void run(const op::DryRun& op);
  void run(const op::Fail& op);
  void run(const op::Heal& op);
  void run(const op::Occupy& op);
  void run(const op::Expect& op);
  void run(const op::ReleasePool& op);
  void run(const op::Settle& /*op*/) {}
  void run(const op::Repeat& /*op*/) {}

  /// Calls the subject between the checker's two halves.
  Status call(Step step, const std::function<Status()>& action);
  Status open(int device);
  Status allocate(Owned& block, bool movable);
  void free(Owned& block);
  void free_by_id(BlockId id);
  /// Frees in the middle of a request, as another thread or the OOM callback does.
  void interrupt(const std::vector<BlockId>& ids, const OomReport* report);
  Status probe(const Request& request, int pool = 0);
  /// The subject's number for the pool, or 0.
  int pool(int device, PoolId id);
  void maintain(op::Maintain::Action action, int device, std::optional<int> current = {});
  void retire(const op::OnStream& op);
  void check_prediction(const Status& status);
  void observe(const CallRecord& record);

  /// How things stood before a request.
  struct Before {
    std::uint64_t faults = 0;
    std::uint64_t moves = 0;
  };
  Before before_request() const { return {mock_.faults_fired(), checker_.shadow().moves}; }
  /// Counts a request that has failed, and judges it from outside.
  void note_request(const op::Probe& asked, int pool, const Status& status, const Before& before);
  /// `honest-oom`.
  void check_no_cure(const Request& request, int pool);
  /// `oom-report`.
  void check_free_space(const Request& request, int pool, bool moved, bool faulted);
  void queue(Result launched);
  std::optional<std::uint64_t> figure(op::Expect::Figure figure);

  void take_figures();
  void close();
  void check_all_returned();
  void check_recovery();
  void check_cycles(int device);
  /// Runs a check, and ends the run unless it can go on from what was found.
  template <class Check>
  void judge(Check&& check) {
    checker_.attempt(check);
    if (checker_.must_stop()) throw Stopped{};
  }
  template <class Action>
  void guarded(Action&& action);
  Callbacks callbacks();

  const Program& program_;
  RunOptions options_;
  MockConfig config_;
  MockDriver mock_;
  std::unique_ptr<Testbed> mirror_;
  Testbed& driver_;
  std::unique_ptr<Subject> subject_;
  Subject::Traits traits_;
  Checker checker_;

  std::vector<Device> devices_;
  std::unordered_map<BlockId, Owned> blocks_;
  /// The live blocks from oldest to newest, for a subject that frees last in, first out.
  std::vector<BlockId> stack_;
  int last_pool_ = 0;
  std::uint64_t last_tag_ = 0;
  Gauge requested_;
  /// The step whose call is under way, if any.
  Step* current_ = nullptr;
  std::vector<BlockId> on_oom_;
  std::size_t deferred_frees_ = 0;
  std::span<const Op> ahead_;
  std::size_t op_index_ = 0;
  std::optional<Prediction> prediction_;
  std::vector<op::Probe> faulted_requests_;
  /// The last that failed with no fault, for a subject seen only from outside.
  std::optional<Request> refused_;
  Last last_;
  RunResult result_;
  std::vector<LoggedCall> calls_;
};

template <class Action>
void Runner::guarded(Action&& action) {
  if (options_.on_op) options_.on_op(op_index_);
  checker_.start_operation(op_index_);
  try {
    checker_.attempt(action);
  } catch (const Stopped&) {
    current_ = nullptr;
  }
}

}  // namespace vmmref
