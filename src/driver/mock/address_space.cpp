#include "driver/mock/address_space.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace vmmref::mock {
namespace {

constexpr Address kLowest = 4 * GiB;
/// cuMemAlloc packs blocks up to this size into shared pages.
constexpr Bytes kLargestShared = 1 * MiB;
constexpr Bytes kPlainAlignment = 512;

constexpr bool starts_on_a_page(Address address, Bytes bytes) {
  return address % kPage == 0 && address + bytes > address;
}
constexpr bool is_whole_pages(Address address, Bytes bytes) {
  return starts_on_a_page(address, bytes) && bytes % kPage == 0;
}
constexpr Answer forgiven(const char* misuse) { return {Result::success, misuse}; }
constexpr Answer kNoVmm{Result::not_supported};

/// Allocators keep tags in a pointer's upper bits, so addresses stay below 2^47 as real ones do,
/// unless the mock is set to be larger than that allows.
bool fits_real_addresses(const MockConfig& config) {
  return config.address_bytes <= 120 * TiB &&
         config.capacity_bytes * static_cast<Bytes>(config.devices) <= 2 * TiB;
}

}  // namespace

AddressSpace::AddressSpace(const MockConfig& config)
    : config_(config),
      plain_{kLowest, fits_real_addresses(config) ? 5 * TiB : Address{1} << 56},
      reservable_{plain_.end, fits_real_addresses(config) ? 126 * TiB : Address{1} << 57},
      devices_(static_cast<std::size_t>(config.devices)) {}

void AddressSpace::Device::charge(Bytes bytes, bool add) {
  const bool shared = bytes <= kLargestShared;
  Bytes& account = shared ? small_bytes : large_bytes;
  const Bytes charged = round_up(bytes, shared ? kPlainAlignment : kPage);
  account = add ? account + charged : account - charged;
  asked_bytes = add ? asked_bytes + bytes : asked_bytes - bytes;
  note_peak();
}

Bytes AddressSpace::Device::used_bytes() const {
  return handle_bytes + large_bytes + round_up(small_bytes, kPage);
}

Bytes AddressSpace::room_bytes(int device) const {
  const Device& state = devices_.at(device);
  const Bytes unused = config_.capacity_bytes - state.used_bytes();
  return unused - std::min(unused, state.occupied_bytes);
}

bool AddressSpace::can_allocate(int device, Bytes bytes) const {
  if (bytes > config_.capacity_bytes) return false;
  Device after = devices_.at(device);
  after.charge(bytes, true);
  return after.used_bytes() - devices_.at(device).used_bytes() <= room_bytes(device);
}

Ledger AddressSpace::ledger(int device) const {
  const Device& state = devices_.at(device);
  return {state.held_bytes(), state.address_bytes, 0, state.used_bytes()};
}

Bytes AddressSpace::take_peak_bytes(int device) {
  Device& state = devices_.at(device);
  return std::exchange(state.peak_bytes, state.held_bytes());
}

std::optional<AddressRange> AddressSpace::reservation_at(Address address, Bytes bytes) const {
  const auto next = reservations_.lower_bound(address + bytes);
  if (next == reservations_.begin()) return std::nullopt;
  const auto& [base, reservation] = *std::prev(next);
  if (base + reservation.bytes <= address) return std::nullopt;
  return AddressRange{base, base + reservation.bytes};
}

Address AddressSpace::find_addresses(Bytes bytes, Bytes alignment) const {
  Address found = 0;
  const auto consider = [&](Address begin, Address end) {
    const Address lowest = round_up(begin, alignment);
    if (lowest > end || end - lowest < bytes) return;
    if (config_.descending_addresses) {
      found = (end - bytes) / alignment * alignment;
    } else if (found == 0) {
      found = lowest;
    }
  };
  Address gap_begin = reservable_.begin;
  for (const auto& [base, reservation] : reservations_) {
    consider(gap_begin, base);
    gap_begin = base + reservation.bytes;
  }
  consider(gap_begin, reservable_.end);
  return found;
}

