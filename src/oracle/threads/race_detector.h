// ThreadSanitizer, if the process has it. It is to see the subject's accesses and locks, and those
// of the application's that the subject may count on. It must not see ours, which would put all
// calls in order.
#pragma once

#include <dlfcn.h>

namespace vmmref::threads::race_detector {

template <class Function>
Function* function(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

inline const bool is_present = function<void()>("__tsan_acquire") != nullptr;

/// `is_ignored` is what this thread was last set to.
inline void ignore(bool& is_ignored, bool ignored) {
  if (!is_present || is_ignored == ignored) return;
  is_ignored = ignored;
  using Annotation = void(const char* file, int line);
  static Annotation* const annotations[2][2]{{function<Annotation>("AnnotateIgnoreWritesEnd"),
                                              function<Annotation>("AnnotateIgnoreSyncEnd")},
                                             {function<Annotation>("AnnotateIgnoreWritesBegin"),
                                              function<Annotation>("AnnotateIgnoreSyncBegin")}};
  for (Annotation* annotate : annotations[ignored ? 1 : 0]) annotate(__FILE__, __LINE__);
}

/// Runs `action` where its synchronisation is seen.
template <class Action>
auto seen(bool& is_ignored, const Action& action) {
  const bool was_ignored = is_ignored;
  ignore(is_ignored, false);
  const auto result = action();
  ignore(is_ignored, was_ignored);
  return result;
}

/// What a thread has done before it releases a key comes before what one does after acquiring it.
inline void order(bool& is_ignored, bool releases, const void* key) {
  if (!is_present) return;
  static auto* const acquire = function<void(const void*)>("__tsan_acquire");
  static auto* const release = function<void(const void*)>("__tsan_release");
  seen(is_ignored, [&] { return (releases ? release : acquire)(key), 0; });
}

}  // namespace vmmref::threads::race_detector
