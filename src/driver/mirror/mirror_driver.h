// Lets checkers, which inspect the mock, watch a run on a real GPU.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string_view>

#include "vmmref/mock_driver.h"

namespace vmmref {

/// Gives each call to the mock and, if the mock accepts it, to the real driver. The caller sees the
/// mock's addresses, handles, streams and events.
///
/// If the real driver has no memory for what the mock granted, the mock gives it back and the
/// answer is out_of_memory. Any other disagreement is noted as misuse, with the real code as the
/// answer. A range that is not in one piece on the real side is noted too, as not_supported.
///
/// Both drivers must outlive the mirror. For one thread.
class MirrorDriver final : public Testbed {
 public:
  MirrorDriver(Testbed& real, MockDriver& mock) : real_(real), mock_(mock) {}
  MirrorDriver(const MirrorDriver&) = delete;
  MirrorDriver& operator=(const MirrorDriver&) = delete;
  /// Gives back what is still held on the real side, as a caller cannot once the mock is lost.
  ~MirrorDriver() override;

  MockDriver& mock() const { return mock_; }

  int device_count() override;
  VirtualClock& clock() override;
  Result open(int device, DeviceInfo& info) override;
  Result free_bytes(int device, Bytes& bytes) override;
  Result reserve(int device, Bytes bytes, Bytes alignment, Address hint, Address& base) override;
  Result free_addresses(int device, Address base, Bytes bytes) override;
  Result create(int device, Bytes bytes, Memory& memory) override;
  Result release(int device, Memory memory) override;
  Result map(int device, Address address, Bytes bytes, Bytes offset, Memory memory) override;
  Result unmap(int device, Address address, Bytes bytes) override;
  Result set_access(int device, Address address, Bytes bytes) override;
  Result allocate(int device, Bytes bytes, Address& address) override;
  Result free(int device, Address address) override;
  Result create_event(int device, Event& event) override;
  Result destroy_event(int device, Event event) override;
  Result record_event(int device, Event event, Stream stream) override;
  Result query_event(int device, Event event) override;
  Result synchronize_stream(int device, Stream stream) override;
  Result synchronize_device(int device) override;
  Result move(int device, std::span<const Copy> batch) override;
  Result create_stream(int device, StreamKind kind, Stream& stream) override;
  Result destroy_stream(int device, Stream stream) override;
  Result wait_event(int device, Stream stream, Event event) override;
  Result synchronize_event(int device, Event event) override;
  Result copy(int device, const Copy& copy, Stream stream) override;
  Result fill(int device, Address address, Bytes bytes, Tag tag, Stream stream) override;
  Result compare(int device, Address address, Bytes bytes, Tag tag, Stream stream) override;
  Result take_wrong_bytes(int device, Bytes& bytes) override;
  Result use(int device, Address address, Bytes bytes, std::chrono::microseconds time,
             Stream stream) override;

 private:
  template <class Handle>
  struct Twin {
    int device;
    Handle real;
  };
  /// Where one of the mock's reservations or cuMemAlloc blocks lies on the real driver.
  struct Region {
    int device;
    Address real;
    Bytes bytes;
    bool is_reservation;
  };

  /// Passes on the real answer to a call that the mock accepted, and notes it if it is a refusal.
  Result agree(std::string_view name, Result real);
  Result agree(Call call, Result real) { return agree(name_of(call), real); }
  /// Runs `on_mock()`, then `on_real()`, then `undo()` if only the mock accepted.
  template <class OnMock, class OnReal, class Undo>
  Result acquire(Call call, OnMock&& on_mock, OnReal&& on_real, Undo&& undo);
  /// Acquires a handle from each driver with `make(driver, handle)`, and pairs the two.
  template <class Handle, class Make, class Destroy>
  Result create_twin(Call call, int device, Handle& handle, std::map<Handle, Twin<Handle>>& twins,
                     Make&& make, Destroy destroy);
  /// Calls this kernel function of Testbed's on both drivers.
  template <class Kernel, class Parameter>
  Result launch(Kernel kernel, int device, Address address, Bytes bytes, Parameter parameter,
                Stream stream);
  /// Runs `on_real(real_address)` if the range can be translated.
  template <class OnReal>
  Result with_range(Address address, Bytes bytes, OnReal&& on_real);
  /// Nothing, unless the range lies in one region, or in several that adjoin on both sides.
  std::optional<Address> translate(Address address, Bytes bytes) const;
  /// The real hint that would keep a new reservation next to its neighbour; 0 if it has none.
  Address hint_for(Address address, Bytes bytes) const;
  std::optional<Copy> translate(const Copy& copy) const;
  Stream translate(Stream stream) const;
  Result note_untranslatable();
  void give_back_mappings(int device);

  Testbed& real_;
  MockDriver& mock_;
  std::set<int> open_devices_;
  // Each by what the mock calls it.
  std::map<Address, Region> regions_;
  std::map<Memory, Twin<Memory>> handles_;
  std::map<Stream, Twin<Stream>> streams_;
  std::map<Event, Twin<Event>> events_;
};

}  // namespace vmmref
