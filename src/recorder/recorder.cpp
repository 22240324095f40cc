// Collects the history, from the allocator's callbacks and from its calls to the driver.
#include "vmmref/recorder.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "driver/forwarding_driver.h"
#include "recorder/history.h"

namespace vmmref {

using recording::Detail;
using recording::Entry;

namespace {

/// How long the history was when this thread last took a snapshot; 0 after an overflow.
thread_local std::size_t entries_at_snapshot = 0;

}  // namespace

struct Recorder::State final : ForwardingDriver {
  struct Device {
    Bytes total_bytes = 0;
    Bytes held_bytes = 0;
    Bytes room_bytes = 0;
    Bytes page_bytes = 0;
    /// The thread whose call has compacted and is still under way, if any.
    std::thread::id mover{};
    std::map<Event, Stream> events{};
  };
  using Lock = std::lock_guard<std::mutex>;

  State(Driver& driver, const Config& settings, std::size_t limit)
      : ForwardingDriver(driver),
        config(settings),
        max_events(limit),
        devices(driver.device_count()) {}

  /// The allocator's callbacks and driver must not throw, so a full host only ends the history.
  void keep(auto&& change) try {
    if (!overflowed) change();
  } catch (const std::bad_alloc&) {
    overflowed = true;
  }

  void add(const Entry& entry) {
    overflowed |= history.size() >= max_events;
    keep([&] { history.push_back(entry); });
  }

  void on_call(const FinishedCall& call) {
    using Kind = FinishedCall::Kind;
    const Lock lock(mutex);
    if (call.kind == Kind::take_snapshot) {
      entries_at_snapshot = overflowed ? 0 : history.size();
      sealed = history.size();
      return;
    }
    // A request that compacted and then let other calls in is replayed after them, when it may have
    // no need to compact.
    const std::thread::id mover = std::exchange(devices.at(call.device).mover, {});
    const bool compacts = call.kind == Kind::allocate || call.kind == Kind::out_of_memory ||
                          call.kind == Kind::compact;
    if (mover != std::thread::id{} && !(compacts && mover == std::this_thread::get_id())) {
      add({Kind::compact, call.device});
    }
    add({call.kind, call.device, call.stream, call.address, call.handle, call.bytes});
  }

  void on_moves(std::span<const Move> moves) {
    const Lock lock(mutex);
    for (const Move& move : moves) {
      devices.at(move.handle.device).mover = std::this_thread::get_id();
      add({Detail::moved, move.handle.device, Stream::legacy, move.to, move.handle.id});
    }
  }

  /// Pages are mapped one by one, and kept as runs.
  Result note_range(Result result, Detail kind, int device, Address address, Bytes bytes) {
    if (result != Result::success) return result;
    const Lock lock(mutex);
    Entry* last = history.size() > sealed && !overflowed ? &history.back() : nullptr;
    if (last != nullptr && last->is(kind) && last->device == device &&
        last->address + last->bytes == address) {
      last->bytes += bytes;
    } else {
      add({kind, device, Stream::legacy, address, 0, bytes});
    }
    return result;
  }

  void note_room(int device, Bytes bytes) {
    devices.at(device).room_bytes = bytes;
    add({.kind = Detail::room, .device = device, .bytes = bytes});
  }

  Result open(int device, DeviceInfo& info) override {
    const Result result = next_.open(device, info);
    if (result != Result::success) return result;
    const Lock lock(mutex);
    has_vmm &= info.has_vmm;
    note_room(device, devices.at(device).total_bytes = info.total_bytes);
    return result;
  }

  Result free_bytes(int device, Bytes& bytes) override {
    const Result result = next_.free_bytes(device, bytes);
    const Lock lock(mutex);
    add({.kind = Detail::device_free,
         .device = device,
         .bytes = result == Result::success ? bytes : 0});
    return result;
  }

