#pragma once

#include <sys/types.h>

#include "oracle/search/explorer.h"

namespace vmmref {

/// Processes that take turns to run an explorer's rounds, ahead of the one who reads them. They are
/// read in order, so that the outcome is that of a single process.
class Jobs {
 public:
  Jobs(const Explorer& explorer, std::size_t count, std::uint64_t first_round);
  Jobs(const Jobs&) = delete;
  Jobs& operator=(const Jobs&) = delete;
  ~Jobs() { stop(); }

  /// As Explorer::run_round, for the next round, but that only a run with a violation comes with
  /// its program, and none with its statistics or OOMs. After false, no other may be read.
  /// `keep_waiting` is asked now and then.
  bool read_round(const SweepVisitor& visit, const std::function<bool()>& keep_waiting);

 private:
  struct Job {
    pid_t process;
    int socket;
    /// What has been received, of which the first `used` bytes have been read.
    std::string received{};
    std::size_t used = 0;
    bool has_ended = false;
  };

  /// From every job. False if nothing came from this one.
  bool receive(const Job& awaited);
  std::optional<std::string_view> next_message(Job& job, const std::function<bool()>& keep_waiting);
  void stop();

  std::vector<Job> jobs_;
  std::size_t turn_ = 0;
};

}  // namespace vmmref
