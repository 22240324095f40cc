#pragma once

#include <atomic>

#include "oracle/run/execute.h"

namespace vmmref {

/// What a child tells its parent. It lies in shared memory, which starts as zeros, so that it
/// outlives any death of the child. Only the pages that are written take memory.
struct Journal {
  enum class Ending { none, finished, bad_input, unmodelled, too_many_calls, host_is_short };
  /// A string goes with an ending that has no result.
  using Entry = std::variant<LoggedCall, Added, RunResult, std::string>;

  static constexpr std::uint64_t kNoAddress = ~std::uint64_t{0};

  /// False if it is full. Calls may fill only half of it.
  bool write(Entry entry);
  std::vector<Entry> read() const;

  std::atomic<Ending> ending;
  std::atomic<std::size_t> op_index;
  std::atomic<std::uint64_t> steps;
  /// Of the latest call to the subject: whether a driver call failed in it, and for lack of memory.
  Step::Kind kind;
  bool met_error, met_oom;
  /// Of a crash: the address that was touched, and the code that did it.
  std::uint64_t fault_address, site;
  /// A sanitizer's handler turns it into an exit status.
  int signal;
  std::size_t used;
  std::array<char, 128 * MiB> log;
};

/// The child's side of in_child. `output` takes all that it prints.
[[noreturn]] void run_child(const Executor& inner, const Program& program, RunOptions options,
                            Journal& journal, int output) noexcept;

}  // namespace vmmref
