#include "oracle/monitors/excuses.h"

#include "program/generate/profile.h"
#include "program/operations.h"

namespace vmmref {
namespace {

bool orders_work(Call call) {
  return call == Call::record_event || call == Call::query_event || call == Call::wait_event ||
         call == Call::synchronize_event || call == Call::synchronize_stream ||
         call == Call::synchronize_device;
}

/// Whether the call gives back what its own step had acquired before another call failed.
bool rolls_back(const CallRecord& call, const Step& step) {
  const std::span<const CallRecord> earlier(step.calls.data(), &call);
  const auto acquired_it = [&](const CallRecord& other) {
    if (other.result != Result::success) return false;
    if (call.call == Call::release)
      return other.call == Call::create && other.memory == call.memory;
    if (call.call == Call::free)
      return other.call == Call::allocate && other.address == call.address;
    return call.call == Call::unmap && other.call == Call::map &&
           other.address - call.address < call.bytes;
  };
  return std::any_of(std::find_if(earlier.begin(), earlier.end(), acquired_it), earlier.end(),
                     [](const CallRecord& other) { return other.result != Result::success; });
}

}  // namespace

Excuses::Excuses(const Program& program, const Interpreter& app)
    : app_(app),
      lenient_(!app.traits.config && !app.traits.limits.strict &&
               std::any_of(program.ops.begin(), program.ops.end(), is_fault)) {}

void Excuses::freeing(const Owned& block) {
  if (lenient_) freed_.push_back(block);
}

void Excuses::grant(const Step& step, std::vector<Excuse>& list) {
  if (!step.was_lost && app_.mock.is_lost(step.device())) list.emplace_back();
  if (!lenient_) return;
  std::erase_if(freed_, [&](const Owned& old) {
    return step.placed() && old.address < step.block->end() && step.block->address < old.end();
  });
  for (const CallRecord& call : step.calls) {
    if (!call.injected || acquires(call.call) || call.call == Call::copy) continue;
    unmap_failed_ |= call.call == Call::unmap;
    if (rolls_back(call, step)) continue;
    const Bytes before = memory_bytes(call.device);
    excuse(call);
    const Bytes more = memory_bytes(call.device) - before;
    // Addresses, events and streams are judged only by their growth while nothing fails.
    if (more != 0 || call.call == Call::free_addresses || call.call == Call::destroy_event)
      list.push_back({call.call, more});
  }
}

void Excuses::excuse(const CallRecord& call) {
  if (call.call == Call::release) handles_.insert(call.memory);
  if (call.call == Call::unmap || call.call == Call::free)
    excuse_memory_in({call.address, call.address + std::max<Bytes>(call.bytes, 1)});
  if (!orders_work(call.call)) return;
  // The subject cannot know when the work on these ends.
  const auto is_busy = [&](Stream stream) {
    return !app_.mock.is_synchronized(call.device, stream);
  };
  for (const Owned& block : freed_) {
    const auto& others = block.other_streams;
    if (block.request.device == call.device &&
        (is_busy(block.request.stream) || std::any_of(others.begin(), others.end(), is_busy)))
      excuse_memory_in({block.address, block.end()});
  }
}

void Excuses::excuse_memory_in(AddressRange range) {
  std::vector<Mapping> mappings;
  // An import is not listed, and holds its memory all the same.
  if (const auto first = app_.mock.locate(range.begin);
      first && first->mapping.memory != Memory::none)
    handles_.insert(first->mapping.memory);
  for (int device = 0; device < std::ssize(app_.devices); ++device) {
    app_.mock.list_mappings(device, mappings);
    for (const auto& [address, bytes, memory] : mappings) {
      if (address >= range.end || address + bytes <= range.begin) continue;
      memory == Memory::none ? (void)allocations_.insert(address) : (void)handles_.insert(memory);
    }
  }
}

Bytes Excuses::memory_bytes(int device) const {
  Bytes bytes = 0;
  // An import and its origin are the same bytes.
  std::set<Memory> origins;
  for (const Memory memory : handles_) origins.insert(app_.mock.origin_of(memory));
  for (const Memory memory : origins) {
    if (app_.mock.device_of(memory) == device) bytes += app_.mock.size_of(memory);
  }
  for (const Address address : allocations_) {
    const std::optional<Located> found = app_.mock.locate(address);
    if (found && found->device == device) bytes += found->mapping.bytes;
  }
  return bytes;
}

bool Excuses::covers(const Note& note) const {
  return unmap_failed_ && note.text.starts_with("cuMemAddressFree: the range still has mappings");
}

}  // namespace vmmref
