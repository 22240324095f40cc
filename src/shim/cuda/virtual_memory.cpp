// The calls on virtual memory, none of which needs a context.
#include <span>

#include "shim/cuda/process.h"

namespace vmmref::shim {
namespace {

int device_of_handle(World& world, Memory memory) {
  return world.mock.device_of(memory).value_or(world.current_device_or_first());
}

int device_of_mapping(World& world, Address address) {
  const std::optional<Located> found = world.mock.locate(address);
  return found ? found->device : world.current_device_or_first();
}

int device_for(World& world, const AllocationProperties& properties, const char* call) {
  if (properties.type > kAllocationPinned)
    world.unmodelled(std::string(call) + " of managed memory");
  const int device = world.device_at(properties.location, call);
  require(world.mock.config().has_vmm, Result::not_supported);
  return device;
}

}  // namespace

extern "C" {

Result cuMemGetAllocationGranularity(Bytes* bytes, const AllocationProperties* properties,
                                     int option) {
  return entry([&](World& world) {
    require(option == 0 || option == 1);
    // The driver answers whatever else the properties say.
    if (pointee(properties).location.type > kLocationDevice) {
      world.unmodelled("cuMemGetAllocationGranularity with a host location");
    }
    pointee(bytes) = MockDriver::kGranularityBytes;
  });
}

Result cuMemAddressReserve(Address* base, Bytes bytes, Bytes alignment, Address hint,
                           std::uint64_t flags) {
  return entry([&](World& world) {
    world.expect(flags == 0, "cuMemAddressReserve: the flags are not 0");
    return world.driver.reserve(world.current_device_or_first(), bytes, alignment, hint,
                                pointee(base));
  });
}

Result cuMemAddressFree(Address base, Bytes bytes) {
  return entry([&](World& world) {
    return world.driver.free_addresses(world.current_device_or_first(), base, bytes);
  });
}

Result cuMemCreate(Memory* memory, Bytes bytes, const AllocationProperties* properties,
                   std::uint64_t flags) {
  return entry([&](World& world) {
    const int device = device_for(world, pointee(properties), "cuMemCreate");
    world.expect(properties->type == kAllocationPinned, "cuMemCreate: the type is not pinned");
    world.expect(flags == 0, "cuMemCreate: the flags are not 0");
    // A probe for what the device lacks, so it is neither counted nor open to faults.
    require((properties->handle_types & kHandleFabric) == 0, Result::not_permitted);
    const Result result = world.driver.create(device, bytes, pointee(memory));
    if (result == Result::success)
      world.handles.emplace_hint(world.handles.end(), *memory, *properties);
    return result;
  });
}

Result cuMemRelease(Memory memory) {
  return entry([&](World& world) {
    const auto retained = world.retained.find(memory);
    const bool is_retained = retained != world.retained.end();
    const Result result =
        (is_retained ? world.mock : world.driver).release(device_of_handle(world, memory), memory);
    if (is_retained && result == Result::success) world.retained.erase(retained);
    if (!world.mock.device_of(memory)) world.handles.erase(memory);
    return result;
  });
}

Result cuMemMap(Address address, Bytes bytes, Bytes offset, Memory memory, std::uint64_t flags) {
  return entry([&](World& world) {
    world.expect(flags == 0, "cuMemMap: the flags are not 0");
    return world.driver.map(device_of_handle(world, memory), address, bytes, offset, memory);
  });
}

Result cuMemUnmap(Address address, Bytes bytes) {
  return entry([&](World& world) {
    return world.driver.unmap(device_of_mapping(world, address), address, bytes);
  });
}

Result cuMemSetAccess(Address address, Bytes bytes, const AccessDescriptor* descriptors,
                      std::size_t count) {
  return entry([&](World& world) {
    world.expect(descriptors != nullptr && count != 0, "cuMemSetAccess: there is no descriptor");
    for (const AccessDescriptor& descriptor : std::span(descriptors, count)) {
      const int device = world.device_at(descriptor.location, "cuMemSetAccess");
      const Protection protection{descriptor.protection};
      world.expect(protection == Protection::none || protection == Protection::read ||
                       protection == Protection::read_write,
                   "cuMemSetAccess: the flags name no protection");
      const bool is_full = protection == Protection::read_write;
      if (!is_full) world.require_no_gpu("cuMemSetAccess without write access");
      const Result result = is_full ? world.driver.set_access(device, address, bytes)
                                    : world.mock.protect(device, address, bytes, protection);
      if (result != Result::success) return result;
    }
    return Result::success;
  });
}

Result cuMemGetAccess(std::uint64_t* flags, const Location* location, Address address) {
  return entry([&](World& world) {
    const int device = world.device_at(pointee(location), "cuMemGetAccess");
    require(world.mock.locate(address).has_value());
    pointee(flags) = static_cast<std::uint64_t>(world.mock.protection_at(device, address));
  });
}

Result cuMemRetainAllocationHandle(Memory* memory, Address address) {
  return entry([&](World& world) {
    require_success(world.mock.retain(address, pointee(memory)));
    if (world.host.mirror != nullptr) world.retained.insert(*memory);
  });
}

Result cuMemGetAllocationPropertiesFromHandle(AllocationProperties* properties, Memory memory) {
  return entry([&](World& world) {
    world.expect(world.mock.device_of(memory) && world.handles.contains(memory),
                 "cuMemGetAllocationPropertiesFromHandle: the handle does not exist");
    pointee(properties) = world.handles.at(memory);
  });
}

}  // extern "C"
}  // namespace vmmref::shim
