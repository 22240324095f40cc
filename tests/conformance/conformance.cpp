#include "conformance/conformance.h"

#include <stdexcept>
#include <vector>

#include "vmmref/cuda_driver.h"

namespace vmmref {
namespace {

constexpr std::chrono::milliseconds kBusyTime{200};

std::string backend_name(const testing::TestParamInfo<Backend>& parameter) {
  return parameter.param == Backend::mock ? "mock" : "cuda";
}

}  // namespace

INSTANTIATE_TEST_SUITE_P(Driver, Conformance, testing::Values(Backend::mock, Backend::cuda),
                         backend_name);

void must(Result result) {
  if (result != Result::success) throw std::runtime_error("the driver answers " + name_of(result));
}

Testbed* shared_cuda_driver(std::string& why_not) {
  try {
    static const std::unique_ptr<Testbed> driver = load_cuda_driver();
    return driver.get();
  } catch (const NoGpu& error) {
    why_not = error.what();
    return nullptr;
  }
}

void Conformance::SetUp() {
  std::string why_not;
  if (GetParam() == Backend::mock) {
    mock_ = std::make_unique<MockDriver>(MockConfig{.unusable_bytes = 2 * MiB});
  }
  driver = mock_ ? mock_.get() : shared_cuda_driver(why_not);
  if (driver == nullptr) GTEST_SKIP() << why_not;
  must(driver->open(0, info));
  // The first stream loads the kernels, which must not show in a test's timing or free memory.
  must(destroy_stream(create_stream()));
}

void Conformance::TearDown() {
  if (driver == nullptr) return;
  Bytes unread_wrong_bytes = 0;
  EXPECT_TRUE(legal(driver->take_wrong_bytes(0, unread_wrong_bytes)));
  EXPECT_EQ(unread_wrong_bytes, 0U);
  give_back();
  if (!mock_) return;
  const Ledger ledger = mock_->ledger(0);
  EXPECT_EQ(ledger.held_bytes + ledger.address_bytes + ledger.events, 0U) << "the test leaks";
}

void Conformance::give_back() {
  for (const auto& [base, bytes] : reservations_) must(driver->unmap(0, base, bytes));
  for (const auto& [base, bytes] : reservations_) must(driver->free_addresses(0, base, bytes));
  for (const Memory memory : handles_) must(driver->release(0, memory));
  for (const Address address : blocks_) must(driver->free(0, address));
  for (const Event event : events_) must(driver->destroy_event(0, event));
  for (const Stream stream : streams_) must(driver->destroy_stream(0, stream));
}

Conformance::Verdict Conformance::judge(Result result, Result expected,
                                        std::optional<Note::Kind> expected_note) {
  const std::vector<Note> notes = mock_ ? mock_->take_notes() : std::vector<Note>{};
  if (result != expected) {
    return testing::AssertionFailure() << name_of(result) << " instead of " << name_of(expected);
  }
  for (const Note& note : notes) {
    if (note.kind != expected_note) return testing::AssertionFailure() << "noted: " << note.text;
  }
  if (mock_ && expected_note && notes.empty()) return testing::AssertionFailure() << "not noted";
  return testing::AssertionSuccess();
}

Conformance::Verdict Conformance::legal(Result result, Result expected) {
  return judge(result, expected, std::nullopt);
}

Conformance::Verdict Conformance::misuse(Result result, Result expected) {
  return judge(result, expected, Note::Kind::misuse);
}

Conformance::Verdict Conformance::races(Result result) {
  return judge(result, Result::success, Note::Kind::race);
}

Address Conformance::reserve(Bytes bytes, Bytes alignment, Address hint) {
  Address base = 0;
  must(driver->reserve(0, bytes, alignment, hint, base));
  reservations_.emplace(base, bytes);
  return base;
}

Address Conformance::reserve_before_a_gap() {
  const Address base = reserve(4 * GiB);
  must(free_addresses(base, 4 * GiB));
  if (reserve(GiB, 0, base) != base) throw std::runtime_error("the driver ignores a free hint");
  return base;
}

Memory Conformance::create(Bytes bytes) {
  Memory memory = Memory::none;
  must(driver->create(0, bytes, memory));
  handles_.insert(memory);
  return memory;
}

Address Conformance::allocate(Bytes bytes) {
  Address address = 0;
  must(driver->allocate(0, bytes, address));
  blocks_.insert(address);
  return address;
}

Stream Conformance::create_stream(StreamKind kind) {
  Stream stream = Stream::legacy;
  must(driver->create_stream(0, kind, stream));
  streams_.insert(stream);
  return stream;
}

Event Conformance::create_event() {
  Event event = Event::none;
  must(driver->create_event(0, event));
  events_.insert(event);
  return event;
}

Memory Conformance::map_new(Address address, Bytes bytes) {
  const Memory memory = create(bytes);
  must(driver->map(0, address, bytes, 0, memory));
  return memory;
}

Address Conformance::backed(Bytes bytes, Bytes handle_bytes) {
  const Address base = reserve(bytes);
  for (Bytes offset = 0; offset < bytes; offset += handle_bytes) {
    map_new(base + offset, handle_bytes);
  }
  must(driver->set_access(0, base, bytes));
  return base;
}

void Conformance::exhaust_device() {
  for (const Bytes bytes : {GiB, kPage}) {
    Memory memory = Memory::none;
    Result result = Result::success;
    while ((result = driver->create(0, bytes, memory)) == Result::success) handles_.insert(memory);
    if (result != Result::out_of_memory) must(result);
  }
}

Bytes Conformance::free_bytes() {
  Bytes bytes = 0;
  must(driver->free_bytes(0, bytes));
  return bytes;
}

void Conformance::write(Address address, Bytes bytes, Tag tag) {
  must(driver->fill(0, address, bytes, tag, Stream::legacy));
  must(driver->synchronize_stream(0, Stream::legacy));
}

Bytes Conformance::wrong_bytes(Address address, Bytes bytes, Tag tag) {
  Bytes wrong = 0;
  must(driver->synchronize_device(0));
  must(driver->compare(0, address, bytes, tag, Stream::legacy));
  must(driver->take_wrong_bytes(0, wrong));
  return wrong;
}

Event Conformance::keep_busy(Stream stream, Address address, Bytes bytes) {
  const Event event = create_event();
  must(driver->use(0, address, bytes, kBusyTime, stream));
  must(driver->record_event(0, event, stream));
  return event;
}

Result Conformance::release(Memory memory) {
  const Result result = driver->release(0, memory);
  if (result == Result::success) handles_.erase(memory);
  return result;
}

Result Conformance::free_addresses(Address base, Bytes bytes) {
  const Result result = driver->free_addresses(0, base, bytes);
  if (result == Result::success) reservations_.erase(base);
  return result;
}

Result Conformance::free(Address address) {
  const Result result = driver->free(0, address);
  if (result == Result::success) blocks_.erase(address);
  return result;
}

Result Conformance::destroy_stream(Stream stream) {
  streams_.erase(stream);
  return driver->destroy_stream(0, stream);
}

Result Conformance::destroy_event(Event event) {
  events_.erase(event);
  return driver->destroy_event(0, event);
}

}  // namespace vmmref
