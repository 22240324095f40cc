// The fixture of the suite that holds the mock and the CUDA driver to the same answers.
#pragma once

#include <gtest/gtest.h>

#include <map>
#include <memory>
#include <optional>
#include <ostream>
#include <set>
#include <string>

#include "vmmref/mock_driver.h"

namespace vmmref {

inline void PrintTo(Result result, std::ostream* out) { *out << name_of(result); }

inline constexpr Bytes kPage = 2 * MiB;
inline constexpr Tag kRed{1};
inline constexpr Tag kBlue{2};

/// Throws unless the result is success.
void must(Result result);

/// The process's one CUDA driver, as a context takes long to make. Null, with the reason, if there
/// is no GPU.
Testbed* shared_cuda_driver(std::string& why_not);

enum class Backend { mock, cuda };

/// Tests use device 0. What they acquire through the fixture is given back when they end, and a
/// note of the mock's that they did not expect fails them.
class Conformance : public testing::TestWithParam<Backend> {
 protected:
  using Verdict = testing::AssertionResult;

  void SetUp() override;
  void TearDown() override;

  /// The call gave `expected`, and the mock noted nothing.
  Verdict legal(Result result, Result expected = Result::success);
  /// The call gave `expected`, and the mock noted misuse.
  Verdict misuse(Result result, Result expected);
  Verdict refused(Result result) { return misuse(result, Result::invalid_value); }
  Verdict forgiven(Result result) { return misuse(result, Result::success); }
  /// The call succeeded, and the mock noted a race.
  Verdict races(Result result);

  // These throw if the driver refuses.

  Address reserve(Bytes bytes, Bytes alignment = 0, Address hint = 0);
  /// 1 GiB, followed by 3 GiB that are not reserved.
  Address reserve_before_a_gap();
  Memory create(Bytes bytes);
  Address allocate(Bytes bytes);
  Stream create_stream(StreamKind kind = StreamKind::non_blocking);
  Event create_event();
  /// Maps a new handle, without access.
  Memory map_new(Address address, Bytes bytes = kPage);
  /// A new reservation, backed by handles of `handle_bytes` and accessible.
  Address backed(Bytes bytes, Bytes handle_bytes = kPage);
  /// Creates handles until not one page is left.
  void exhaust_device();
  Bytes free_bytes();
  /// Writes the pattern and waits.
  void write(Address address, Bytes bytes, Tag tag);
  Bytes wrong_bytes(Address address, Bytes bytes, Tag tag);
  /// Queues work that outlasts any call which does not wait, and gives an event behind it.
  Event keep_busy(Stream stream, Address address = 0, Bytes bytes = 0);
  bool is_running(Event event) { return driver->query_event(0, event) == Result::not_ready; }

  // For giving back early what the fixture acquired.

  Result release(Memory memory);
  Result free_addresses(Address base, Bytes bytes);
  Result free(Address address);
  Result destroy_stream(Stream stream);
  Result destroy_event(Event event);

  Testbed* driver = nullptr;
  DeviceInfo info;

 private:
  Verdict judge(Result result, Result expected, std::optional<Note::Kind> expected_note);
  void give_back();

  std::unique_ptr<MockDriver> mock_;
  std::map<Address, Bytes> reservations_;
  std::set<Memory> handles_;
  std::set<Address> blocks_;
  std::set<Stream> streams_;
  std::set<Event> events_;
};

}  // namespace vmmref
