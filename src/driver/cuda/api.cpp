#include "driver/cuda/api.h"

#include <dlfcn.h>

#include <string>

#include "vmmref/cuda_driver.h"

namespace vmmref::cuda {
namespace {

void* open_library() {
  void* library = dlopen(driver_path().c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw NoGpu(std::string("no NVIDIA driver: ") + dlerror());
  return library;
}

std::string describe(const Api& api, Result result) {
  const char* name = nullptr;
  return failed(api.error_name(result, &name)) || name == nullptr ? name_of(result) : name;
}

}  // namespace

std::string& driver_path() {
  static std::string path = "libcuda.so.1";
  return path;
}

void* find_symbol(const char* name) {
  static void* const library = open_library();
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) {
    throw NoGpu(std::string("the NVIDIA driver is too old: libcuda.so.1 has no ") + name);
  }
  return symbol;
}

int start(const Api& api) {
  int count = 0;
  Result result = api.init(0);
  if (!failed(result)) result = api.device_count(&count);
  if (failed(result)) throw NoGpu("no usable GPU: the driver answers " + describe(api, result));
  if (count == 0) throw NoGpu("no usable GPU: the driver lists no device");
  return count;
}

Result read_info(const Api& api, int device, DeviceInfo& info) {
  Bytes free_bytes = 0;
  int has_vmm = 0;
  Result result = api.memory_info(&free_bytes, &info.total_bytes);
  if (!failed(result)) result = api.device_attribute(&has_vmm, kAttributeHasVmm, device);
  info.has_vmm = has_vmm != 0;
  // Without VMM the driver names no granularity, but cuMemAlloc has the same pages.
  info.granularity_bytes = 2 * MiB;
  if (failed(result) || !info.has_vmm) return result;
  const MemoryProperties properties{.location = {.device = device}};
  return api.granularity(&info.granularity_bytes, &properties, kGranularityMinimum);
}

}  // namespace vmmref::cuda
