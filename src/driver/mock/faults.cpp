#include "driver/mock/faults.h"

#include "vmmref/mock_driver.h"

namespace vmmref::mock {

Result Faults::on_call(Call call) {
  if (paused_) return Result::success;
  if (calls_left_ == 0) {
    // Lifted, so that destructors can still call the driver while the exception unwinds.
    calls_left_ = std::numeric_limits<std::uint64_t>::max();
    throw TooManyCalls("too many driver calls, the last being " + std::string(name_of(call)));
  }
  --calls_left_;
  ++calls_[static_cast<std::size_t>(Call::any)];
  ++calls_[static_cast<std::size_t>(call)];

  Result result = Result::success;
  for (Fault& fault : armed_) {
    if (fault.call != Call::any && fault.call != call) continue;
    if (fault.nth == 1) result = fault.code.value_or(row_of(call).default_error);
    if (fault.nth > 1 || !fault.persistent) --fault.nth;
  }
  std::erase_if(armed_, [](const Fault& fault) { return fault.nth == 0; });
  return result;
}

}  // namespace vmmref::mock
