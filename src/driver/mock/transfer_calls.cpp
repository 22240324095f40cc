// The mock's memsets, and its copies that involve the host or a second device.
#include "driver/mock/state.h"

namespace vmmref {
namespace {

/// A copy engine reaches a range through its own device or through the one that holds the range.
bool is_reachable(const mock::AddressSpace& space, int device, Address address, Bytes bytes,
                  Protection needed) {
  if (space.is_accessible(device, address, bytes, needed)) return true;
  const std::optional<Located> found = space.locate(address);
  return found && space.is_accessible(found->device, address, bytes, needed);
}

}  // namespace

Result MockDriver::copy_between_devices(int device, const Copy& copy, Stream stream) {
  return state_->call({Call::copy, device, copy.to, copy.bytes}, [&] {
    mock::Timeline::Lane* lane = state_->timeline.find(device, stream);
    if (lane == nullptr) return mock::kNoStream;
    if (!is_reachable(state_->space, lane->device, copy.from, copy.bytes, Protection::read) ||
        !is_reachable(state_->space, lane->device, copy.to, copy.bytes, Protection::read_write)) {
      return mock::kNoAccess;
    }
    return state_->queue_copy(copy, *lane);
  });
}

Result MockDriver::write(int device, Address address, Bytes bytes, std::span<const std::byte> data,
                         Stream stream) {
  constexpr std::string_view kName = "cuMemset or cuMemcpyHtoD";
  return state_->call(kName, {Call::copy, device, address, bytes}, [&] {
    mock::Timeline::Lane* lane = state_->timeline.find(device, stream);
    if (lane == nullptr) return mock::kNoStream;
    if (data.empty()) return mock::Answer{Result::invalid_value};
    if (!is_reachable(state_->space, lane->device, address, bytes, Protection::read_write)) {
      return mock::kNoAccess;
    }
    const auto kept = std::make_shared<const std::vector<std::byte>>(data.begin(), data.end());
    const auto from = reinterpret_cast<Address>(data.data());
    return state_->enqueue(*lane, [=, this](mock::Timeline::Lane& on) {
      if (bytes != 0 && !state_->space.locate(address)) return mock::kNoAccess;
      if (!state_->contents.store(address, bytes, kept, from, state_->timeline.start(on)))
        state_->note_race(kName, address, bytes);
      state_->disturbed.push_back({address, address + bytes});
      return mock::Answer{};
    });
  });
}

Result MockDriver::read(int device, Address address, std::span<std::byte> data, Stream stream,
                        bool& tagged) {
  constexpr std::string_view kName = "cuMemcpyDtoH";
  tagged = false;
  return state_->call(kName, {Call::copy, device, address, data.size()}, [&] {
    mock::Timeline::Lane* lane = state_->timeline.find(device, stream);
    if (lane == nullptr) return mock::kNoStream;
    if (!is_reachable(state_->space, lane->device, address, data.size(), Protection::read)) {
      return mock::kNoAccess;
    }
    bool* const tells = state_->captures.has(*lane) ? nullptr : &tagged;
    return state_->enqueue(*lane, [=, this](mock::Timeline::Lane& on) {
      bool unheard = false;
      if (!state_->contents.load(address, data, state_->timeline.start(on),
                                 tells != nullptr ? *tells : unheard))
        state_->note_race(kName, address, data.size());
      return mock::Answer{};
    });
  });
}

}  // namespace vmmref
