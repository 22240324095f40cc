#pragma once

#include <semaphore.h>

#include <atomic>

#include "oracle/isolate/child_process.h"
#include "oracle/isolate/stack_walk.h"

namespace vmmref {

/// A run that a child is to make.
struct Order {
  Program program;
  RunOptions options;

  void pack(auto& packer) { packer.all(program, options); }
};

/// How far a run has got, and how it ended.
struct Progress {
  enum class Ending { none, finished, bad_input, unmodelled, too_many_calls, host_is_short };
  static constexpr std::uint64_t kNoAddress = ~std::uint64_t{0};

  std::atomic<Ending> ending{};
  std::atomic<std::size_t> op_index{};
  std::atomic<std::uint64_t> steps{};
  /// Of the latest call to the subject: whether a driver call failed in it, and for lack of memory.
  Step::Kind kind{};
  bool met_error = false, met_oom = false;
  /// Of a crash: the address that was touched, and the code that did it.
  std::uint64_t fault_address = 0, site = 0;
  /// A sanitizer's handler turns it into an exit status.
  int signal = 0;
  /// Whether the child waits for another order after this one.
  bool stays = false;
  /// How much there is in Journal::last_stacks and Journal::log.
  std::atomic<std::size_t> last_stack_count{};
  std::size_t used = 0;
};

/// What a child and its parent tell each other. It lies in shared memory, which starts as zeros, so
/// that it outlives any death of the child. Only the pages that are written take memory.
struct Journal : Progress {
  /// A string goes with an ending that has no result.
  using Entry = std::variant<LoggedCall, Added, RunResult, std::string, Sighting, Order>;

  /// False if it is full. Calls and sightings may fill only half of it.
  bool write(Entry entry);
  std::vector<Entry> read() const;

  /// Posted when the log holds nothing but an Order.
  sem_t has_order;
  /// Whether the child has set itself up to make many runs.
  bool is_resettable;
  /// A signal handler cannot write to the log.
  std::array<RawStack, 32> last_stacks;
  ModuleTable modules;
  std::array<char, 128 * MiB> log;
};

/// The child's side of in_child. `output` takes all that it prints.
[[noreturn]] void run_child(const Executor& inner, const Preparation& prepare,
                            const Program& program, const RunOptions& options, Journal& journal,
                            int output) noexcept;

}  // namespace vmmref
