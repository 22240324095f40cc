// The mock's construction, steering and inspection.
#include "vmmref/mock_driver.h"

#include <sstream>
#include <utility>

#include "driver/mock/state.h"

namespace vmmref {
namespace {

MockConfig validated(const MockConfig& config) {
  if (config.devices < 1 || config.devices > 64) {
    throw std::invalid_argument("the mock has 1 to 64 devices");
  }
  if (config.capacity_bytes > 1024 * TiB || config.unusable_bytes > 1024 * TiB) {
    throw std::invalid_argument("a mock device has at most 1024 TiB");
  }
  return config;
}

}  // namespace

MockDriver::State::State(const MockConfig& settings)
    : config(validated(settings)),
      space(config),
      timeline(config.devices),
      contents(space),
      devices(static_cast<std::size_t>(config.devices)) {}

void MockDriver::State::admit(CallRecord& record) {
  const Result injected = faults.on_call(record.call);
  if (record.device < 0 || record.device >= config.devices) {
    record.result = Result::invalid_device;
    return;
  }
  Result& lost = devices[static_cast<std::size_t>(record.device)].lost;
  if (lost == Result::success && is_sticky(injected)) lost = injected;
  record.result = lost != Result::success && row_of(record.call).needs_context ? lost : injected;
  record.injected = record.result != Result::success;
  if (record.injected) ++faults_fired;
}

void MockDriver::State::note(Note made) {
  notes.push_back(std::move(made));
  if (note_observer) note_observer();
}

Result MockDriver::State::conclude(std::string_view name, const mock::Answer& answer) {
  if (answer.misuse != nullptr) {
    note({Note::Kind::misuse, std::string(name) + ": " + answer.misuse + " (the driver answers " +
                                  name_of(answer.result) + ")"});
  }
  for (const mock::Extent& extent : space.returned()) contents.forget(extent);
  space.returned().clear();
  return answer.result;
}

void MockDriver::State::note_race(std::string_view what, Address address, Bytes bytes) {
  std::ostringstream text;
  text << what << " of " << bytes << " bytes at 0x" << std::hex << address
       << " is not ordered after earlier work on that memory";
  note({Note::Kind::race, text.str()});
}

MockDriver::MockDriver(const MockConfig& config) : state_(std::make_unique<State>(config)) {}
MockDriver::~MockDriver() = default;

int MockDriver::device_count() { return state_->config.devices; }
VirtualClock& MockDriver::clock() { return state_->clock; }

void MockDriver::inject(const Fault& fault) {
  if (fault.nth == 0) throw std::invalid_argument("faults count calls from 1");
  state_->locked()->faults.inject(fault);
}

void MockDriver::heal() { state_->locked()->faults.heal(); }

bool MockDriver::pause_faults(bool paused) { return state_->locked()->faults.pause(paused); }

void MockDriver::limit_calls(std::uint64_t calls) { state_->locked()->faults.limit_calls(calls); }

void MockDriver::occupy(int device, Bytes bytes) { state_->locked()->space.occupy(device, bytes); }

void MockDriver::finish_work(int device, Stream stream) {
  const std::lock_guard lock(state_->mutex);
  if (auto* lane = state_->timeline.find(device, stream)) state_->timeline.finish(lane->clock);
}

void MockDriver::finish_event(Event event) {
  const std::lock_guard lock(state_->mutex);
  if (auto* mark = state_->timeline.find(event)) state_->timeline.finish(mark->clock);
}

void MockDriver::add_note(Note note) { state_->locked()->note(std::move(note)); }

void MockDriver::observe(std::function<void(const CallRecord&)> observer) {
  state_->locked()->observer = std::move(observer);
}

void MockDriver::observe_notes(std::function<void()> observer) {
  state_->locked()->note_observer = std::move(observer);
}

void MockDriver::observe_entries(void (*observer)(bool)) { state_->mutex.observer = observer; }

const MockConfig& MockDriver::config() const { return state_->config; }

std::vector<Note> MockDriver::take_notes() { return std::exchange(state_->locked()->notes, {}); }

std::vector<AddressRange> MockDriver::take_disturbed() {
  return std::exchange(state_->locked()->disturbed, {});
}

Bytes MockDriver::take_peak_bytes(int device) {
  return state_->locked()->space.take_peak_bytes(device);
}

CallCounts MockDriver::call_counts() const {
  const std::lock_guard lock(state_->mutex);
  return {state_->faults.calls(), state_->faults_fired};
}

bool MockDriver::is_lost(int device) const {
  return state_->locked()->devices.at(device).lost != Result::success;
}

Ledger MockDriver::ledger(int device) const {
  const std::lock_guard lock(state_->mutex);
  Ledger ledger = state_->space.ledger(device);
  ledger.events = state_->devices.at(device).events;
  return ledger;
}

Bytes MockDriver::creatable_bytes(int device) const {
  return state_->locked()->space.room_bytes(device) / kGranularityBytes * kGranularityBytes;
}

bool MockDriver::can_allocate(int device, Bytes bytes) const {
  return state_->locked()->space.can_allocate(device, bytes);
}

bool MockDriver::can_reserve(Bytes bytes) const {
  return state_->locked()->space.can_reserve(bytes);
}

bool MockDriver::is_accessible(int device, Address address, Bytes bytes) const {
  return state_->locked()->space.is_accessible(device, address, bytes);
}

Bytes MockDriver::wrong_bytes(Address address, Bytes bytes, Tag tag) const {
  return state_->locked()->contents.wrong_bytes(address, bytes, tag);
}

std::vector<AddressRange> MockDriver::aliases(Address address, Bytes bytes) const {
  return state_->locked()->space.aliases(address, bytes);
}

void MockDriver::list_mappings(int device, std::vector<Mapping>& mappings) const {
  state_->locked()->space.list_mappings(device, mappings);
}

void MockDriver::list_handles(int device, std::vector<Memory>& handles) const {
  state_->locked()->space.list_handles(device, handles);
}

bool MockDriver::is_synchronized(int device, Stream stream) const {
  const std::lock_guard lock(state_->mutex);
  const auto* lane = state_->timeline.find(device, stream);
  return lane == nullptr || state_->timeline.host().covers(lane->clock);
}

bool MockDriver::is_finished(int device, Stream stream) const {
  const std::lock_guard lock(state_->mutex);
  const auto* lane = state_->timeline.find(device, stream);
  return lane == nullptr || state_->timeline.finished().covers(lane->clock);
}

std::optional<Located> MockDriver::locate(Address address) const {
  return state_->locked()->space.locate(address);
}

std::optional<AddressRange> MockDriver::range_at(Address address) const {
  return state_->locked()->space.range_at(address);
}

Protection MockDriver::protection_at(int device, Address address) const {
  const std::lock_guard lock(state_->mutex);
  for (const Protection protection : {Protection::read_write, Protection::read}) {
    if (state_->space.is_accessible(device, address, 1, protection)) return protection;
  }
  return Protection::none;
}

std::optional<int> MockDriver::device_of(Memory memory) const {
  return state_->locked()->space.device_of(memory);
}

Bytes MockDriver::size_of(Memory memory) const { return state_->locked()->space.size_of(memory); }

Memory MockDriver::origin_of(Memory memory) const {
  return state_->locked()->space.origin_of(memory);
}

std::optional<int> MockDriver::device_of(Event event) const {
  const std::lock_guard lock(state_->mutex);
  const auto* mark = state_->timeline.find(event);
  return mark != nullptr ? std::optional(mark->device) : std::nullopt;
}

std::optional<StreamInfo> MockDriver::stream_info(int device, Stream stream) const {
  const std::lock_guard lock(state_->mutex);
  const auto* lane = state_->timeline.find(device, stream);
  return lane != nullptr ? std::optional(StreamInfo{lane->device, lane->kind}) : std::nullopt;
}

}  // namespace vmmref
