#include "shim/cuda/world.h"

#include <sys/file.h>
#include <unistd.h>

#include <atomic>

namespace vmmref::shim {
namespace {

std::atomic<std::uint64_t> generation = 0;

constexpr std::uintptr_t kFirstContext = 0xc0000;
constexpr std::uintptr_t kFirstPool = 0xb00000;

}  // namespace

void forget_threads() { ++generation; }

extern "C" ThreadState* vmmref_shim_thread() {
  thread_local ThreadState state;
  if (state.generation != generation) state = {.generation = generation};
  return &state;
}

World::World(const Host& attached)
    : host(attached),
      mock(*attached.mock),
      driver(attached.mirror != nullptr ? *attached.mirror : mock) {
  for (int device = 0; device < mock.device_count(); ++device) {
    // The host holds each primary context, as a framework does.
    contexts.push_back({.device = device, .active = true, .references = 1});
    pools.push_back({.device = device});
    current_pools.push_back(default_pool(device));
  }
}

void World::unmodelled(const std::string& what) const {
  on_unmodelled ? on_unmodelled(what) : host.unmodelled(what.c_str());
  throw Refusal{Result::not_supported};
}

void World::require_no_gpu(const char* call) const {
  if (host.mirror != nullptr) unmodelled(std::string(call) + " in a replay on a GPU");
}

void World::require_no_capture(const Queue& queue, const char* call) const {
  CaptureInfo info;
  if (mock.stream_info(queue.device, queue.stream))
    std::ignore = mock.capture_info(queue.device, queue.stream, info);
  if (info.status != CaptureStatus::none) unmodelled(std::string(call) + " in a capture");
}

void World::note_dependence() const {
  if (host.is_dependent != nullptr) *host.is_dependent = true;
}

void World::expect(bool condition, const char* misuse) const {
  if (condition) return;
  mock.add_note(
      {Note::Kind::misuse, std::string(misuse) + " (the driver answers CUDA_ERROR_INVALID_VALUE)"});
  throw Refusal{Result::invalid_value};
}

int World::checked_device(int device) const {
  if (device != 0) note_dependence();
  require(device >= 0 && device < mock.device_count(), Result::invalid_device);
  return device;
}

int World::device_at(const Location& location, const char* call) const {
  if (location.type > kLocationDevice) unmodelled(std::string(call) + " with a host location");
  if (location.type != kLocationDevice) {
    expect(false, (std::string(call) + ": the location has no type").c_str());
  }
  return checked_device(location.id);
}

Context World::primary(int device) { return context_at(static_cast<std::size_t>(device)); }
Context World::context_at(std::size_t index) { return Context{kFirstContext + index}; }
Pool World::default_pool(int device) { return pool_at(static_cast<std::size_t>(device)); }
Pool World::pool_at(std::size_t index) { return Pool{kFirstPool + index}; }

ContextState& World::state_of(Context context) {
  const std::uintptr_t index = static_cast<std::uintptr_t>(context) - kFirstContext;
  require(index < contexts.size(), Result::invalid_context);
  return contexts[index];
}

PoolState& World::state_of(Pool pool) {
  const std::uintptr_t index = static_cast<std::uintptr_t>(pool) - kFirstPool;
  expect(index < pools.size() && !pools[index].destroyed, "the memory pool does not exist");
  return pools[index];
}

int World::device_of(Context context) {
  const ContextState& state = state_of(context);
  require(state.active, kContextDestroyed);
  return state.device;
}

int World::current_device_or_first() {
  const Context context = current_context();
  return context == Context::none ? 0 : state_of(context).device;
}

Context World::current_context() {
  const ThreadState& thread = *vmmref_shim_thread();
  return thread.depth == 0 ? Context::none : thread.stack.at(thread.depth - 1);
}

void World::set_current(Context context) {
  ThreadState& thread = *vmmref_shim_thread();
  if (thread.depth > 0) --thread.depth;
  if (context != Context::none) thread.stack.at(thread.depth++) = context;
}

Queue World::queue_of(Stream stream) {
  if (stream == Stream::legacy && vmmref_shim_thread()->null_is_per_thread) {
    stream = Stream::per_thread;
  }
  if (stream == kExplicitLegacy) stream = Stream::legacy;
  if (stream == Stream::legacy || stream == Stream::per_thread) return {current_device(), stream};
  // The mock refuses a stream that does not exist, and notes it.
  const std::optional<StreamInfo> info = mock.stream_info(0, stream);
  return {info ? info->device : current_device_or_first(), stream};
}

StreamInfo World::info_about(Stream stream) {
  const Queue queue = queue_of(stream);
  const std::optional<StreamInfo> info = mock.stream_info(queue.device, queue.stream);
  if (info) return *info;
  mock.add_note(
      {Note::Kind::misuse, "cuStreamGetFlags or a call like it: the stream does not exist"});
  throw Refusal{Result::invalid_handle};
}

const std::pair<const Address, HostBlock>* World::host_block_at(Address address) const {
  const auto next = host_blocks.upper_bound(address);
  if (next == host_blocks.begin()) return nullptr;
  const auto& block = *std::prev(next);
  return address - block.first < block.second.bytes ? &block : nullptr;
}

void World::end_closed_exports() {
  std::erase_if(exports, [&](const auto& entry) {
    if (mock.is_in_use(entry.first) || flock(entry.second, LOCK_EX | LOCK_NB) != 0) return false;
    close(entry.second);
    mock.end_export(entry.first);
    return true;
  });
}

void World::forget_block(Address address, bool lowers_used) {
  const auto block = blocks.extract(address);
  if (!block || block.mapped().pool == Pool::none) return;
  // A destroyed pool lives on until its blocks are freed.
  PoolState& pool = pools.at(static_cast<std::uintptr_t>(block.mapped().pool) - kFirstPool);
  pool.held_bytes -= block.mapped().bytes;
  if (lowers_used) pool.used_bytes -= block.mapped().bytes;
}

}  // namespace vmmref::shim
