// Finding entry points by name, errors as text, and the driver's remaining odds and ends.
#include <dlfcn.h>

#include <filesystem>
#include <set>
#include <string_view>

#include "oracle/run/unmodelled.h"
#include "shim/cuda/process.h"
#include "shim/errors.h"

namespace vmmref::shim {
namespace {

/// The first CUDA version that has this variant of a modelled function, where older variants take
/// other parameters. For the rest the newest variant serves.
int first_version_of(std::string_view symbol) {
  constexpr auto kIntroduced = std::to_array<std::pair<std::string_view, int>>({
      {"cuCtxCreate_v3", 11040},
      {"cuCtxCreate_v4", 12050},
      {"cuCtxGetDevice_v2", 13000},
      {"cuCtxSynchronize_v2", 13000},
      {"cuGetProcAddress_v2", 12000},
      {"cuStreamGetCtx_v2", 12050},
  });
  for (const auto& [name, version] : kIntroduced) {
    if (name == symbol) return version;
  }
  return 0;
}

#define VMMREF_STUB(name) #name,
constexpr auto kExported = std::to_array<std::string_view>({
#include "stubs.inc"
});
#undef VMMREF_STUB

std::filesystem::path file_with(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) != 0 ? info.dli_fname : "the program";
}

void* own_symbol(const std::string& name) {
  static void* const self = dlopen(file_with(&kExported).c_str(), RTLD_LAZY | RTLD_NOLOAD);
  // A miss is routine here. In dlsym it would be slow, and show in the caller's next dlerror().
  static const auto* const names = new std::set(kExported.begin(), kExported.end());
  return names->contains(name) ? dlsym(self, name.c_str()) : nullptr;
}

void* find_entry_point(const std::string& name, int version, bool per_thread) {
  // The caller names a function, never one of its variants.
  if (name.find('_') != std::string::npos) return nullptr;
  for (const char* variant : {"_v4", "_v3", "_v2", ""}) {
    const std::string symbol = name + variant;
    void* const plain = version < first_version_of(symbol) ? nullptr : own_symbol(symbol);
    if (plain == nullptr) continue;
    for (const char* suffix : {"_ptsz", "_ptds"}) {
      if (void* const found = per_thread ? own_symbol(symbol + suffix) : nullptr) return found;
    }
    return plain;
  }
  return nullptr;
}

Result describe_error(Result result, const char** text, const char* ErrorText::*field) {
  if (text == nullptr) return Result::invalid_value;
  const ErrorText* found = error_text(result);
  *text = found != nullptr && found->driver_name != nullptr ? found->*field : nullptr;
  return *text != nullptr ? Result::success : Result::invalid_value;
}

}  // namespace

extern "C" {

Result cuGetProcAddress_v2(const char* name, void** function, int version, std::uint64_t flags,
                           int* status) {
  if (name == nullptr || function == nullptr || flags > kLookupPerThread)
    return Result::invalid_value;
  const bool per_thread =
      flags == kLookupPerThread || (flags == 0 && vmmref_shim_thread()->null_is_per_thread);
  *function = find_entry_point(name, version, per_thread);
  if (status != nullptr) *status = *function != nullptr ? 0 : 1;
  return Result::success;
}

Result cuGetProcAddress(const char* name, void** function, int version, std::uint64_t flags) {
  const Result result = cuGetProcAddress_v2(name, function, version, flags, nullptr);
  return result == Result::success && *function == nullptr ? kNotFound : result;
}

Result cuGetExportTable(const void** table, const Uuid* /*id*/) {
  if (table != nullptr) *table = nullptr;
  const std::filesystem::path caller = file_with(__builtin_return_address(0));
  const std::string scripts = file_with(&kExported).parent_path() / "cuda13";
  return vmmref_shim_unmodelled(
      (kForeignRuntime + caller.filename().string() +
       ", which has no symbols by which to redirect it. Use a build that is not stripped, or link "
       "it with -cudart shared, or with -L" +
       scripts + " (or cuda12) before NVIDIA's folders")
          .c_str());
}

Result cuGetErrorName(Result result, const char** name) {
  return describe_error(result, name, &ErrorText::driver_name);
}

Result cuGetErrorString(Result result, const char** text) {
  return describe_error(result, text, &ErrorText::description);
}

// The stand-ins write no log, so there is never a reason to call back.
Result cuLogsRegisterCallback(void* callback, void* /*data*/, void** handle) {
  if (handle != nullptr) *handle = callback;
  return callback != nullptr ? Result::success : Result::invalid_value;
}

Result cuLogsUnregisterCallback(void* handle) {
  return handle != nullptr ? Result::success : Result::invalid_value;
}

}  // extern "C"
}  // namespace vmmref::shim
