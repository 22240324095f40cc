// An allocator's calls as a program, and its state as a file for PyTorch's memory viewer.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "vmmref/allocator.h"
#include "vmmref/program.h"

namespace vmmref {

/// Records one allocator from its start, and must outlive it. Thread-safe.
///
///     Recorder recorder(driver, config);
///     Allocator allocator(recorder.driver(), config, recorder.callbacks());
class Recorder {
 public:
  /// An event takes 40 bytes, so this is 160 MiB.
  static constexpr std::size_t kDefaultMaxEvents = std::size_t{4} << 20;

  /// Each call is an event, and so is each move, each run of pages that is mapped or unmapped, and
  /// each look at a stream's progress. Recording stops after `max_events`.
  Recorder(Driver& driver, const Config& config, std::size_t max_events = kDefaultMaxEvents);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder();

  /// Passes every call on and adds none. Through it the recorder sees what else decides a
  /// placement: when streams finish, and how much memory the device has to give.
  Driver& driver();
  /// `own`, with recording added.
  Callbacks callbacks(Callbacks own = {});

  /// Whether events have been dropped, at the limit or because the host had no memory for them.
  bool overflowed() const;
  /// The calls so far, or the first of them after an overflow. Throws std::length_error if they use
  /// more devices or streams at once than a program can name.
  Program program() const;
  /// As the free function, and with the history unless it has overflowed.
  std::string torch_snapshot(const Allocator& allocator) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// The state of the first `devices` devices, as the pickle of torch.cuda.memory._dump_snapshot().
std::string torch_snapshot(const Allocator& allocator, int devices = 1);

}  // namespace vmmref
