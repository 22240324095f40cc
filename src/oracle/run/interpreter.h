#pragma once

#include <map>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "oracle/run/step.h"
#include "oracle/threads/scheduler.h"

namespace vmmref {

/// While it lives, driver calls are ours: they are not counted and meet no fault.
class OwnCalls {
 public:
  explicit OwnCalls(MockDriver& mock) : mock_(mock) { mock_.pause_faults(true); }
  OwnCalls(const OwnCalls&) = delete;
  OwnCalls& operator=(const OwnCalls&) = delete;
  ~OwnCalls() { mock_.pause_faults(false); }

 private:
  MockDriver& mock_;
};

/// Whether this process could not get a little more memory, which is then no fault of a subject.
bool host_is_short();

/// Plays the application, on a fresh mock and subject. It runs operations and judges nothing.
class Interpreter {
 public:
  /// The first three may throw, and nothing more is run then.
  struct Listener {
    virtual ~Listener() = default;
    virtual void begin(Step& step) = 0;
    virtual void end(Step& step) = 0;
    /// The application has queued work of its own, or waited for it.
    virtual void worked(Step& step) = 0;
    /// Its thread goes on, after others may have run.
    virtual void resumed(Step& step) = 0;
    /// On a thread that is part of a deadlock, or has slept through a long wait.
    virtual void stuck(const std::string& thread) = 0;
    /// As each driver call returns, with the mock locked.
    virtual void called(const CallRecord& call) = 0;
  };
  struct Scope {
    PoolId pool = 0;
    int thread = 0;
    bool operator==(const Scope&) const = default;
  };

  struct Device {
    bool is_in_scope(PoolId pool) const {
      return std::ranges::count(scopes, pool, &Scope::pool) != 0;
    }

    bool opened = false;
    Bytes occupied_bytes = 0;
    Bytes live_bytes = 0;
    std::vector<Stream> streams{Stream::legacy};
    /// The subject's numbers for the pools that have not been released.
    std::map<PoolId, int> pools;
    /// The innermost is last.
    std::vector<Scope> scopes;
    bool is_asleep = false;
    /// The other devices that have been given access.
    std::set<int> users;
  };
  /// A graph that has not been released.
  struct Recorded {
    /// The subject's number for it, and for the first graph of its pool.
    int number = 0;
    int pool = 0;
    int device = 0;
    Stream stream{};
    /// None during its capture, and if that has failed.
    Graph graph{};
    /// The streams that its capture has drawn in.
    std::set<Stream> members{};
  };
  /// What an `expect` speaks of.
  struct Last {
    Status status;
    int device = 0;
    Bytes request_bytes = 0;
  };

  /// The program gives the settings and names, and must outlive this. Unless `thorough`, blocks are
  /// looked for at new addresses only after a step that gives cause.
  Interpreter(const Program& program, const SubjectFactory& factory, Testbed* gpu, bool thorough,
              Listener& listener);
  ~Interpreter();

  /// Runs the first of `ops`; a dry run looks at those after it.
  void run(std::span<const Op> ops);

  Stream stream(int device, StreamId id);
  bool has_peers() const { return traits.claims.peers || subject->has_function("enable_peer"); }
  bool is_mirrored() const { return mirror_ != nullptr; }
  /// A `sync` for each stream whose work has not finished.
  std::vector<Op> waits_due() const;
  /// Whether nothing is live, and all work has finished.
  bool is_at_rest() const { return blocks.empty() && waits_due().empty(); }
  /// The program's number for the calling thread.
  static int thread() { return threads::self != nullptr ? threads::self->number : 0; }
  /// 0 if that thread is in none.
  PoolId innermost_scope(int device, int of_thread) const;
  /// The calling thread's unfinished one, or null.
  Stint* stint();
  /// An operation is about to begin while another is unfinished.
  void overlap();
  /// None is unfinished any more. Each device gets a step for the monitors to look at it.
  void review();
  /// Makes a step of something that the application does, and in which the subject may run.
  void as_step(const std::function<void()>& action);

  /// Visits the live blocks that the range touches.
  template <class Visit>
  void for_each_in(AddressRange range, Visit&& visit) const {
    auto it = by_address.lower_bound(range.begin);
    if (it != by_address.begin()) --it;
    for (; it != by_address.end() && it->first < range.end; ++it) {
      if (it->second->end() > range.begin) visit(*it->second);
    }
  }

