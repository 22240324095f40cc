#pragma once

#include <set>
#include <vector>

#include "shim/run_record.h"

namespace vmmref::shim {

/// A process's side of `vmmref run`, on the stand-ins and on a GPU alike. Whatever reads the
/// environment ends the process, with a message, if that is unusable.
class Recording {
 public:
  /// It has no record unless the process is under `vmmref run` on this driver.
  explicit Recording(std::string_view driver);

  RunRecord* record() const { return record_; }
  std::uint64_t setting(const char* name, std::uint64_t unset, std::uint64_t least,
                        std::uint64_t most) const;
  std::vector<Fault> faults() const;
  /// Comes after each call that is counted, on the thread that made it.
  void see(Call call, bool injected);

 private:
  const char* variable(const char* name) const;

  /// False where the settings are for the other driver.
  bool is_meant_;
  RunRecord* record_ = nullptr;
  std::uint64_t number_ = 0;
  bool wants_sites_ = false;
  std::set<std::size_t> stack_hashes_;
};

}  // namespace vmmref::shim
