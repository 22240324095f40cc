#pragma once

#include <mutex>
#include <string_view>
#include <vector>

#include "driver/mock/address_space.h"
#include "driver/mock/contents.h"
#include "driver/mock/faults.h"
#include "driver/mock/timeline.h"
#include "vmmref/mock_driver.h"

namespace vmmref {

/// The parts of the mock, and the steps that its calls share.
struct MockDriver::State {
  struct Device {
    /// The sticky code that lost the device, or success.
    Result lost = Result::success;
    std::uint64_t events = 0;
    Bytes wrong_bytes = 0;
  };

  explicit State(const MockConfig& settings);

  /// Runs `body`, which gives an Answer, as a driver call: counted, and open to faults.
  template <class Body>
  Result call(CallRecord record, Body&& body) {
    const std::lock_guard lock(mutex);
    admit(record);
    if (record.result == Result::success) record.result = conclude(name_of(record.call), body());
    if (observer && !faults.is_paused()) observer(record);
    return record.result;
  }

  /// Runs `body(job)` as a kernel that touches the range.
  template <class Body>
  Result launch(int device, Address address, Bytes bytes, Stream stream, Body&& body);

  /// Sets the result if the call fails before it is looked at.
  void admit(CallRecord& record);
  /// Notes the misuse, if any.
  Result conclude(std::string_view name, const mock::Answer& answer);
  void note_race(std::string_view what, Address address, Bytes bytes);

  const MockConfig config;
  std::mutex mutex;
  VirtualClock clock;
  mock::Faults faults;
  mock::AddressSpace space;
  mock::Timeline timeline;
  mock::Contents contents;
  std::vector<Device> devices;
  std::uint64_t faults_fired = 0;
  std::function<void(const CallRecord&)> observer;
  std::vector<Note> notes;
  std::vector<AddressRange> disturbed;
};

}  // namespace vmmref
