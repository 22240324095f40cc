// What a device says about itself.
#include <cstdio>

#include "shim/cuda/process.h"

namespace vmmref::shim {
namespace {

/// By CUdevice_attribute, as an H200 answers.
// clang-format off
constexpr std::array<int, 148> kAttributes{
    /*   0 */ 0, 1024, 1024, 1024, 64, 2147483647, 65535, 65535, 49152, 65536,
    /*  10 */ 32, 2147483647, 65536, 1980000, 512, 1, 132, 0, 0, 1,
    /*  20 */ 0, 131072, 131072, 65536, 16384, 16384, 16384, 32768, 32768, 2048,
    /*  30 */ 512, 1, 1, 0, 0, 0, 3201000, 6016, 62914560, 2048,
    /*  40 */ 3, 1, 32768, 2048, 1, 32768, 32768, 8192, 8192, 32768,
    /*  50 */ 0, 32, 32768, 32768, 2046, 32768, 131072, 65536, 16384, 16384,
    /*  60 */ 16384, 32768, 2048, 32768, 32768, 2048, 32768, 32768, 2046, 268435456,
    /*  70 */ 131072, 65000, 2097120, 32768, 32768, 9, 0, 32768, 1, 1,
    /*  80 */ 1, 233472, 65536, 1, 0, 0, 0, 2, 0, 1,
    /*  90 */ 1, 1, 0, 0, 0, 1, 1, 232448, 0, 1,
    /* 100 */ 0, 0, 1, 1, 0, 0, 32, 1, 39321600, 134217728,
    /* 110 */ 1, 1024, 1, 1, 1, 1, 1, 1, 100, 9,
    /* 120 */ 1, 1, 1, 1, 1, 1, 4, 1, 1, 1,
    /* 130 */ 0, -1, 0, 0, 0, 0, 0, 0, 0, 590680286,
    /* 140 */ 415174878, 1, 1, 0, 1, 1, 0, 0,
};
// clang-format on

}  // namespace

extern "C" {

Result cuDriverGetVersion(int* version) {
  return entry([&](World&) { pointee(version) = kDriverVersion; }, Needs::nothing);
}

Result cuDeviceGetCount(int* count) {
  return entry([&](World& world) {
    world.note_dependence();
    pointee(count) = world.mock.device_count();
  });
}

Result cuDeviceGet(int* device, int ordinal) {
  return entry([&](World& world) { pointee(device) = world.checked_device(ordinal); });
}

Result cuDeviceGetName(char* name, int length, int device) {
  return entry([&](World& world) {
    world.checked_device(device);
    require(length > 0);
    std::snprintf(&pointee(name), static_cast<std::size_t>(length), "%s", "vmmref mock Hopper");
  });
}

Result cuDeviceGetPCIBusId(char* id, int length, int device) {
  return entry([&](World& world) {
    require(length > 0);
    std::snprintf(&pointee(id), static_cast<std::size_t>(length), "0000:%02X:00.0",
                  static_cast<unsigned>(world.checked_device(device) + 1));
  });
}

Result cuDeviceGetUuid_v2(Uuid* uuid, int device) {
  return entry([&](World& world) {
    pointee(uuid) = {
        'v', 'm', 'm', 'r', 'e', 'f', static_cast<unsigned char>(world.checked_device(device))};
  });
}

Result cuDeviceTotalMem_v2(Bytes* bytes, int device) {
  return entry([&](World& world) {
    world.checked_device(device);
    world.note_dependence();
    pointee(bytes) = world.mock.config().capacity_bytes + world.mock.config().unusable_bytes;
  });
}

Result cuDeviceGetAttribute(int* value, int attribute, int device) {
  return entry([&](World& world) {
    world.checked_device(device);
    require(attribute > 0 && attribute < static_cast<int>(kAttributes.size()));
    pointee(value) = kAttributes.at(attribute);
    if (attribute == kAttributeVmm) *value = world.mock.config().has_vmm ? 1 : 0;
    if (attribute == kAttributePciBus) *value = device + 1;
  });
}

Result cuDeviceComputeCapability(int* major, int* minor, int device) {
  const Result result = cuDeviceGetAttribute(major, kAttributeMajor, device);
  return result == Result::success ? cuDeviceGetAttribute(minor, kAttributeMinor, device) : result;
}

Result cuDeviceCanAccessPeer(int* can, int device, int peer) {
  return entry([&](World& world) {
    pointee(can) = world.checked_device(device) != world.checked_device(peer) ? 1 : 0;
  });
}

VMMREF_ALIAS(cuDeviceGetUuid, cuDeviceGetUuid_v2, 2)

}  // extern "C"
}  // namespace vmmref::shim
