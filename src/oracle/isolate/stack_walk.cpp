#include "oracle/isolate/stack_walk.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>
#include <unwind.h>

#include <algorithm>
#include <cstring>
#include <tuple>
#include <utility>

namespace vmmref {
namespace {

struct Module {
  std::uintptr_t address = 0;
  /// Empty for the executable.
  const char* path = nullptr;
  std::uintptr_t base = 0;
};

Module module_at(std::uintptr_t address) {
  Module module{address};
  const auto visit = [](dl_phdr_info* info, std::size_t /*size*/, void* wanted) {
    Module& found = *static_cast<Module*>(wanted);
    for (const auto& header : std::span(info->dlpi_phdr, info->dlpi_phnum)) {
      if (header.p_type != PT_LOAD ||
          found.address - info->dlpi_addr - header.p_vaddr >= header.p_memsz)
        continue;
      found = {found.address, info->dlpi_name, info->dlpi_addr};
      return 1;
    }
    return 0;
  };
  dl_iterate_phdr(visit, &module);
  return module;
}

bool is_runtime(std::string_view path) {
  constexpr std::array kStarts{
      "libc.so",    "libpthread",   "libstdc++", "libc++",   "libgcc_s",      "libunwind",
      "ld-linux",   "linux-vdso",   "libasan",   "libtsan",  "libubsan",      "libclang_rt",
      "libcuda.so", "libcudart.so", "libffi",    "_ctypes.", "libvmmref_gpu", "libvmmref_command"};
  constexpr std::array kBindings{"/cuda/bindings/", "/cupy_backends/"};
  const std::string_view name = path.substr(path.rfind('/') + 1);
  return std::ranges::any_of(kStarts, [&](const char* start) { return name.starts_with(start); }) ||
         std::ranges::any_of(kBindings, [&](const char* in) { return path.find(in) != path.npos; });
}

void push(RawStack& stack, ModuleTable& modules, const char* name, CodeAddress frame) {
  for (std::size_t i = 0; i < modules.size() && stack.depth < stack.frames.size(); ++i) {
    char* known = modules[i].data();
    if (*known == 0) std::strncpy(known, name, PATH_MAX - 1);
    if (std::strncmp(known, name, PATH_MAX - 1) != 0) continue;
    frame.module = i & 0xff;
    stack.frames[stack.depth++] = frame;
    return;
  }
}

void push(RawStack& stack, ModuleTable& modules, const Module& module, std::uintptr_t function) {
  std::array<char, PATH_MAX> own{};
  if (*module.path == 0) std::ignore = readlink("/proc/self/exe", own.data(), own.size() - 1);
  push(stack, modules, *module.path != 0 ? module.path : own.data(),
       {0, (module.address - module.base) & (~0ULL >> 8), function - module.base});
}

void push(RawStack& stack, ModuleTable& modules, const PythonFrame& frame) {
  push(stack, modules, (kPythonMark + frame.function + kPythonMark + frame.file).c_str(),
       {0, static_cast<std::uint32_t>(frame.line), 0});
}

/// Calls a function of Python's stable interface. Its headers would tie us to one release.
template <class Value = void*, class... Arguments>
Value python(const char* function, Arguments... arguments) {
  return reinterpret_cast<Value (*)(Arguments...)>(dlsym(RTLD_DEFAULT, function))(arguments...);
}

std::string text_attribute(void* object, const char* name) {
  if (python<int>("PyObject_HasAttrString", object, name) == 0) return "";
  void* value = python("PyObject_GetAttrString", object, name);
  void* bytes = python("PyUnicode_EncodeFSDefault", value);
  std::string text = bytes != nullptr ? python<const char*>("PyBytes_AsString", bytes) : "";
  for (void* owned : {bytes, value}) python<void>("Py_DecRef", owned);
  return text;
}

/// The caller may hold a lock for which another thread waits while it has Python's.
bool may_ask_python(bool is_free) {
  if (python<int>("Py_IsInitialized") == 0) return false;
  void* thread = python("PyGILState_GetThisThreadState");
  if (thread == nullptr || is_free) return thread != nullptr;
  void* first = python("PyInterpreterState_ThreadHead", python("PyInterpreterState_Main"));
  return python<int>("PyGILState_Check") != 0 || python("PyThreadState_Next", first) == nullptr;
}

void push_python_frames(RawStack& stack, ModuleTable& modules) {
  const int lock = python<int>("PyGILState_Ensure");
  // A destructor may call CUDA while an exception is on its way.
  std::array<void*, 3> error{};
  python<void>("PyErr_Fetch", &error[0], &error[1], &error[2]);
  void* frame = python("PyThreadState_GetFrame", python("PyThreadState_Get"));
  while (frame != nullptr) {
    void* code = python("PyFrame_GetCode", frame);
    PythonFrame seen{text_attribute(code, "co_qualname"), text_attribute(code, "co_filename"),
                     python<int>("PyFrame_GetLineNumber", frame)};
    if (seen.function.empty()) seen.function = text_attribute(code, "co_name");
    if (!seen.file.ends_with("/python_host.py")) push(stack, modules, seen);
    void* outer = stack.depth < stack.frames.size() ? python("PyFrame_GetBack", frame) : nullptr;
    for (void* owned : {code, std::exchange(frame, outer)}) python<void>("Py_DecRef", owned);
  }
  python<void>("PyErr_Restore", error[0], error[1], error[2]);
  python<void>("PyGILState_Release", lock);
}

const Module interpreter =
    module_at(reinterpret_cast<std::uintptr_t>(dlsym(RTLD_DEFAULT, "PyFrame_GetBack")));

struct Walk {
  ModuleTable& modules;
  StackWalk how;
  RawStack theirs{};
  RawStack interrupted{};
  bool is_below_signal = false;
};

_Unwind_Reason_Code visit_frame(_Unwind_Context* context, void* state) {
  Walk& walk = *static_cast<Walk*>(state);
  int is_exact = 0;
  const std::uintptr_t next = _Unwind_GetIPInfo(context, &is_exact);
  walk.is_below_signal |= is_exact != 0;
  // A return address belongs to the line after the call.
  const Module module = module_at(is_exact != 0 ? next : next - 1);
  if (module.path == nullptr || is_runtime(module.path)) return _URC_NO_REASON;
  // From here on the frames are Python's.
  if (module.path == interpreter.path) return _URC_END_OF_STACK;
  if (*module.path != 0 || !walk.how.executable_is_ours) {
    push(walk.theirs, walk.modules, module, _Unwind_GetRegionStart(context));
  } else if (walk.is_below_signal && walk.interrupted.depth == 0) {
    push(walk.interrupted, walk.modules, module, _Unwind_GetRegionStart(context));
  }
  return walk.theirs.depth == walk.theirs.frames.size() ? _URC_END_OF_STACK : _URC_NO_REASON;
}

}  // namespace

RawStack take_stack(ModuleTable& modules, StackWalk how) {
  Walk walk{modules, how};
  _Unwind_Backtrace(visit_frame, &walk);
  if (how.with_python && interpreter.path != nullptr && may_ask_python(how.is_python_free))
    push_python_frames(walk.theirs, modules);
  return walk.theirs.depth != 0 ? walk.theirs : walk.interrupted;
}

RawStack stack_at(ModuleTable& modules, const void* function) {
  RawStack stack;
  const Module module = module_at(reinterpret_cast<std::uintptr_t>(function));
  if (module.path != nullptr) push(stack, modules, module, module.address);
  return stack;
}

RawStack stack_of(ModuleTable& modules, std::span<const PythonFrame> frames) {
  RawStack stack;
  for (const PythonFrame& frame : frames) push(stack, modules, frame);
  return stack;
}

}  // namespace vmmref
