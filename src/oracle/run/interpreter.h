#pragma once

#include <map>
#include <mutex>
#include <unordered_map>

#include "oracle/run/step.h"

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
  /// Any but the last may throw, and nothing more is run then.
  struct Listener {
    virtual ~Listener() = default;
    virtual void begin(Step& step) = 0;
    virtual void end(Step& step) = 0;
    /// The application has queued work of its own, or waited for it.
    virtual void worked(Step& step) = 0;
    /// As each driver call returns, with the mock locked.
    virtual void called(const CallRecord& call) = 0;
  };
  struct Device {
    bool opened = false;
    Bytes occupied_bytes = 0;
    Bytes live_bytes = 0;
    std::vector<Stream> streams{Stream::legacy};
    /// The subject's numbers for the pools that have not been released.
    std::map<PoolId, int> pools;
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
  bool is_mirrored() const { return mirror_ != nullptr; }
  /// A `sync` for each stream whose work has not finished.
  std::vector<Op> waits_due() const;
  /// Whether nothing is live, and all work has finished.
  bool is_at_rest() const { return blocks.empty() && waits_due().empty(); }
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
  /// operations.cpp has one for each operation.
  template <class Typed>
  void perform(const Typed& op);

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
  const std::unique_ptr<Subject> subject;
  const Subject::Traits traits;
  std::vector<Device> devices;
  std::unordered_map<BlockId, Owned> blocks;
  /// The live blocks of at least one byte.
  std::multimap<Address, Owned*> by_address;
  /// Over all devices, and without probes.
  Gauge requested;
  std::size_t deferred_frees = 0;
  Last last;
  Address last_address = 0;

 private:
  /// The live blocks from oldest to newest, for a subject that frees last in, first out.
  std::vector<BlockId> stack_;
  std::vector<BlockId> on_oom_;
  std::size_t movable_ = 0;
  int last_pool_ = 0;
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
