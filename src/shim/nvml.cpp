// The little of NVML that frameworks ask as they start or run out of memory. A real NVML would not
// know the mock's devices. They have no other process, NVLink or fabric.
#include <cstdio>

#include "shim/driver_api.h"

namespace vmmref::shim {
namespace {

enum class Nvml { success = 0, invalid_argument = 2, not_supported = 3 };
/// One more than the device's number.
using NvmlDevice = std::uintptr_t;

}  // namespace

extern "C" {

Nvml nvmlInit_v2() { return Nvml::success; }
Nvml nvmlInit() { return Nvml::success; }
Nvml nvmlInitWithFlags() { return Nvml::success; }
Nvml nvmlShutdown() { return Nvml::success; }
const char* nvmlErrorString(Nvml code) {
  return code == Nvml::success ? "Success" : "Not Supported";
}

Nvml nvmlDeviceGetCount_v2(unsigned* count) {
  *count = static_cast<unsigned>(vmmref_shim_device_count());
  return Nvml::success;
}

Nvml nvmlDeviceGetHandleByIndex_v2(unsigned index, NvmlDevice* device) {
  *device = index + 1;
  return index < static_cast<unsigned>(vmmref_shim_device_count()) ? Nvml::success
                                                                   : Nvml::invalid_argument;
}

Nvml nvmlDeviceGetHandleByPciBusId_v2(const char* id, NvmlDevice* device) {
  unsigned bus = 0;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): no device is on bus 0.
  std::sscanf(id, "%*x:%x", &bus);
  return nvmlDeviceGetHandleByIndex_v2(bus - 1, device);
}

Nvml nvmlDeviceGetComputeRunningProcesses(NvmlDevice /*device*/, unsigned* count) {
  *count = 0;
  return Nvml::success;
}

#define VMMREF_UNSUPPORTED(name) \
  Nvml name() { return Nvml::not_supported; }

VMMREF_UNSUPPORTED(nvmlDeviceGetCurrPcieLinkGeneration)
VMMREF_UNSUPPORTED(nvmlDeviceGetCurrPcieLinkWidth)
VMMREF_UNSUPPORTED(nvmlDeviceGetGpuFabricInfoV)
VMMREF_UNSUPPORTED(nvmlDeviceGetNvLinkCapability)
VMMREF_UNSUPPORTED(nvmlDeviceGetNvLinkRemoteDeviceType)
VMMREF_UNSUPPORTED(nvmlDeviceGetNvLinkRemotePciInfo_v2)
VMMREF_UNSUPPORTED(nvmlDeviceGetNvLinkState)
VMMREF_UNSUPPORTED(nvmlSystemGetCudaDriverVersion_v2)
VMMREF_UNSUPPORTED(nvmlSystemGetDriverVersion)

}  // extern "C"
}  // namespace vmmref::shim
