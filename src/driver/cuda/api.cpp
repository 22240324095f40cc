#include "driver/cuda/api.h"

#include <dlfcn.h>

#include <string>

#include "vmmref/cuda_driver.h"

namespace vmmref::cuda {
namespace {

void* open_library() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw NoGpu(std::string("no NVIDIA driver: ") + dlerror());
  return library;
}

std::string describe(const Api& api, Result result) {
  const char* name = nullptr;
  return failed(api.error_name(result, &name)) || name == nullptr ? name_of(result) : name;
}

}  // namespace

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

}  // namespace vmmref::cuda