Answer AddressSpace::reserve(int device, Bytes bytes, Bytes alignment, Address hint,
                             Address& base) {
  if (!config_.has_vmm) return kNoVmm;
  if (!is_whole_pages(0, bytes)) return invalid("the size is not a multiple of the granularity");
  if (alignment != 0 && !std::has_single_bit(alignment)) {
    return invalid("the alignment is not a power of two");
  }
  if (hint % kPage != 0) return invalid("the hint is off the granularity");
  if (!can_reserve(bytes) || bytes > reservable_.end) return kNoRoom;
  alignment = std::max(alignment, kPage);
  const bool hint_is_good = hint >= reservable_.begin && hint <= reservable_.end - bytes &&
                            hint % alignment == 0 && !reservation_at(hint, bytes);
  const Address found = hint_is_good ? hint : find_addresses(bytes, alignment);
  if (found == 0) return kNoRoom;
  base = found;
  reservations_.emplace(base, Reservation{bytes, device});
  reserved_bytes_ += bytes;
  devices_.at(device).address_bytes += bytes;
  return {};
}

Answer AddressSpace::free_addresses(Address base, Bytes bytes) {
  const auto it = reservations_.find(base);
  if (it == reservations_.end()) return invalid("no reservation starts at this address");
  if (it->second.bytes != bytes) return invalid("the size is not that of the reservation");
  if (coverage(base, bytes).mapped_bytes != 0) return invalid("the range still has mappings");
  reserved_bytes_ -= bytes;
  devices_.at(it->second.device).address_bytes -= bytes;
  reservations_.erase(it);
  return {};
}

std::uint64_t AddressSpace::take_physical(Bytes bytes) {
  next_physical_ += bytes;
  return next_physical_ - bytes;
}

Answer AddressSpace::create(int device, Bytes bytes, Memory& memory) {
  if (!config_.has_vmm) return kNoVmm;
  if (!is_whole_pages(0, bytes)) return invalid("the size is not a multiple of the granularity");
  if (bytes > room_bytes(device)) return kNoRoom;
  memory = Memory{++last_handle_};
  handles_.emplace_hint(handles_.end(), memory, Handle{device, bytes, take_physical(bytes)});
  devices_.at(device).handle_bytes += bytes;
  devices_.at(device).note_peak();
  return {};
}

void AddressSpace::return_if_unused(std::map<Memory, Handle>::iterator handle) {
  const Handle gone = handle->second;
  if (gone.references != 0 || gone.mappings != 0 || gone.pins != 0) return;
  handles_.erase(handle);
  if (gone.origin) --alias_count_;
  if (gone.origin.value_or(Memory::none) != Memory::none) return pin(*gone.origin, -1);
  if (!gone.origin) devices_.at(gone.device).handle_bytes -= gone.bytes;
  returned_.push_back({0, gone.physical, gone.bytes});
}

Answer AddressSpace::release(Memory memory) {
  const auto it = handles_.find(memory);
  if (it == handles_.end() || it->second.references == 0)
    return invalid("the handle does not exist");
  --it->second.references;
  return_if_unused(it);
  return {};
}

Answer AddressSpace::retain(Address address, Memory& memory) {
  const std::optional<Located> found = locate(address);
  // Not misuse: this is how a program asks whether a pointer came from cuMemMap.
  if (!found || found->mapping.memory == Memory::none) return {Result::invalid_value};
  memory = found->mapping.memory;
  ++handles_.at(memory).references;
  return {};
}

std::optional<Located> AddressSpace::locate(Address address) const {
  const auto next = mappings_.upper_bound(address);
  if (next == mappings_.begin()) return std::nullopt;
  const auto& [base, mapped] = *std::prev(next);
  if (address - base >= mapped.bytes) return std::nullopt;
  Located found{{base, mapped.bytes, mapped.memory}, mapped.device, {base, base + mapped.bytes}};
  if (mapped.memory != Memory::none) found.range = reservation_at(base).value_or(found.range);
  return found;
}

std::optional<AddressRange> AddressSpace::range_at(Address address) const {
  const std::optional<Located> found = locate(address);
  return found ? found->range : reservation_at(address);
}

