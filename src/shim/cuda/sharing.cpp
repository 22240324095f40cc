// Handles, blocks and events that go to another process. Each process has a mock of its own, so
// the importer gets memory of the right size, and not the exporter's contents or order of work.
// Under a Host, this process plays the importer too, and gets the very memory.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "shim/cuda/process.h"

namespace vmmref::shim {
namespace {

constexpr int kHandleDescriptor = 1;
constexpr unsigned kLazyPeerAccess = 1;
constexpr std::uint64_t kParcelMark = 0x6665726d6d76;

Parcel parcel_of(std::uint64_t key, Bytes bytes, int device) {
  return {kParcelMark, getpid(), key, bytes, device};
}

/// CUDA's handles are arrays of characters, so one may lie at any address.
void store(void* handle, const Parcel& parcel) {
  require(handle != nullptr);
  std::memcpy(handle, &parcel, sizeof parcel);
}

/// The program's descriptor holds a lock, which lasts until each copy of it is closed.
int open_parcel(World& world, const Parcel& parcel) {
  const int given = memfd_create("vmmref", MFD_CLOEXEC);
  const int kept = open(("/proc/self/fd/" + std::to_string(given)).c_str(), O_RDONLY | O_CLOEXEC);
  if (kept < 0 || write(given, &parcel, sizeof parcel) < 0 || flock(given, LOCK_SH) != 0) {
    close(given), close(kept);
    world.mock.end_export(Memory{parcel.key});
    throw Refusal{Result::out_of_memory};
  }
  world.exports.emplace(Memory{parcel.key}, kept);
  // It may be closed after the last call to CUDA.
  [[maybe_unused]] static const int once = std::atexit([] { std::ignore = cuInit(0); });
  return given;
}

}  // namespace

extern "C" {

Result cuMemExportToShareableHandle(int* descriptor, Memory memory, int type, std::uint64_t flags) {
  return entry([&](World& world) {
    world.require_no_gpu("cuMemExportToShareableHandle");
    world.expect(world.mock.is_in_use(memory) && world.handles.contains(memory),
                 "cuMemExportToShareableHandle: the handle does not exist");
    const AllocationProperties& properties = world.handles.at(memory);
    world.expect(type == kHandleDescriptor && (properties.handle_types & type) != 0 && flags == 0,
                 "cuMemExportToShareableHandle: the handle was not created for this type");
    int& result = pointee(descriptor);
    const int device = properties.location.id;
    require_success(world.mock.export_memory(device, memory));
    result =
        open_parcel(world, parcel_of(std::uint64_t(memory), world.mock.size_of(memory), device));
  });
}

Result cuMemImportFromShareableHandle(Memory* memory, std::intptr_t descriptor, int type) {
  return entry([&](World& world) {
    world.expect(type == kHandleDescriptor, "cuMemImportFromShareableHandle: the type is wrong");
    Parcel parcel{};
    if (pread(static_cast<int>(descriptor), &parcel, sizeof parcel, 0) < 0 ||
        parcel.mark != kParcelMark) {
      world.mock.add_note(
          {Note::Kind::misuse,
           "cuMemImportFromShareableHandle: the descriptor is not that of an export"});
      throw Refusal{Result::unknown};
    }
    const Memory origin{parcel.process == getpid() ? parcel.key : 0};
    require_success(world.mock.import_memory(world.checked_device(parcel.device), origin,
                                             parcel.bytes, pointee(memory)));
    world.handles[*memory] = {kAllocationPinned, 0, {kLocationDevice, parcel.device}, nullptr, {}};
  });
}

Result cuIpcGetMemHandle(Parcel* handle, Address address) {
  return entry([&](World& world) {
    world.require_no_gpu("cuIpcGetMemHandle");
    const std::optional<Located> found = world.mock.locate(address);
    const auto block = world.blocks.find(found ? found->range.begin : 0);
    world.expect(block != world.blocks.end() && block->second.pool == Pool::none,
                 "cuIpcGetMemHandle: the address did not come from cuMemAlloc");
    require_success(world.mock.export_memory(found->device, Memory::none));
    store(handle, parcel_of(block->first, block->second.bytes, found->device));
  });
}

Result cuIpcOpenMemHandle_v2(Address* address, Parcel handle, unsigned flags) {
  return entry([&](World& world) {
    require(flags == kLazyPeerAccess && handle.mark == kParcelMark);
    const bool is_own = handle.process == getpid();
    require(!is_own || world.has_host(), Result::invalid_context);
    world.expect(!is_own || world.blocks.contains(handle.key),
                 "cuIpcOpenMemHandle: the block has been freed");
    const std::pair key(handle.process, handle.key);
    if (!world.opened.contains(key)) {
      require_success(world.mock.import_block(world.current_device(), is_own ? handle.key : 0,
                                              handle.bytes, pointee(address)));
      world.opened[key] = {*address};
    }
    ++world.opened.at(key).count;
    pointee(address) = world.opened.at(key).address;
  });
}

Result cuIpcCloseMemHandle(Address address) {
  return entry([&](World& world) {
    const auto found = std::ranges::find(world.opened, address,
                                         [](const auto& each) { return each.second.address; });
    world.expect(found != world.opened.end(),
                 "cuIpcCloseMemHandle: the address did not come from cuIpcOpenMemHandle");
    if (found->second.count == 1)
      require_success(world.mock.close_block(world.current_device(), address));
    if (--found->second.count == 0) world.opened.erase(found);
  });
}

Result cuIpcGetEventHandle(Parcel* handle, Event event) {
  return entry([&](World& world) {
    require(
        world.events.contains(event) && (world.events.at(event).flags & kEventInterprocess) != 0,
        Result::invalid_handle);
    store(handle, parcel_of(0, 0, 0));
  });
}

Result cuIpcOpenEventHandle(Event* event, Parcel handle) {
  const Result allowed = entry([&](World& world) {
    if (world.has_host()) world.unmodelled("cuIpcOpenEventHandle");
    require(handle.mark == kParcelMark);
    require(handle.process != getpid(), Result::invalid_context);
  });
  return allowed == Result::success ? cuEventCreate(event, kEventInterprocess | kEventDisableTiming)
                                    : allowed;
}

VMMREF_ALIAS(cuIpcOpenMemHandle, cuIpcOpenMemHandle_v2, 3)

}  // extern "C"
}  // namespace vmmref::shim
