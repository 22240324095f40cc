#pragma once

#include <memory>
#include <set>
#include <string>

#include "shim/cuda/world.h"
#include "shim/recording.h"

namespace vmmref::shim {

/// The mock of a process that has no Host, set up from the environment, and the record of it that
/// `vmmref run` reads.
class Standalone {
 public:
  /// Ends the process, with a message, if the environment's settings are unusable.
  Standalone();

  /// It reports to this object, which must outlive it.
  std::unique_ptr<World> make_world();
  bool is_under_run() const { return record_ != nullptr; }
  /// Comes after every call.
  void update_record();
  void add_kernel();
  /// What the process has done here that a Host's mock would know nothing of; empty if nothing.
  std::string unfinished_business() const;

 private:
  Recording recording_{"mock"};
  RunRecord* record_ = recording_.record();
  MockDriver mock_;
  /// Since the record was last updated.
  std::vector<CallRecord> calls_;
  std::set<std::string> unmodelled_;
};

}  // namespace vmmref::shim