std::optional<int> AddressSpace::device_of(Memory memory) const {
  const auto it = handles_.find(memory);
  return it != handles_.end() ? std::optional(it->second.device) : std::nullopt;
}

Bytes AddressSpace::size_of(Memory memory) const {
  const auto it = handles_.find(memory);
  return it == handles_.end() ? 0 : it->second.bytes;
}

AddressSpace::Coverage AddressSpace::coverage(Address address, Bytes bytes) const {
  Coverage found;
  auto it = mappings_.upper_bound(address);
  if (it != mappings_.begin()) --it;
  for (; it != mappings_.end() && it->first < address + bytes; ++it) {
    const Address end = it->first + it->second.bytes;
    if (end <= address) continue;
    found.mapped_bytes += it->second.bytes;
    found.cuts_a_mapping |= it->first < address || end > address + bytes;
    found.has_plain_allocation |= it->second.memory == Memory::none;
  }
  return found;
}

Answer AddressSpace::map(Address address, Bytes bytes, Bytes offset, Memory memory, bool& remaps) {
  if (!starts_on_a_page(address, bytes)) return invalid("the range is empty or starts off a page");
  const auto it = handles_.find(memory);
  if (it == handles_.end()) return invalid("the handle does not exist");
  Handle& handle = it->second;
  if (offset != 0 || bytes != handle.bytes) {
    return {Result::not_supported, "a handle maps only whole and at offset 0"};
  }
  const std::optional<AddressRange> reservation = reservation_at(address);
  if (!reservation) return invalid("the address is not reserved");
  if (coverage(address, bytes).mapped_bytes != 0) return invalid("the range is mapped already");

  mappings_.emplace(address, Mapped{bytes, memory, handle.device, handle.origin.has_value()});
  views_.assign(address, address + bytes, {handle.physical - address, 0, 0});
  remaps = std::exchange(handle.was_mapped, true);
  if (handle.mappings++ != 0) ++alias_count_;
  if (address + bytes > reservation->end) {
    return forgiven("the range runs past the end of its reservation");
  }
  return handle.references == 0 ? forgiven("the handle has been released") : Answer{};
}

Answer AddressSpace::unmap(Address address, Bytes bytes) {
  if (!starts_on_a_page(address, bytes)) return invalid("the range is empty or starts off a page");
  const Coverage found = coverage(address, bytes);
  if (found.has_plain_allocation) return invalid("the range came from cuMemAlloc");
  if (!reservation_at(address)) return invalid("the address is not reserved");
  if (found.cuts_a_mapping) return invalid("a mapping unmaps only whole");

  auto it = mappings_.lower_bound(address);
  for (; it != mappings_.end() && it->first < address + bytes; it = mappings_.erase(it)) {
    const auto handle = handles_.find(it->second.memory);
    if (--handle->second.mappings != 0) --alias_count_;
    return_if_unused(handle);
  }
  views_.erase(address, address + bytes);
  return found.mapped_bytes == bytes ? Answer{} : forgiven("part of the range is not mapped");
}

Answer AddressSpace::set_access(int device, Address address, Bytes bytes, Protection protection) {
  if (!is_whole_pages(address, bytes)) return invalid("the range is off the granularity");
  const Coverage found = coverage(address, bytes);
  if (found.has_plain_allocation) return invalid("the range came from cuMemAlloc");
  if (found.cuts_a_mapping) return invalid("access is set only on whole mappings");
  if (!mappings_.contains(address) || coverage(address + bytes - 1, 1).mapped_bytes == 0) {
    return invalid("an end of the range is not mapped");
  }

  // The driver stops at the first hole, and still reports success.
  Address end = address;
  for (auto it = mappings_.find(address); end < address + bytes && it->first == end; ++it) {
    end += it->second.bytes;
  }
  const std::uint64_t bit = std::uint64_t{1} << device;
  views_.update(address, end, [&](View& view) {
    view.readers = protection == Protection::none ? view.readers & ~bit : view.readers | bit;
    view.writers = protection == Protection::read_write ? view.writers | bit : view.writers & ~bit;
  });
  return end == address + bytes ? Answer{} : forgiven("the range has a hole, where access ends");
}