 private:
  /// There is one for each operation, in operations.cpp and the two files beside it.
  template <class Typed>
  void perform(const Typed& op);
  /// For one that names a live block. It is left out if the request for that has failed.
  template <class Typed>
  void perform(const Typed& op, Owned& block);
  void perform(const op::Capture& op);
  void perform(const op::EndCapture& op);
  void perform(const op::OnGraph& op);
  void perform(const op::Sleep& op);
  void perform(const op::Share& op, Owned& block);
  void perform(const op::EnablePeer& op);
  void perform(const op::PeerUse& op, Owned& block);
  void perform(const op::OnPool& op);
  void perform(const op::LeavePool& op);
  void perform(const op::Configure& op);
  /// Whether the application would leave it out, as during a capture or a sleep.
  bool is_barred(const Op& op) const;
  void require_no_gpu(const char* verb) const;

  /// A step that calls this function of subject.h. `action` says whether that has succeeded.
  Status ask(Step::Kind kind, std::string_view name, int device,
             const std::function<bool(void* function)>& action);
  /// The same, for one whose result does not matter.
  template <class... Arguments>
  Status tell(std::string_view name, int device, Arguments... arguments) {
    return ask(Step::Kind::other, name, device, [&](void* function) {
      return reinterpret_cast<void (*)(Arguments...)>(function)(arguments...), true;
    });
  }

  /// Null if the program needs none.
  std::unique_ptr<threads::Scheduler> make_scheduler();
  std::unique_ptr<Subject> make_subject(const SubjectFactory& factory);
  void end_subject();
  Status call_scheduled(Step& step, const std::function<Status()>& action);
  /// For the application's own code in the middle of a call to the subject.
  void as_application(const std::function<void()>& action);
  void around_switch(const std::function<void()>& wait);
  /// Adds the driver's calls and notes since the last time.
  void collect(Step& step);
  Status call_subject(Step& step, const std::function<Status()>& action);
  Status call(Step step, const auto& action) { return call_subject(step, std::cref(action)); }
  Status call(Step::Kind kind, int device, const auto& action) {
    return call({kind, {0, Stream::legacy, device}}, action);
  }
  void begin(Step& step);
  void end(Step& step);
  void follow_moves(Step& step);
  void queue(Result launched);
  Callbacks callbacks();
  /// Frees in the middle of a request, as another thread or the OOM callback does.
  void interrupt(std::optional<BlockId> id, const OomReport* report);
  Status open(int device);
  Status allocate(Owned& block, bool movable);
  /// Queues a new pattern over all of it.
  void write(Owned& block);
  /// For a subject that has the limit `sync-before-free`.
  void wait_if_asked(int device);
  /// Takes it out of the live ones.
  void leave(const Owned& block);
  void free(Owned& block);
  /// The subject's number for it, which is new if the pool is.
  int pool_number(int device, PoolId pool);
  /// Forks the capture to that stream for the work, and joins it again.
  void use_in_capture(const Owned& block, Stream on);
  void unshare(Owned& block);
  void free_by_id(BlockId id);
  void retire(const op::OnStream& op);
  Status maintain(const op::Maintain& op, int device);

  const Program& program_;
  Listener& listener_;
  bool thorough_;

 public:
  // What the application knows. Others only read it.
  MockDriver mock;

 private:
  std::unique_ptr<Testbed> mirror_;

 public:
  Testbed& driver;
  const bool is_threaded;
  const std::unique_ptr<threads::Scheduler> scheduler;
  std::unique_ptr<Subject> subject;
  const Subject::Traits traits;
  std::vector<Device> devices;
  std::unordered_map<BlockId, Owned> blocks;
  /// The live blocks of at least one byte.
  std::multimap<Address, Owned*> by_address;
  std::map<GraphId, Recorded> graphs;
  /// The one that is being captured, and the block that is being imported.
  Recorded* capture = nullptr;
  const Owned* importing = nullptr;
  /// By the subject's numbers.
  std::set<int> lent_pools;
  std::vector<std::string> settings_given;
  /// Over all devices, and without probes.
  Gauge requested;
  std::size_t deferred_frees = 0;
  Last last;
  Address last_address = 0;
  /// Beside the main one.
  int thread_count = 0;
  /// From when calls begin to overlap until none is unfinished; and the operations of that time.
  bool is_overlapped = false;
  std::vector<Stint> stints;
  std::uint64_t switches = 0;
  /// After a deadlock.
  bool is_abandoned = false;

 private:
  /// The live blocks from oldest to newest, for a subject that frees last in, first out.
  std::vector<BlockId> stack_;
  std::vector<BlockId> on_oom_;
  std::size_t movable_ = 0;
  int last_pool_ = 0;
  int last_graph_ = 0;
  std::uint64_t last_tag_ = 0;
  /// The step whose call is under way, if any.
  Step* current_ = nullptr;
  std::span<const Op> ahead_;
  /// Lends its storage to each step.
  Step spare_;
  /// A subject may call the driver from threads of its own.
  std::mutex calls_mutex_;
  std::vector<CallRecord> calls_;
};

}  // namespace vmmref
