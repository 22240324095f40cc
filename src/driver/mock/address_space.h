#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "driver/mock/range_map.h"
#include "vmmref/mock_driver.h"

namespace vmmref::mock {

/// Part of an address range, and where it lies in one imaginary physical space shared by all
/// devices. Physical positions are never reused.
struct Extent {
  Address address = 0;
  std::uint64_t physical = 0;
  Bytes bytes = 0;
};

/// The driver's answer to a call, and what was wrong with the call, if anything.
struct Answer {
  Result result = Result::success;
  const char* misuse = nullptr;

  bool ok() const { return result == Result::success; }
};

inline constexpr Bytes kPage = MockDriver::kGranularityBytes;
inline constexpr Answer kNoRoom{Result::out_of_memory};
constexpr Answer invalid(const char* misuse) { return {Result::invalid_value, misuse}; }
constexpr Bytes round_up(Bytes bytes, Bytes unit) { return (bytes + unit - 1) / unit * unit; }

/// Reservations, physical handles, mappings and access rights: the rules of the memory calls.
class AddressSpace {
 public:
  explicit AddressSpace(const MockConfig& config);

  Answer reserve(int device, Bytes bytes, Bytes alignment, Address hint, Address& base);
  Answer free_addresses(Address base, Bytes bytes);
  Answer create(int device, Bytes bytes, Memory& memory);
  Answer release(Memory memory);
  Answer map(Address address, Bytes bytes, Bytes offset, Memory memory, bool& remaps);
  Answer unmap(Address address, Bytes bytes);
  Answer retain(Address address, Memory& memory);
  Answer set_access(int device, Address address, Bytes bytes, Protection protection);
  Answer allocate(int device, Bytes bytes, Address& address);
  Answer free(Address address);
  /// Adds to, or takes from, the exports and imports that hold the memory.
  void pin(Memory memory, int change);
  Memory import_memory(int device, Memory origin, Bytes bytes);
  Answer import_block(int device, Address origin, Bytes bytes, Address& address);
  Answer close_block(Address address);
  void set_peer_access(int device, int peer, bool enabled);

  bool is_in_use(Memory memory) const;
  Memory origin_of(Memory memory) const;
  void occupy(int device, Bytes bytes) { devices_.at(device).occupied_bytes = bytes; }
  /// What is left of the capacity.
  Bytes room_bytes(int device) const;
  bool can_allocate(int device, Bytes bytes) const;
  bool can_reserve(Bytes bytes) const { return bytes <= config_.address_bytes - reserved_bytes_; }
  Ledger ledger(int device) const;
  Bytes take_peak_bytes(int device);
  bool is_accessible(int device, Address address, Bytes bytes,
                     Protection needed = Protection::read_write) const;
  std::optional<Located> locate(Address address) const;
  std::optional<AddressRange> range_at(Address address) const;
  std::optional<int> device_of(Memory memory) const;
  Bytes size_of(Memory memory) const;
  /// The size of the cuMemAlloc block that starts here, and its device; 0 if there is none.
  Bytes allocation_at(Address address, int& device) const;
  std::vector<AddressRange> aliases(Address address, Bytes bytes) const;
  void list_mappings(int device, std::vector<Mapping>& mappings) const;
  void list_handles(int device, std::vector<Memory>& handles) const;

  /// Calls `visit(extent)` for each mapped part of the range.
  template <class Visit>
  void for_each_extent(Address address, Bytes bytes, Visit&& visit) const {
    views_.for_each(address, address + bytes, [&](Address begin, Address end, const View& view) {
      visit(Extent{begin, begin + view.to_physical, end - begin});
    });
  }

  /// Physical ranges that have gone back to the device. The caller clears the list.
  std::vector<Extent>& returned() { return returned_; }

 private:
  struct Device {
    Bytes occupied_bytes = 0;
    Bytes handle_bytes = 0;
    Bytes address_bytes = 0;
    /// cuMemAlloc: as asked for, and as charged for large blocks and for those that share pages.
    Bytes asked_bytes = 0;
    Bytes large_bytes = 0;
    Bytes small_bytes = 0;
    Bytes peak_bytes = 0;
    /// One bit for each other device that reaches its blocks of cuMemAlloc.
    std::uint64_t peers = 0;

    void charge(Bytes bytes, bool add);
    Bytes held_bytes() const { return handle_bytes + asked_bytes; }
    void note_peak() { peak_bytes = std::max(peak_bytes, held_bytes()); }
    Bytes used_bytes() const;
  };
  struct Reservation {
    Bytes bytes;
    int device;
  };
  struct Handle {
    int device;
    Bytes bytes;
    std::uint64_t physical;
    int mappings = 0;
    /// From cuMemCreate and cuMemRetainAllocationHandle, less those released.
    int references = 1;
    bool was_mapped = false;
    int pins = 0;
    /// Set for an import: the handle that it pins, or none.
    std::optional<Memory> origin{};
  };
  struct Mapped {
    Bytes bytes;
    Memory memory;
    int device;
    bool is_import = false;
  };
  struct View {
    /// Added to an address, modulo 2^64, it gives the physical position.
    std::uint64_t to_physical = 0;
    /// One bit for each device that may read, and that may write too.
    std::uint64_t readers = 0;
    std::uint64_t writers = 0;

    bool operator==(const View&) const = default;
  };
  /// How a range lies over the mappings.
  struct Coverage {
    Bytes mapped_bytes = 0;
    bool cuts_a_mapping = false;
    bool has_plain_allocation = false;
  };

  Coverage coverage(Address address, Bytes bytes) const;
  /// The highest that overlaps the range.
  std::optional<AddressRange> reservation_at(Address address, Bytes bytes = 1) const;
  Address find_addresses(Bytes bytes, Bytes alignment) const;
  Address find_plain_addresses(Bytes bytes, Bytes unit);
  std::uint64_t take_physical(Bytes bytes);
  void return_if_unused(std::map<Memory, Handle>::iterator handle);

  MockConfig config_;
  /// Where cuMemAlloc's blocks lie, and where reservations do.
  AddressRange plain_;
  AddressRange reservable_;
  std::vector<Device> devices_;
  std::map<Address, Reservation> reservations_;
  Bytes reserved_bytes_ = 0;
  std::map<Memory, Handle> handles_;
  std::map<Address, Mapped> mappings_;
  /// The mappings again, with physically adjacent ones joined, so that a large range is few pieces.
  RangeMap<View> views_;
  /// Mappings beyond the first of each handle, and imports.
  std::uint64_t alias_count_ = 0;
  std::uint64_t last_handle_ = 0;
  std::uint64_t next_physical_ = 0;
  Bytes plain_addresses_used_ = 0;
  std::vector<Extent> returned_;
};

}  // namespace vmmref::mock
