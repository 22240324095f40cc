// A model of the CUDA driver that needs no GPU and fails on demand.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "vmmref/fault.h"
#include "vmmref/testbed.h"
#include "vmmref/virtual_clock.h"

namespace vmmref {

struct MockConfig {
  int devices = 1;
  /// What can be created on each device.
  Bytes capacity_bytes = 80 * GiB;
  /// Reported as free on top of the capacity, but never given out. Real drivers keep 2 or 3 MiB.
  Bytes unusable_bytes = 0;
  /// What can be reserved, over all devices.
  Bytes address_bytes = 120 * TiB;
  /// Whether later reservations lie below earlier ones.
  bool descending_addresses = false;
  bool has_vmm = true;

  bool operator==(const MockConfig&) const = default;
};

/// Something wrong that the mock saw, whether or not the real driver would have refused it.
struct Note {
  enum class Kind { misuse, race };
  Kind kind = Kind::misuse;
  std::string text;
};

struct AddressRange {
  Address begin = 0;
  Address end = 0;
};

struct Mapping {
  Address address = 0;
  Bytes bytes = 0;
  Memory memory = Memory::none;
};

/// A mapping or a block of cuMemAlloc, and the device that its memory is on.
struct Located {
  Mapping mapping;
  int device = 0;
  /// The reservation in which the mapping starts, or the block itself.
  AddressRange range;
};

/// The values are those of CUmemAccess_flags.
enum class Protection { none = 0, read = 1, read_write = 3 };

struct StreamInfo {
  int device = 0;
  StreamKind kind = StreamKind::blocking;
};

/// The values are CUDA's.
enum class CaptureMode { global, this_thread, relaxed };
enum class CaptureStatus { none, active, invalidated };
struct CaptureInfo {
  CaptureStatus status = CaptureStatus::none;
  std::uint64_t id = 0;
};
/// A graph, or an executable one.
enum class Graph : std::uintptr_t { none = 0 };

/// What the process holds on one device.
struct Ledger {
  /// In handles that are unreleased or still mapped, plus what cuMemAlloc was asked for.
  Bytes held_bytes = 0;
  Bytes address_bytes = 0;
  std::uint64_t events = 0;
  /// What the device is charged: held_bytes with cuMemAlloc's rounding.
  Bytes charged_bytes = 0;
};

struct CallCounts {
  std::array<std::uint64_t, kCallCount> by_call{};
  /// Calls that failed by injection or on a lost device.
  std::uint64_t faults = 0;

  std::uint64_t operator[](Call call) const { return by_call.at(static_cast<std::size_t>(call)); }
};

struct CallRecord {
  Call call = Call::any;
  int device = 0;
  /// 0 where the call neither takes nor gives one.
  Address address = 0;
  Bytes bytes = 0;
  Result result = Result::success;
  bool injected = false;
  /// The handle that is created, mapped or released.
  Memory memory = Memory::none;
  /// Whether it maps a handle that has been mapped before.
  bool remaps = false;
};

/// Thrown out of the call that exceeds MockDriver::limit_calls, which ends an endless retry.
struct TooManyCalls : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Answers as the real driver does and notes misuse separately. Queued work stays pending until
/// something forces it. Contents are ranges of tags; what a race or an overlapping copy writes
/// matches no tag.
class MockDriver final : public Testbed {
 public:
  static constexpr Bytes kGranularityBytes = 2 * MiB;

  static constexpr std::byte kTaggedByte{0xa7};

  explicit MockDriver(const MockConfig& config = {});
  ~MockDriver() override;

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

  // Calls that only the stand-ins for CUDA make. Each counts as its nearest Call.

  /// cuMemSetAccess, with any protection.
  Result protect(int device, Address address, Bytes bytes, Protection protection);
  /// cuMemRetainAllocationHandle. Not counted.
  Result retain(Address address, Memory& memory);
  /// A block on `owner`, for work that is ordered after this point of the stream.
  Result allocate_async(int device, Stream stream, int owner, Bytes bytes, Address& address);
  /// All work on the block must be ordered before this point of the stream.
  Result free_async(int device, Stream stream, Address address);
  /// Counts as query_event.
  Result query_stream(int device, Stream stream);
  /// As copy(), but each range need only be accessible to the device that it is on.
  Result copy_between_devices(int device, const Copy& copy, Stream stream);
  /// A memset or a copy from the host: `data`, repeated until the range is full.
  Result write(int device, Address address, Bytes bytes, std::span<const std::byte> data,
               Stream stream);
  /// A copy to the host. What write() did not put there reads as 0, but for a pattern of fill(),
  /// which sets `tagged`. That reads as kTaggedByte, and write() from the same place brings it
  /// back.
  Result read(int device, Address address, std::span<std::byte> data, Stream stream, bool& tagged);
  /// Waits as synchronize_stream does, for a call that is synchronous. Not counted.
  void wait_for_stream(int device, Stream stream);
  void wait_for_device(int device);

