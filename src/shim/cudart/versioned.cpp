// What differs between the runtimes of CUDA 12 and 13. Compiled once for each.
#include <cstring>

#include "shim/cudart/device_properties.h"
#include "shim/cudart/runtime.h"

namespace vmmref::shim {
namespace {

constexpr bool kIs12 = VMMREF_CUDART_MAJOR == 12;
constexpr int kRuntimeVersion = kIs12 ? 12090 : 13000;

Result get_properties(char* properties, int device) {
  if (properties == nullptr) return Result::invalid_value;
  Uuid uuid{};
  Bytes total_bytes = 0;
  Result result = cuDeviceGetUuid_v2(&uuid, device);
  if (result == Result::success) result = cuDeviceTotalMem_v2(&total_bytes, device);
  if (result != Result::success) return result;

  std::memset(properties, 0, kIs12 ? kPropertiesBytes12 : kPropertiesBytes13);
  std::memcpy(properties + kUuidOffset, &uuid, sizeof uuid);
  std::memcpy(properties + kTotalMemoryOffset, &total_bytes, sizeof total_bytes);
  for (const PropertyField& field : kPropertyFields) {
    const int offset = kIs12 ? field.offset_12 : field.offset_13;
    int value = 0;
    if (offset < 0 || cuDeviceGetAttribute(&value, field.attribute, device) != Result::success)
      continue;
    // The low half of a size_t comes first on every platform that CUDA has.
    std::memcpy(properties + offset, &value, sizeof value);
  }
  return cuDeviceGetName(properties, kUuidOffset, device);
}

}  // namespace

extern "C" {

/// By this, loader/static_runtime.cpp tells the stand-in from NVIDIA's library.
void vmmref_shim_runtime() {}

Result cudaRuntimeGetVersion(int* version) {
  if (version == nullptr) return remember(Result::invalid_value);
  *version = kRuntimeVersion;
  return Result::success;
}

// Thrust and CUB ask before they launch, and insist on an architecture that they were compiled for.
// This is nvcc's default one.
Result cudaFuncGetAttributes(FunctionAttributes* attributes) {
  if (attributes == nullptr) return remember(Result::invalid_value);
  *attributes = {{}, 1024, 32, kIs12 ? 52 : 75, 90};
  return Result::success;
}

Result cudaGetDriverEntryPoint(const char* name, void** function, std::uint64_t flags,
                               int* status) {
  return remember(cuGetProcAddress_v2(name, function, kRuntimeVersion, flags, status));
}
VMMREF_PER_THREAD(cudaGetDriverEntryPoint, _ptsz, 4)

#if VMMREF_CUDART_MAJOR == 12
VMMREF_FORWARD(cudaGetDeviceProperties_v2, initialised, get_properties, 2)
VMMREF_FORWARD(cudaEventElapsedTime_v2, in_context, cuEventElapsedTime_v2, 3)
Result cudaStreamGetCaptureInfo(Stream stream, CaptureStatus* status, std::uint64_t* id) {
  return in_context(cuStreamGetCaptureInfo_v2, stream, status, id, nullptr, nullptr);
}
VMMREF_FORWARD_ON_STREAM(cudaStreamGetCaptureInfo_v2, cuStreamGetCaptureInfo_v2, 5)
VMMREF_FORWARD_ON_STREAM(cudaStreamGetCaptureInfo_v3, cuStreamGetCaptureInfo_v2, 5)
VMMREF_PER_THREAD(cudaStreamGetCaptureInfo, _ptsz, 3)
#else
VMMREF_FORWARD(cudaGetDeviceProperties, initialised, get_properties, 2)
VMMREF_FORWARD_ON_STREAM(cudaStreamGetCaptureInfo, cuStreamGetCaptureInfo_v2, 5)
#endif

}  // extern "C"
}  // namespace vmmref::shim
