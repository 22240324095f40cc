// The promises of the public class that no program can ask about: wrong arguments, destruction,
// callbacks, the kinds of error, and dry runs that span devices.
#include <array>

#include "program/settings.h"
#include "properties.h"
#include "vmmref/allocator.h"
#include "vmmref/mock_driver.h"

namespace vmmref {
namespace {

using Code = Status::Code;

constexpr int kDevices = 2;
constexpr Bytes kCapacityBytes = 8 * MiB;

Config any_config(Choices& choices) {
  Config config = parse_config(choices.among(kTrialSettings)).value();
  config.system_path |= choices.one_in(4);
  // Padding that the device cannot back in full makes a request create pages and release them.
  if (choices.one_in(3)) config.growth_padding_bytes = kCapacityBytes;
  return config;
}

PlannedRequest any_request(Choices& choices) {
  const auto device = static_cast<int>(choices.below(kDevices));
  return {{(1 + choices.below(12)) * 256 * KiB, Stream::legacy, device}, choices.one_in(2)};
}

/// An allocator on two small devices after a few requests, with work queued on each block.
struct UsedAllocator {
  explicit UsedAllocator(Choices& choices) : allocator(std::in_place, mock, any_config(choices)) {
    for (std::uint64_t count = choices.below(10); count != 0; --count) {
      const bool keep = !choices.one_in(3);
      serve(any_request(choices), keep);
      if (choices.one_in(4)) free_oldest_pointer();
      if (choices.one_in(8)) RC_ASSERT(allocator->compact(0).ok());
    }
  }

  bool serve(const PlannedRequest& planned, bool keep) {
    const Request& request = planned.request;
    if (planned.movable) {
      const Expected<Handle> handle = allocator->allocate_movable(request);
      if (!handle.ok()) return false;
      use(allocator->address(handle.value()).value(), request);
      (keep ? handles : freed_handles).push_back(handle.value());
      return keep || allocator->free(handle.value()).ok();
    }
    const Expected<Address> address = allocator->allocate(request);
    if (!address.ok()) return false;
    use(address.value(), request);
    if (keep) pointers.emplace_back(address.value(), request.device);
    return keep || allocator->free(address.value(), request.device).ok();
  }

  /// Gives the address that was freed, and its device.
  std::optional<std::pair<Address, int>> free_oldest_pointer() {
    if (pointers.empty()) return std::nullopt;
    const std::pair<Address, int> oldest = pointers.front();
    pointers.erase(pointers.begin());
    RC_ASSERT(allocator->free(oldest.first, oldest.second).ok());
    return oldest;
  }

  void use(Address address, const Request& request) {
    RC_ASSERT(mock.use(request.device, address, request.bytes, {}, request.stream) ==
              Result::success);
  }

  auto state() const {
    std::vector<std::tuple<Stats, std::size_t, std::vector<Block>>> pools;
    for (int device = 0; device < kDevices; ++device) {
      Snapshot snapshot;
      allocator->take_snapshot(snapshot, device);
      for (const Snapshot::Pool& pool : snapshot.pools) {
        pools.emplace_back(snapshot.stats, snapshot.handles.size(), pool.blocks);
      }
    }
    return std::pair(mock.calls(), pools);
  }

