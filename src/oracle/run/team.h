// The application's threads. The main one walks through the program, and hands each operation to
// the thread that the last `thread` line has named.
#pragma once

#include <exception>
#include <map>

#include "oracle/run/interpreter.h"

namespace vmmref {

/// What an operation throws, or a Deadlock, comes out of whichever function is waiting for it.
/// Nothing more may be run after that.
class Team {
 public:
  explicit Team(Interpreter& app) : app_(app), scheduler_(*app.scheduler) {}
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team();

  void switch_to(const op::Thread& op);
  /// `job` performs the operation. Unless it must run `alone`, it may be unfinished afterwards.
  void run(const Op& op, std::size_t op_index, bool alone, std::function<void()> job);
  void finish_operations();
  /// Each thread leaves its pool scopes and ends.
  void disband();

 private:
  struct Member {
    threads::Thread* thread = nullptr;
    /// Set while it has one that is unfinished.
    std::optional<Op> op{};
    std::function<void()> job{};
    bool must_end = false;
  };

  bool work(Member& member);
  void give_turn(Member& member, std::uint32_t pause);
  void finish(Member& member);
  void after_turn();
  void end(Member& member);
  bool is_busy() const;
  /// Tells ThreadSanitizer how the application orders this operation with others.
  void order(const Op& op, bool has_ended);

  Interpreter& app_;
  threads::Scheduler& scheduler_;
  std::map<int, Member> members_;
  int current_ = 0;
  /// For the next operation; 0 for none.
  std::uint32_t pause_ = 0;
  std::exception_ptr failure_;
  /// Their addresses stand for a block, a pool, or all operations.
  std::map<std::pair<int, std::uint64_t>, char> keys_;
};

}  // namespace vmmref