  /// Each export holds the memory until end_export. With Memory::none it is only counted.
  Result export_memory(int device, Memory memory);
  void end_export(Memory memory);
  /// A further handle to the origin's memory, or with none to another process's. It is in no
  /// ledger.
  Result import_memory(int device, Memory origin, Bytes bytes, Memory& memory);
  /// Likewise for a block of cuMemAlloc.
  Result import_block(int device, Address origin, Bytes bytes, Address& address);
  Result close_block(int device, Address address);
  /// Whether `device` reaches the peer's blocks of cuMemAlloc. Not counted.
  void set_peer_access(int device, int peer, bool enabled);

  // Captures and graphs. None of these is counted. Work on a capturing stream becomes a node, and a
  // launch runs the nodes one after another.

  Result begin_capture(int device, Stream stream, CaptureMode mode);
  Result end_capture(int device, Stream stream, Graph& graph);
  Result capture_info(int device, Stream stream, CaptureInfo& info);
  CaptureMode exchange_capture_mode(CaptureMode mode);
  /// For calls that the mock lacks: one that a capture may forbid, and one that reads an event.
  Result admit_unsafe_call(std::string_view name);
  Result admit_event(std::string_view name, Event event);
  /// A kernel that touches nothing.
  Result launch_idle(int device, Stream stream);
  /// Unset for a graph that does not exist. The other calls need one that does.
  std::optional<std::size_t> count_nodes(Graph graph) const;
  Graph copy_graph(Graph graph);
  void destroy_graph(Graph graph);
  Result launch_graph(int device, Graph graph, Stream stream);

  // Steering. None of these is a driver call.

  /// Arms a fault, beside those already armed. A sticky code loses the device.
  void inject(const Fault& fault);
  /// Disarms all faults.
  void heal();
  /// While paused, calls are not counted and meet no armed fault. For a test's own calls. Gives
  /// what it was before.
  bool pause_faults(bool paused);
  /// Allows this many more calls.
  void limit_calls(std::uint64_t calls);
  /// From now on another process wants this much of the device: it shrinks the capacity.
  void occupy(int device, Bytes bytes);
  /// The work queued so far finishes. The host learns of it only by asking.
  void finish_work(int device, Stream stream);
  void finish_event(Event event);
  void add_note(Note note);
  /// The observer is told of each counted call as it returns. It must not call the mock.
  void observe(std::function<void(const CallRecord&)> observer);
  /// Likewise for each note, as it is made.
  void observe_notes(std::function<void()> observer);
  /// This one is told before any function here takes the mock's lock, and after it has let go. Set
  /// it before threads start.
  void observe_entries(void (*observer)(bool enters));

  // Inspection. None of these is a driver call or waits for work.

  const MockConfig& config() const;
  std::vector<Note> take_notes();
  /// The ranges that were unmapped, freed or copied to since the last time.
  std::vector<AddressRange> take_disturbed();
  /// The highest that the ledger's held_bytes has been since the last time.
  Bytes take_peak_bytes(int device);
  CallCounts call_counts() const;
  std::uint64_t calls(Call call = Call::any) const { return call_counts()[call]; }
  std::uint64_t faults_fired() const { return call_counts().faults; }
  bool is_lost(int device) const;
  Ledger ledger(int device) const;
  /// The largest size that create() would accept now.
  Bytes creatable_bytes(int device) const;
  bool can_allocate(int device, Bytes bytes) const;
  bool can_reserve(Bytes bytes) const;
  bool is_accessible(int device, Address address, Bytes bytes) const;
  /// How many bytes of the range will differ from the pattern once queued work has run.
  Bytes wrong_bytes(Address address, Bytes bytes, Tag tag) const;
  /// Other ranges that reach the same physical bytes as this one.
  std::vector<AddressRange> aliases(Address address, Bytes bytes) const;
  /// The mappings of the device's memory by address; `memory` is none for cuMemAlloc's.
  /// Imports are left out, here and below.
  void list_mappings(int device, std::vector<Mapping>& mappings) const;
  /// The device's unreleased handles in ascending order.
  void list_handles(int device, std::vector<Memory>& handles) const;
  /// Whether the host knows that all work queued on the stream has finished.
  bool is_synchronized(int device, Stream stream) const;
  /// Whether all work queued on the stream has finished.
  bool is_finished(int device, Stream stream) const;
  /// What is mapped at this address, which may lie anywhere inside it.
  std::optional<Located> locate(Address address) const;
  /// The reservation or the block of cuMemAlloc in which this address lies, mapped or not.
  std::optional<AddressRange> range_at(Address address) const;
  Protection protection_at(int device, Address address) const;
  std::optional<int> device_of(Memory memory) const;
  /// 0 once its memory has gone back to the device.
  Bytes size_of(Memory memory) const;
  /// What an import is of, if that is this process's; else the handle itself.
  Memory origin_of(Memory memory) const;
  /// Whether it is mapped or unreleased.
  bool is_in_use(Memory memory) const;
  std::optional<int> device_of(Event event) const;
  /// `device` only picks among the default streams.
  std::optional<StreamInfo> stream_info(int device, Stream stream) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace vmmref
