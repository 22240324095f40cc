// Python's global lock, if the process has one. A thread that is paused with it would hold up all
// others.
#pragma once

#include <dlfcn.h>

namespace vmmref::threads::python {

inline auto* const check = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "PyGILState_Check"));

inline bool is_held() { return check != nullptr && check() != 0; }

/// Runs `action` without the lock, which must be held.
template <class Action>
void without_lock(const Action& action) {
  void* state = reinterpret_cast<void* (*)()>(dlsym(RTLD_DEFAULT, "PyEval_SaveThread"))();
  action();
  reinterpret_cast<void (*)(void*)>(dlsym(RTLD_DEFAULT, "PyEval_RestoreThread"))(state);
}

}  // namespace vmmref::threads::python
