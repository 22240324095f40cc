// Makes PyTorch's exception from its exported symbols, by the Itanium C++ ABI.
// c10::OutOfMemoryError adds nothing to c10::Error, so PyTorch's own constructor and destructor do
// all the work.
#include "plugin/torch_error.h"

#include <cxxabi.h>

#include <typeinfo>

#include "plugin/torch_symbols.h"

namespace vmmref::plugin {
namespace {

/// c10::Error::Error(std::string, c10::Backtrace, const void*). The name pins the parameters'
/// types and the string's ABI, so with any other PyTorch it is simply not found.
constexpr const char* kErrorConstructor =
    "_ZN3c105ErrorC1ENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEESt10shared_ptrIKNS_"
    "9LazyValueIS6_EEEPKv";
using ErrorConstructor = void (*)(void*, std::string, std::shared_ptr<const void>, const void*);
/// A c10::Error takes 128 bytes.
constexpr std::size_t kRoomForErrorBytes = 4 * KiB;

/// The name of the class's only base, if that is public and at offset 0.
std::string_view base_name(const std::type_info* type) {
  const auto* derived = dynamic_cast<const abi::__si_class_type_info*>(type);
  return derived == nullptr ? "" : derived->__base_type->name();
}

void throw_torch_oom_if_possible(const std::string& message) {
  const auto find = [](const char* name) { return torch_symbol("libc10_cuda.so", name); };
  const auto construct = reinterpret_cast<ErrorConstructor>(find(kErrorConstructor));
  auto* oom = static_cast<std::type_info*>(find("_ZTIN3c1016OutOfMemoryErrorE"));
  const auto* error = static_cast<std::type_info*>(find("_ZTIN3c105ErrorE"));
  if (construct == nullptr || base_name(oom) != "N3c105ErrorE") return;
  if (base_name(error) != typeid(std::exception).name()) return;

  void* object = abi::__cxa_allocate_exception(kRoomForErrorBytes);
  construct(object, message, nullptr, nullptr);
  abi::__cxa_throw(object, oom, [](void* own) { static_cast<std::exception*>(own)->~exception(); });
}

}  // namespace

void throw_failure(const Status& status) {
  if (status.report() == nullptr) throw std::runtime_error("vmmref: " + status.message());
  // Libraries that retry with a smaller batch look for these words.
  const std::string message = "CUDA out of memory. vmmref: " + status.message();
  throw_torch_oom_if_possible(message);
  throw std::runtime_error(message);
}

}  // namespace vmmref::plugin
