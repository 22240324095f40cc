// cuMemAlloc, host memory, and what a pointer is.
#include <cstdlib>
#include <cstring>

#include "shim/cuda/process.h"

namespace vmmref::shim {
namespace {

constexpr Bytes kHostAlignment = 4 * KiB;
constexpr Bytes kPitchAlignment = 512;

/// All zeros for a pointer that CUDA does not know.
struct PointerFacts {
  int type = 0;
  int device = -2;
  AddressRange range{};
  Context context = Context::none;
  Pool pool = Pool::none;
  /// False for a mapping that has no access yet.
  bool is_reachable = true;
};

PointerFacts facts_about(const World& world, Address address) {
  if (const auto* host = world.host_block_at(address)) {
    const int device = host->second.device;
    return {kMemoryHost,
            device,
            {host->first, host->first + host->second.bytes},
            World::primary(device)};
  }
  const std::optional<Located> found = world.mock.locate(address);
  if (!found) return {};
  PointerFacts facts{kMemoryDevice, found->device, found->range};
  facts.is_reachable = world.mock.protection_at(found->device, address) != Protection::none;
  if (const auto block = world.blocks.find(facts.range.begin); block != world.blocks.end()) {
    facts.context = block->second.context;
    facts.pool = block->second.pool;
  }
  return facts;
}

void get_pointer_attribute(const World& world, void* data, PointerAttribute attribute,
                           Address address) {
  const PointerFacts facts = facts_about(world, address);
  const auto give = [&](auto value) {
    require(data != nullptr);
    std::memcpy(data, &value, sizeof value);
  };
  switch (attribute) {
    case PointerAttribute::context:
      return give(facts.context);
    case PointerAttribute::memory_type:
      return give(facts.type);
    case PointerAttribute::device_pointer:
      return give(facts.type != 0 ? address : 0);
    case PointerAttribute::host_pointer:
      return give(facts.type != kMemoryDevice ? address : 0);
    // A boolean, for which callers pass a bool or a zeroed int.
    case PointerAttribute::is_managed:
      return give(false);
    case PointerAttribute::device:
      return give(facts.device);
    case PointerAttribute::range_start:
      return give(facts.range.begin);
    case PointerAttribute::range_size:
      return give(facts.range.end - facts.range.begin);
    case PointerAttribute::mapped:
      return give(facts.type != 0);
    case PointerAttribute::pool:
      return give(facts.pool);
  }
  world.unmodelled("cuPointerGetAttribute of attribute " +
                   std::to_string(static_cast<int>(attribute)));
}

}  // namespace

extern "C" {

Result cuMemGetInfo_v2(Bytes* free_bytes, Bytes* total_bytes) {
  return entry([&](World& world) {
    Bytes bytes = 0;
    require_success(world.driver.free_bytes(world.current_device(), bytes));
    const MockConfig& config = world.mock.config();
    if (free_bytes != nullptr) *free_bytes = bytes;
    if (total_bytes != nullptr) *total_bytes = config.capacity_bytes + config.unusable_bytes;
  });
}

Result cuMemAlloc_v2(Address* address, Bytes bytes) {
  return entry([&](World& world) {
    const Result result = world.driver.allocate(world.current_device(), bytes, pointee(address));
    if (result == Result::success) world.blocks[*address] = {bytes, World::current_context()};
    return result;
  });
}

Result cuMemAllocPitch_v2(Address* address, Bytes* pitch, Bytes width, Bytes height,
                          unsigned /*element_bytes*/) {
  if (pitch == nullptr) return Result::invalid_value;
  *pitch = (width + kPitchAlignment - 1) / kPitchAlignment * kPitchAlignment;
  Bytes bytes = 0;
  if (*pitch < width || __builtin_mul_overflow(*pitch, height, &bytes))
    return Result::out_of_memory;
  return cuMemAlloc_v2(address, bytes);
}

Result cuMemFree_v2(Address address) {
  return entry([&](World& world) {
    // cudaFree(0) is the usual way to initialise, and must not use up a fault.
    if (address == 0) return Result::success;
    const std::optional<Located> found = world.mock.locate(address);
    const Result result =
        world.driver.free(found ? found->device : world.current_device_or_first(), address);
    if (result == Result::success) world.forget_block(address, false);
    return result;
  });
}

Result cuMemGetAddressRange_v2(Address* base, Bytes* bytes, Address address) {
  return entry([&](World& world) {
    const PointerFacts facts = facts_about(world, address);
    require(facts.type != 0 && facts.is_reachable, kNotFound);
    // Unlike the pointer's attributes, this gives the mapping and not its reservation.
    const std::optional<Located> found = world.mock.locate(address);
    if (base != nullptr) *base = found ? found->mapping.address : facts.range.begin;
    if (bytes != nullptr)
      *bytes = found ? found->mapping.bytes : facts.range.end - facts.range.begin;
  });
}

Result cuPointerGetAttribute(void* data, PointerAttribute attribute, Address address) {
  return entry([&](World& world) {
    const PointerFacts facts = facts_about(world, address);
    require(facts.type != 0 &&
            (attribute != PointerAttribute::host_pointer || facts.type == kMemoryHost));
    require(attribute != PointerAttribute::device_pointer || facts.is_reachable);
    get_pointer_attribute(world, data, attribute, address);
  });
}

Result cuPointerGetAttributes(unsigned count, const PointerAttribute* attributes, void** data,
                              Address address) {
  return entry([&](World& world) {
    require(attributes != nullptr && data != nullptr);
    for (unsigned i = 0; i < count; ++i)
      get_pointer_attribute(world, data[i], attributes[i], address);
  });
}

Result cuMemHostAlloc(void** pointer, Bytes bytes, unsigned /*flags*/) {
  return entry([&](World& world) {
    const int device = world.current_device();
    world.note_dependence();
    pointee(pointer) = nullptr;
    if (bytes == 0) return;
    require_success(world.mock.admit_unsafe_call("cuMemHostAlloc"));
    require(bytes <= TiB && posix_memalign(pointer, kHostAlignment, bytes) == 0,
            Result::out_of_memory);
    world.host_blocks[reinterpret_cast<Address>(*pointer)] = {bytes, device, true};
  });
}

Result cuMemAllocHost_v2(void** pointer, Bytes bytes) { return cuMemHostAlloc(pointer, bytes, 0); }

Result cuMemFreeHost(void* pointer) {
  return entry([&](World& world) {
    if (pointer == nullptr) return;
    const auto block = world.host_blocks.find(reinterpret_cast<Address>(pointer));
    world.expect(block != world.host_blocks.end() && block->second.allocated,
                 "cuMemFreeHost: the address did not come from cuMemHostAlloc");
    world.require_no_gpu("cuMemFreeHost");
    require_success(world.mock.admit_unsafe_call("cuMemFreeHost"));
    world.mock.wait_for_device(block->second.device);
    world.host_blocks.erase(block);
    std::free(pointer);
  });
}

Result cuMemHostRegister_v2(Address address, Bytes bytes, unsigned /*flags*/) {
  return entry([&](World& world) {
    require(address != 0 && address + bytes > address);
    const auto next = world.host_blocks.lower_bound(address);
    require(world.host_block_at(address) == nullptr &&
                (next == world.host_blocks.end() || next->first >= address + bytes),
            kHostAlreadyRegistered);
    const int device = world.current_device();
    world.note_dependence();
    world.host_blocks[address] = {bytes, device, false};
  });
}

Result cuMemHostUnregister(Address address) {
  return entry([&](World& world) {
    const auto block = world.host_blocks.find(address);
    require(block != world.host_blocks.end() && !block->second.allocated, kHostNotRegistered);
    world.host_blocks.erase(block);
  });
}

Result cuMemHostGetDevicePointer_v2(Address* device_address, Address address, unsigned flags) {
  return entry([&](World& world) {
    // A subject could hand this out as a block, and the mock's kernels cannot reach it.
    if (world.has_host()) world.unmodelled("cuMemHostGetDevicePointer");
    require(flags == 0 && world.host_block_at(address) != nullptr);
    pointee(device_address) = address;
  });
}

}  // extern "C"
}  // namespace vmmref::shim