  MockDriver mock{{.devices = kDevices, .capacity_bytes = kCapacityBytes}};
  std::optional<Allocator> allocator;
  std::vector<std::pair<Address, int>> pointers;
  std::vector<Handle> handles;
  std::vector<Handle> freed_handles;
};

void a_wrong_argument_is_refused_and_changes_nothing() {
  RapidChoices choices;
  UsedAllocator used(choices);
  Allocator& allocator = *used.allocator;
  const auto dangling = used.free_oldest_pointer();
  const auto before = used.state();
  const auto refused = [&](const Status& status) {
    const bool unchanged = used.state() == before;
    RC_ASSERT(status.code() == Code::invalid_argument);
    RC_ASSERT(unchanged);
  };

  const int absent = choices.among(std::array{-1, kDevices, 1 << 30});
  const Address nowhere = choices.among(std::array{Address{1}, ~Address{0}});
  for (const Request& request : {Request{1, Stream::legacy, absent}, {1, Stream::per_thread}}) {
    refused(allocator.allocate(request).status());
    refused(allocator.allocate_movable(request).status());
    refused(allocator.fits(std::array{PlannedRequest{request}}).status());
    refused(allocator.retire_stream(request.stream, request.device));
    refused(allocator.record_stream(nowhere, request.stream, request.device));
  }
  for (const int device : {0, absent}) {
    refused(allocator.free(nowhere, device));
    refused(allocator.record_stream(nowhere, Stream::legacy, device));
    used.freed_handles.push_back({1000 + choices.below(1000), device});
  }
  if (dangling) {
    refused(allocator.free(dangling->first, dangling->second));
    refused(allocator.record_stream(dangling->first, Stream::legacy, dangling->second));
  }
  refused(allocator.open(absent));
  refused(allocator.trim(absent));
  refused(allocator.compact(absent).status());
  for (const auto& [address, device] : used.pointers) {
    refused(allocator.free(address + 1 + choices.below(1024), device));
    refused(allocator.free(address, 1 - device));
  }
  for (const Handle handle : used.handles) {
    refused(allocator.unpin(handle));
    refused(allocator.free(allocator.address(handle).value(), handle.device));
  }
  for (const Handle handle : used.freed_handles) {
    refused(allocator.free(handle));
    refused(allocator.address(handle).status());
    refused(allocator.pin(handle).status());
    refused(allocator.unpin(handle));
  }
}

void destruction_is_legal_under_any_fault_and_complete_under_none() {
  RapidChoices choices;
  UsedAllocator used(choices);
  if (choices.one_in(2)) used.mock.inject({Call::any, 1 + choices.below(8), choices.one_in(2)});
  used.allocator.reset();
  for (const Note& note : used.mock.take_notes()) RC_FAIL(note.text);
  for (int device = 0; device < kDevices && used.mock.faults_fired() == 0; ++device) {
    const Ledger left = used.mock.ledger(device);
    RC_ASSERT(left.held_bytes + left.address_bytes + left.events == 0U);
  }
}

void a_dry_run_over_several_devices_foretells_the_real_one() {
  RapidChoices choices;
  UsedAllocator used(choices);
  std::vector<PlannedRequest> batch(choices.below(7));
  for (PlannedRequest& planned : batch) planned = any_request(choices);
  const bool foretold = used.allocator->fits(batch).value();
  const auto serve = [&](const PlannedRequest& planned) { return used.serve(planned, true); };
  RC_ASSERT(std::all_of(batch.begin(), batch.end(), serve) == foretold);
}

void a_driver_error_is_not_taken_for_a_full_device() {
  RapidChoices choices;
  MockDriver mock({.devices = kDevices, .capacity_bytes = kCapacityBytes});
  Allocator allocator(mock, {.system_path = choices.one_in(4)});
  const Call call = choices.among(
      std::array{Call::reserve, Call::create, Call::map, Call::set_access, Call::allocate});
  mock.inject({call, 1 + choices.below(2), false,
               choices.among(std::array{Result::unknown, Result::not_permitted})});
  const PlannedRequest planned = any_request(choices);
  const Status status = choices.one_in(2) ? allocator.fits({&planned, 1}).status()
                                          : allocator.allocate(planned.request).status();
  RC_ASSERT(status.code() == (mock.faults_fired() != 0 ? Code::driver_error : Code::ok));
}

void a_lost_device_refuses_all_but_frees_without_asking_the_driver() {
  RapidChoices choices;
  UsedAllocator used(choices);
  Allocator& allocator = *used.allocator;
  RC_ASSERT(allocator.open(0).ok());
  used.mock.inject({Call::synchronize_stream, 1, false, Result::illegal_address});
  RC_ASSERT(allocator.retire_stream(Stream::legacy).code() == Code::device_lost);

  const std::uint64_t calls = used.mock.calls();
  const PlannedRequest planned{{1 + choices.below(kCapacityBytes)}};
  for (const Status& status :
       {allocator.open(), allocator.allocate(planned.request).status(), allocator.trim(),
        allocator.compact().status(), allocator.fits({&planned, 1}).status(),
        allocator.retire_stream(Stream::legacy)}) {
    RC_ASSERT(status.code() == Code::device_lost);
  }
  RC_ASSERT(used.mock.calls() == calls);
  for (const Handle handle : used.handles) RC_ASSERT(allocator.free(handle).ok());
}

void a_snapshot_says_whether_the_device_is_open_and_has_addresses() {
  RapidChoices choices;
  MockDriver mock({.devices = kDevices, .capacity_bytes = kCapacityBytes});
  Allocator allocator(mock, any_config(choices));
  std::array<bool, kDevices> asked{};
  Snapshot snapshot;
  for (std::uint64_t count = choices.below(8); count != 0; --count) {
    const Request request = any_request(choices).request;
    if (choices.one_in(2)) {
      RC_ASSERT(allocator.trim(request.device).ok());
    } else {
      const Expected<Address> address = allocator.allocate(request);
      if (address.ok()) RC_ASSERT(allocator.free(address.value(), request.device).ok());
      asked.at(request.device) = true;
    }
    allocator.take_snapshot(snapshot, request.device);
    RC_ASSERT(snapshot.opened == asked.at(request.device));
    RC_ASSERT((snapshot.base != 0) == (mock.ledger(request.device).address_bytes != 0));
  }
}

void the_oom_callback_is_called_again_only_if_it_helped() {
  RapidChoices choices;
  MockDriver mock({.capacity_bytes = kCapacityBytes});
  std::vector<Address> victims;
  std::size_t calls = 0;
  const auto on_oom = [&](Allocator& allocator) {
    ++calls;
    if (!victims.empty()) {
      RC_ASSERT(allocator.free(victims.back()).ok());
      victims.pop_back();
    }
    RC_ASSERT(!allocator.allocate({2 * kCapacityBytes}).ok());
  };
  Allocator allocator(mock, {},
                      {.on_oom = [&](const OomReport& /*report*/) { on_oom(allocator); }});
  const std::size_t count = choices.below(6);
  while (victims.size() < count) victims.push_back(allocator.allocate({1 * MiB}).value());
  const Status status = allocator.allocate({2 * kCapacityBytes}).status();
  RC_ASSERT(calls == count + 1);
  RC_ASSERT(status.report() != nullptr);
  RC_ASSERT(status.report()->tried.callback);
}

}  // namespace

bool check_contracts() {
  bool held = rc::check("a wrong argument is refused and changes nothing",
                        a_wrong_argument_is_refused_and_changes_nothing);
  held &= rc::check("destruction is legal under any fault, and complete under none",
                    destruction_is_legal_under_any_fault_and_complete_under_none);
  held &= rc::check("a dry run over several devices foretells the real one",
                    a_dry_run_over_several_devices_foretells_the_real_one);
  held &= rc::check("a driver error is not taken for a full device",
                    a_driver_error_is_not_taken_for_a_full_device);
  held &= rc::check("a lost device refuses all but frees, without asking the driver",
                    a_lost_device_refuses_all_but_frees_without_asking_the_driver);
  held &= rc::check("a snapshot says whether the device is open and has addresses",
                    a_snapshot_says_whether_the_device_is_open_and_has_addresses);
  held &= rc::check("the OOM callback is called again only if it helped",
                    the_oom_callback_is_called_again_only_if_it_helped);
  return held;
}

}  // namespace vmmref
