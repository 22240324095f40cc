// What libcuda knows beyond the mock.
#pragma once

#include <functional>
#include <future>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "shim/driver_api.h"
#include "shim/host.h"

namespace vmmref::shim {

/// Ends an entry point with this code.
struct Refusal {
  Result result;
};

inline void require(bool condition, Result otherwise = Result::invalid_value) {
  if (!condition) throw Refusal{otherwise};
}

inline void require_success(Result result) { require(result == Result::success, result); }

/// What an argument points to.
template <class Value>
Value& pointee(Value* pointer) {
  if (pointer == nullptr) throw Refusal{Result::invalid_value};
  return *pointer;
}

/// A stream as the mock names it.
struct Queue {
  int device;
  Stream stream;
};

struct ContextState {
  int device = 0;
  bool active = false;
  int references = 0;
  /// Whether one of the references is the runtime's.
  bool runtime_holds = false;
  unsigned flags = 0;
  /// One bit for each device to which peer access is enabled.
  std::uint64_t peers = 0;
};

struct PoolState {
  int device = 0;
  Bytes max_bytes = 0;
  bool destroyed = false;
  std::array<int, 3> reuse{1, 1, 1};
  Bytes release_threshold_bytes = 0;
  Bytes held_bytes = 0;
  /// As the driver reports it, which goes on counting a block that cuMemFree has freed.
  Bytes used_bytes = 0;
  Bytes used_high_bytes = 0;
  Bytes reserved_high_bytes = 0;
};

/// From cuMemAlloc, and then of a context, or else of a pool.
struct BlockState {
  Bytes bytes = 0;
  Context context = Context::none;
  Pool pool = Pool::none;
};

struct OpenedBlock {
  Address address = 0;
  int count = 0;
};

struct HostBlock {
  Bytes bytes = 0;
  int device = 0;
  /// Or else registered.
  bool allocated = false;
};

struct EventState {
  Context context = Context::none;
  unsigned flags = 0;
  bool recorded = false;
};

struct StreamState {
  Context context = Context::none;
  int priority = 0;
};

struct World {
  explicit World(const Host& attached);

  bool has_host() const { return !on_unmodelled; }
  /// Reports our limit, and ends the entry point.
  [[noreturn]] void unmodelled(const std::string& what) const;
  /// For a call that a mirror cannot pass on to its GPU.
  void require_no_gpu(const char* call) const;
  /// As Host::is_dependent says.
  void note_dependence() const;
  /// Unless `condition` holds, notes misuse and ends the entry point with INVALID_VALUE.
  void expect(bool condition, const char* misuse) const;
  int checked_device(int device) const;
  /// Any other kind of location is not modelled.
  int device_at(const Location& location, const char* call) const;

  static Context primary(int device);
  static Context context_at(std::size_t index);
  static Pool default_pool(int device);
  static Pool pool_at(std::size_t index);
  ContextState& state_of(Context context);
  PoolState& state_of(Pool pool);
  /// Of a context that must be usable.
  int device_of(Context context);
  int current_device() { return device_of(current_context()); }
  /// For the calls that need no context.
  int current_device_or_first();
  static Context current_context();
  static void set_current(Context context);
  /// A default stream is that of the current context.
  Queue queue_of(Stream stream);
  StreamInfo info_about(Stream stream);
  /// The pinned block that holds the address, or null.
  const std::pair<const Address, HostBlock>* host_block_at(Address address) const;
  /// Lets go of the memory that only a descriptor has held, once that is closed.
  void end_closed_exports();
  /// For a call that cannot be part of a graph here.
  void require_no_capture(const Queue& queue, const char* call) const;
  /// Comes after the mock has freed a block.
  void forget_block(Address address, bool lowers_used = true);

  Host host;
  MockDriver& mock;
  /// The mock, or the Host's mirror of it.
  Testbed& driver;
  /// A process with no Host of its own sets these, to hear of our limits and of what it never gave
  /// back.
  std::function<void(const std::string&)> on_unmodelled, on_excused;
  bool initialised = true;
  /// The primary contexts and the default pools come first, by device.
  std::vector<ContextState> contexts;
  std::vector<PoolState> pools;
  std::vector<Pool> current_pools;
  std::map<Address, BlockState> blocks;
  std::map<Address, HostBlock> host_blocks;
  std::map<Memory, AllocationProperties> handles;
  /// Under a mirror, which knows nothing of the references that cuMemRetainAllocationHandle gives.
  std::multiset<Memory> retained;
  /// Each with a descriptor of our own for what was given out.
  std::multimap<Memory, int> exports;
  /// From and up to where the Host's patterns have been copied to host memory.
  std::set<std::pair<Address, Address>> host_copies;
  /// By the exporter and its address.
  std::map<std::pair<std::int64_t, Address>, OpenedBlock> opened;
  std::map<Event, EventState> events;
  std::map<Stream, StreamState> streams;
  /// How often each has been found unfinished.
  std::map<Event, int> event_polls;
  std::map<std::pair<int, Stream>, int> stream_polls;
  /// Ready once all that were launched have run.
  std::shared_future<void> host_functions;
};

/// Makes each thread's state as new.
void forget_threads();

}  // namespace vmmref::shim