  /// A refusal shows how much the context and other processes have left.
  Result create(int device, Bytes bytes, Memory& memory) override {
    const Result result = next_.create(device, bytes, memory);
    const Lock lock(mutex);
    Device& own = devices.at(device);
    own.page_bytes = bytes;
    const bool was_due = own.held_bytes + bytes <= own.room_bytes;
    if (result == Result::success) own.held_bytes += bytes;
    if (result == Result::success && !was_due) note_room(device, own.total_bytes);
    if (result == Result::out_of_memory && was_due) note_room(device, own.held_bytes);
    return result;
  }

  Result release(int device, Memory memory) override {
    const Result result = next_.release(device, memory);
    const Lock lock(mutex);
    if (result == Result::success) devices.at(device).held_bytes -= devices.at(device).page_bytes;
    return result;
  }

  Result map(int device, Address address, Bytes bytes, Bytes offset, Memory memory) override {
    return note_range(next_.map(device, address, bytes, offset, memory), Detail::mapped, device,
                      address, bytes);
  }

  Result unmap(int device, Address address, Bytes bytes) override {
    return note_range(next_.unmap(device, address, bytes), Detail::unmapped, device, address,
                      bytes);
  }

  Result record_event(int device, Event event, Stream stream) override {
    const Result result = next_.record_event(device, event, stream);
    const Lock lock(mutex);
    keep([&] { devices.at(device).events[event] = stream; });
    return result;
  }

  Result query_event(int device, Event event) override {
    const Result result = next_.query_event(device, event);
    const Lock lock(mutex);
    const Detail seen = result == Result::success ? Detail::stream_passed : Detail::stream_busy;
    keep([&] { add({seen, device, devices.at(device).events[event]}); });
    return result;
  }

  Result destroy_event(int device, Event event) override {
    const Result result = next_.destroy_event(device, event);
    const Lock lock(mutex);
    if (result == Result::success) devices.at(device).events.erase(event);
    return result;
  }

  const Config config;
  const std::size_t max_events;
  /// Guards the rest. It is taken under a device's lock, so nothing that holds it calls out.
  std::mutex mutex;
  std::vector<Device> devices;
  recording::History history;
  /// The entries before this one belong to a snapshot, and do not grow.
  std::size_t sealed = 0;
  bool overflowed = false;
  bool has_vmm = true;
};

Recorder::Recorder(Driver& driver, const Config& config, std::size_t max_events)
    : state_(std::make_unique<State>(driver, config, max_events)) {}

Recorder::~Recorder() = default;

Driver& Recorder::driver() { return *state_; }

Callbacks Recorder::callbacks(Callbacks own) {
  own.on_moves = [this, also = std::move(own.on_moves)](std::span<const Move> moves) {
    state_->on_moves(moves);
    if (also) also(moves);
  };
  own.on_call = [this, also = std::move(own.on_call)](const FinishedCall& call) {
    state_->on_call(call);
    if (also) also(call);
  };
  return own;
}

bool Recorder::overflowed() const {
  const State::Lock lock(state_->mutex);
  return state_->overflowed;
}

Program Recorder::program() const {
  const State::Lock lock(state_->mutex);
  Program program = recording::to_program(state_->history);
  program.config = to_text(state_->config);
  program.driver.has_vmm = state_->has_vmm;
  return program;
}

std::string Recorder::torch_snapshot(const Allocator& allocator) const {
  std::vector<recording::DeviceRecord> records(state_->devices.size());
  for (int device = 0; device < static_cast<int>(records.size()); ++device) {
    entries_at_snapshot = 0;
    allocator.take_snapshot(records[device].state, device);
    const State::Lock lock(state_->mutex);
    const auto first = state_->history.begin();
    std::copy_if(first, first + static_cast<std::ptrdiff_t>(entries_at_snapshot),
                 std::back_inserter(records[device].history),
                 [&](const Entry& entry) { return entry.device == device; });
  }
  return recording::to_pickle(records, state_->config.alignment_bytes);
}

std::string torch_snapshot(const Allocator& allocator, int devices) {
  std::vector<recording::DeviceRecord> records(std::max(devices, 0));
  for (int device = 0; device < devices; ++device) {
    allocator.take_snapshot(records[device].state, device);
  }
  return recording::to_pickle(records, 1);
}

}  // namespace vmmref
