#include "driver/mirror/mirror_driver.h"

#include <algorithm>
#include <string>
#include <vector>

namespace vmmref {
namespace {

constexpr bool failed(Result result) { return result != Result::success; }
/// For cleaning up, where there is nobody to tell.
constexpr void ignore(Result /*result*/) {}

}  // namespace

MirrorDriver::~MirrorDriver() {
  for (const int device : open_devices_) ignore(real_.synchronize_device(device));
  for (const int device : open_devices_) give_back_mappings(device);
  for (const auto& [memory, twin] : handles_) ignore(real_.release(twin.device, twin.real));
  for (const auto& [address, region] : regions_) {
    ignore(region.is_reservation ? real_.free_addresses(region.device, region.real, region.bytes)
                                 : real_.free(region.device, region.real));
  }
  for (const auto& [event, twin] : events_) ignore(real_.destroy_event(twin.device, twin.real));
  for (const auto& [stream, twin] : streams_) ignore(real_.destroy_stream(twin.device, twin.real));
}

void MirrorDriver::give_back_mappings(int device) {
  std::vector<Mapping> mappings;
  mock_.list_mappings(device, mappings);
  for (const Mapping& mapping : mappings) {
    const auto real = translate(mapping.address, mapping.bytes);
    if (real && mapping.memory != Memory::none) ignore(real_.unmap(device, *real, mapping.bytes));
  }
}

Result MirrorDriver::agree(std::string_view name, Result real) {
  if (failed(real)) {
    mock_.add_note({Note::Kind::misuse, std::string(name) + ": the real driver answers " +
                                            name_of(real) + ", and the mock does not"});
  }
  return real;
}

Result MirrorDriver::note_untranslatable() {
  mock_.add_note({Note::Kind::misuse,
                  "the real driver has the range in several pieces, or no longer has the handle"});
  return Result::not_supported;
}

template <class OnMock, class OnReal, class Undo>
Result MirrorDriver::acquire(Call call, OnMock&& on_mock, OnReal&& on_real, Undo&& undo) {
  if (const Result answer = on_mock(); failed(answer)) return answer;
  const Result real = on_real();
  if (!failed(real)) return real;
  const bool was_paused = mock_.pause_faults(true);
  ignore(undo());
  mock_.pause_faults(was_paused);
  return real == Result::out_of_memory ? real : agree(call, real);
}

template <class OnReal>
Result MirrorDriver::with_range(Address address, Bytes bytes, OnReal&& on_real) {
  const auto real = bytes == 0 ? Address{0} : translate(address, bytes);
  return real ? on_real(*real) : note_untranslatable();
}

template <class Handle, class Make, class Destroy>
Result MirrorDriver::create_twin(Call call, int device, Handle& handle,
                                 std::map<Handle, Twin<Handle>>& twins, Make&& make,
                                 Destroy destroy) {
  Handle made{};
  Handle real{};
  const Result result = acquire(
      call, [&] { return make(mock_, made); }, [&] { return make(real_, real); },
      [&] { return (mock_.*destroy)(device, made); });
  if (failed(result)) return result;
  twins[made] = {device, real};
  handle = made;
  return result;
}

template <class Kernel, class Parameter>
Result MirrorDriver::launch(Kernel kernel, int device, Address address, Bytes bytes,
                            Parameter parameter, Stream stream) {
  const Result answer = (mock_.*kernel)(device, address, bytes, parameter, stream);
  // A kernel that died on the mock is not run: the real context would be lost for the process.
  if (failed(answer) || mock_.is_lost(device)) return answer;
  return with_range(address, bytes, [&](Address real) {
    return agree("a kernel", (real_.*kernel)(device, real, bytes, parameter, translate(stream)));
  });
}

std::optional<Address> MirrorDriver::translate(Address address, Bytes bytes) const {
  auto it = regions_.upper_bound(address);
  if (it == regions_.begin()) return std::nullopt;
  --it;
  const Address shift = it->second.real - it->first;
  for (Address end = it->first; it != regions_.end(); ++it) {
    if (it->first != end || it->second.real != end + shift) break;
    end += it->second.bytes;
    if (end >= address + bytes) return address + shift;
  }
  return std::nullopt;
}

Address MirrorDriver::hint_for(Address address, Bytes bytes) const {
  if (const auto below = translate(address - 1, 1)) return *below + 1;
  const auto above = translate(address + bytes, 1);
  return above && *above > bytes ? *above - bytes : 0;
}

std::optional<Copy> MirrorDriver::translate(const Copy& copy) const {
  if (copy.bytes == 0) return Copy{};
  const auto from = translate(copy.from, copy.bytes);
  const auto to = translate(copy.to, copy.bytes);
  if (!from || !to) return std::nullopt;
  return Copy{*from, *to, copy.bytes};
}

Stream MirrorDriver::translate(Stream stream) const {
  const bool is_special = stream == Stream::legacy || stream == Stream::per_thread;
  return is_special ? stream : streams_.at(stream).real;
}

int MirrorDriver::device_count() { return std::min(mock_.device_count(), real_.device_count()); }
VirtualClock& MirrorDriver::clock() { return mock_.clock(); }

Result MirrorDriver::open(int device, DeviceInfo& info) {
  DeviceInfo real_info;
  const Result result = acquire(
      Call::open, [&] { return mock_.open(device, info); },
      [&] { return real_.open(device, real_info); }, [] { return Result::success; });
  if (!failed(result)) open_devices_.insert(device);
  return result;
}

Result MirrorDriver::free_bytes(int device, Bytes& bytes) {
  Bytes on_mock = 0;
  Bytes on_real = 0;
  Result result = mock_.free_bytes(device, on_mock);
  if (!failed(result)) result = agree(Call::free_bytes, real_.free_bytes(device, on_real));
  if (!failed(result)) bytes = std::min(on_mock, on_real);
  return result;
}

Result MirrorDriver::reserve(int device, Bytes bytes, Bytes alignment, Address hint,
                             Address& base) {
  Address made = 0;
  Address real = 0;
  const Result result = acquire(
      Call::reserve, [&] { return mock_.reserve(device, bytes, alignment, hint, made); },
      [&] {
        const Address real_hint = made == hint ? hint_for(made, bytes) : 0;
        return real_.reserve(device, bytes, alignment, real_hint, real);
      },
      [&] { return mock_.free_addresses(device, made, bytes); });
  if (failed(result)) return result;
  regions_.emplace(made, Region{device, real, bytes, true});
  base = made;
  return result;
}

Result MirrorDriver::free_addresses(int device, Address base, Bytes bytes) {
  if (const Result answer = mock_.free_addresses(device, base, bytes); failed(answer))
    return answer;
  return with_range(base, bytes, [&](Address real) {
    regions_.erase(base);
    return agree(Call::free_addresses, real_.free_addresses(device, real, bytes));
  });
}

Result MirrorDriver::create(int device, Bytes bytes, Memory& memory) {
  const auto make = [&](Testbed& on, Memory& made) { return on.create(device, bytes, made); };
  return create_twin(Call::create, device, memory, handles_, make, &Testbed::release);
}

Result MirrorDriver::release(int device, Memory memory) {
  if (const Result answer = mock_.release(device, memory); failed(answer)) return answer;
  const Memory real = handles_.at(memory).real;
  handles_.erase(memory);
  return agree(Call::release, real_.release(device, real));
}

Result MirrorDriver::map(int device, Address address, Bytes bytes, Bytes offset, Memory memory) {
  return acquire(
      Call::map, [&] { return mock_.map(device, address, bytes, offset, memory); },
      [&] {
        if (!handles_.contains(memory)) return note_untranslatable();
        return with_range(address, bytes, [&](Address real) {
          return real_.map(device, real, bytes, offset, handles_.at(memory).real);
        });
      },
      [&] { return mock_.unmap(device, address, bytes); });
}

Result MirrorDriver::unmap(int device, Address address, Bytes bytes) {
  if (const Result answer = mock_.unmap(device, address, bytes); failed(answer)) return answer;
  return with_range(address, bytes, [&](Address real) {
    return agree(Call::unmap, real_.unmap(device, real, bytes));
  });
}

Result MirrorDriver::set_access(int device, Address address, Bytes bytes) {
  return acquire(
      Call::set_access, [&] { return mock_.set_access(device, address, bytes); },
      [&] {
        return with_range(address, bytes,
                          [&](Address real) { return real_.set_access(device, real, bytes); });
      },
      // No call takes access back. The mock keeps it until the caller unmaps or tries again.
      [] { return Result::success; });
}

Result MirrorDriver::allocate(int device, Bytes bytes, Address& address) {
  Address made = 0;
  Address real = 0;
  const Result result = acquire(
      Call::allocate, [&] { return mock_.allocate(device, bytes, made); },
      [&] { return real_.allocate(device, bytes, real); },
      [&] {
        // The mock's free waits for the device, so the real one must be waited for as well.
        ignore(real_.synchronize_device(device));
        return mock_.free(device, made);
      });
  if (failed(result)) return result;
  regions_.emplace(made, Region{device, real, bytes, false});
  address = made;
  return result;
}

Result MirrorDriver::free(int device, Address address) {
  const Result answer = mock_.free(device, address);
  if (failed(answer) || address == 0) return answer;
  return with_range(address, 1, [&](Address real) {
    regions_.erase(address);
    return agree(Call::free, real_.free(device, real));
  });
}

Result MirrorDriver::create_event(int device, Event& event) {
  const auto make = [&](Testbed& on, Event& made) { return on.create_event(device, made); };
  return create_twin(Call::create_event, device, event, events_, make, &Testbed::destroy_event);
}

Result MirrorDriver::destroy_event(int device, Event event) {
  if (const Result answer = mock_.destroy_event(device, event); failed(answer)) return answer;
  const Event real = events_.at(event).real;
  events_.erase(event);
  return agree(Call::destroy_event, real_.destroy_event(device, real));
}

Result MirrorDriver::record_event(int device, Event event, Stream stream) {
  if (const Result answer = mock_.record_event(device, event, stream); failed(answer))
    return answer;
  return agree(Call::record_event,
               real_.record_event(device, events_.at(event).real, translate(stream)));
}

// The one call that asks the real driver first, since only it knows when work finishes.
Result MirrorDriver::query_event(int device, Event event) {
  const auto twin = events_.find(event);
  if (twin == events_.end()) return mock_.query_event(device, event);
  const Result real = real_.query_event(device, twin->second.real);
  if (!failed(real)) mock_.finish_event(event);
  const Result answer = mock_.query_event(device, event);
  if (failed(answer) && answer != Result::not_ready) return answer;
  if (real != Result::not_ready) return agree(Call::query_event, real);
  if (answer == Result::not_ready) return answer;
  // The mock was told that the work is done, and has now told the host.
  return agree(Call::query_event, real_.synchronize_event(device, twin->second.real));
}

Result MirrorDriver::synchronize_event(int device, Event event) {
  if (const Result answer = mock_.synchronize_event(device, event); failed(answer)) return answer;
  return agree(Call::synchronize_event, real_.synchronize_event(device, events_.at(event).real));
}

Result MirrorDriver::wait_event(int device, Stream stream, Event event) {
  if (const Result answer = mock_.wait_event(device, stream, event); failed(answer)) return answer;
  return agree(Call::wait_event,
               real_.wait_event(device, translate(stream), events_.at(event).real));
}

Result MirrorDriver::create_stream(int device, StreamKind kind, Stream& stream) {
  const auto make = [&](Testbed& on, Stream& made) { return on.create_stream(device, kind, made); };
  return create_twin(Call::create_stream, device, stream, streams_, make, &Testbed::destroy_stream);
}

Result MirrorDriver::destroy_stream(int device, Stream stream) {
  if (const Result answer = mock_.destroy_stream(device, stream); failed(answer)) return answer;
  const Stream real = translate(stream);
  streams_.erase(stream);
  return agree(Call::destroy_stream, real_.destroy_stream(device, real));
}

Result MirrorDriver::synchronize_stream(int device, Stream stream) {
  if (const Result answer = mock_.synchronize_stream(device, stream); failed(answer)) return answer;
  return agree(Call::synchronize_stream, real_.synchronize_stream(device, translate(stream)));
}

Result MirrorDriver::synchronize_device(int device) {
  if (const Result answer = mock_.synchronize_device(device); failed(answer)) return answer;
  return agree(Call::synchronize_device, real_.synchronize_device(device));
}

Result MirrorDriver::copy(int device, const Copy& copy, Stream stream) {
  if (const Result answer = mock_.copy(device, copy, stream); failed(answer)) return answer;
  const auto real = translate(copy);
  if (!real) return note_untranslatable();
  return agree(Call::copy, real_.copy(device, *real, translate(stream)));
}

Result MirrorDriver::move(int device, std::span<const Copy> batch) {
  if (const Result answer = mock_.move(device, batch); failed(answer)) return answer;
  std::vector<Copy> real_batch;
  for (const Copy& copy : batch) {
    const auto real = translate(copy);
    if (!real) return note_untranslatable();
    real_batch.push_back(*real);
  }
  return agree("a move", real_.move(device, real_batch));
}

Result MirrorDriver::fill(int device, Address address, Bytes bytes, Tag tag, Stream stream) {
  return launch(&Testbed::fill, device, address, bytes, tag, stream);
}

Result MirrorDriver::compare(int device, Address address, Bytes bytes, Tag tag, Stream stream) {
  return launch(&Testbed::compare, device, address, bytes, tag, stream);
}

Result MirrorDriver::use(int device, Address address, Bytes bytes, std::chrono::microseconds time,
                         Stream stream) {
  return launch(&Testbed::use, device, address, bytes, time, stream);
}

Result MirrorDriver::take_wrong_bytes(int device, Bytes& bytes) {
  Bytes on_mock = 0;
  if (const Result answer = mock_.take_wrong_bytes(device, on_mock); failed(answer)) return answer;
  return agree(Call::synchronize_device, real_.take_wrong_bytes(device, bytes));
}

}  // namespace vmmref