// Addresses are not used again until all have been, so a stale pointer is seen as such.
Address AddressSpace::find_plain_addresses(Bytes bytes, Bytes unit) {
  for (int lap = 0; lap < 2; ++lap, plain_addresses_used_ = 0) {
    for (Bytes begin = round_up(plain_addresses_used_, unit);
         begin + bytes <= plain_.end - plain_.begin; begin += kPage) {
      const Address address =
          config_.descending_addresses ? plain_.end - begin - bytes : plain_.begin + begin;
      if (coverage(address, bytes).mapped_bytes != 0) continue;
      plain_addresses_used_ = begin + bytes;
      return address;
    }
  }
  return 0;
}

Answer AddressSpace::allocate(int device, Bytes bytes, Address& address) {
  if (bytes == 0) return {Result::invalid_value};
  if (!can_allocate(device, bytes)) return kNoRoom;
  const Bytes unit = bytes <= kLargestShared ? kPlainAlignment : kPage;
  const Address found = find_plain_addresses(round_up(bytes, unit), unit);
  if (found == 0) return kNoRoom;
  address = found;
  mappings_.emplace(address, Mapped{bytes, Memory::none, device});
  const std::uint64_t users = std::uint64_t{1} << device | devices_.at(device).peers;
  views_.assign(address, address + bytes, {take_physical(bytes) - address, users, users});
  devices_.at(device).charge(bytes, true);
  return {};
}

Bytes AddressSpace::allocation_at(Address address, int& device) const {
  const auto it = mappings_.find(address);
  if (it == mappings_.end() || it->second.memory != Memory::none || it->second.is_import) return 0;
  device = it->second.device;
  return it->second.bytes;
}

Answer AddressSpace::free(Address address) {
  if (address == 0) return {};
  int device = 0;
  const Bytes bytes = allocation_at(address, device);
  if (bytes == 0) return invalid("the address did not come from cuMemAlloc");
  for_each_extent(address, bytes, [&](const Extent& extent) { returned_.push_back(extent); });
  mappings_.erase(address);
  views_.erase(address, address + bytes);
  devices_.at(device).charge(bytes, false);
  return {};
}

bool AddressSpace::is_accessible(int device, Address address, Bytes bytes,
                                 Protection needed) const {
  Bytes accessible = 0;
  views_.for_each(address, address + bytes, [&](Address begin, Address end, const View& view) {
    const std::uint64_t allowed = needed == Protection::read_write ? view.writers : view.readers;
    if (((allowed >> device) & 1) != 0) accessible += end - begin;
  });
  return accessible == bytes;
}

std::vector<AddressRange> AddressSpace::aliases(Address address, Bytes bytes) const {
  std::vector<AddressRange> found;
  if (alias_count_ == 0) return found;
  for_each_extent(address, bytes, [&](const Extent& own) {
    for_each_extent(0, reservable_.end, [&](const Extent& other) {
      const std::uint64_t begin = std::max(own.physical, other.physical);
      const std::uint64_t end = std::min(own.physical + own.bytes, other.physical + other.bytes);
      const Address shift = other.address - other.physical;
      if (begin < end && shift != own.address - own.physical) {
        found.push_back({begin + shift, end + shift});
      }
    });
  });
  return found;
}

void AddressSpace::list_mappings(int device, std::vector<Mapping>& mappings) const {
  mappings.clear();
  for (const auto& [address, mapped] : mappings_) {
    if (mapped.device == device && !mapped.is_import)
      mappings.push_back({address, mapped.bytes, mapped.memory});
  }
}

void AddressSpace::list_handles(int device, std::vector<Memory>& handles) const {
  handles.clear();
  for (const auto& [memory, handle] : handles_) {
    if (handle.device == device && handle.references != 0 && !handle.origin)
      handles.push_back(memory);
  }
}

}  // namespace vmmref::mock
