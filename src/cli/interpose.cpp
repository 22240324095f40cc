// The command's own free and realloc, which every library in the process gets, and with them
// operator delete. They feed the quarantine while a subject runs, and otherwise forward. Its
// __cxa_throw lets a traced run see where an exception comes from.
#include <dlfcn.h>
#include <malloc.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "adapters/quarantine.h"
#include "oracle/isolate/tracer.h"

namespace {

template <class Function>
Function* next_definition(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

// Under its own name it would clash with the compiler's declaration.
extern "C" void interposed_throw(void* object, void* type,
                                 void (*destroy)(void*)) asm("__cxa_throw");

extern "C" void interposed_throw(void* object, void* type, void (*destroy)(void*)) {
  static auto* const next = next_definition<decltype(interposed_throw)>("__cxa_throw");
  vmmref::tracer::see(vmmref::Sighting::Kind::thrown);
  next(object, type, destroy);
}

// A sanitizer that is built in has its own.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define VMMREF_SANITIZED_HEAP
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer) || \
    __has_feature(memory_sanitizer)
#define VMMREF_SANITIZED_HEAP
#endif
#endif

#ifndef VMMREF_SANITIZED_HEAP

namespace {

// Null while libraries are initialised at start-up. dlsym itself frees, so free cannot ask it, and
// keeps the few chunks of that time.
auto* const next_free = next_definition<void(void*)>("free");
auto* const next_realloc = next_definition<void*(void*, std::size_t)>("realloc");

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's are reserved.
extern "C" void free(void* chunk) noexcept {
  if (chunk == nullptr) return;
  if (vmmref::quarantine::is_active()) {
    vmmref::quarantine::add(chunk, __builtin_return_address(0));
  } else if (next_free != nullptr) {
    next_free(chunk);
  }
}

extern "C" void* realloc(void* chunk, std::size_t bytes) noexcept {
  if (next_realloc != nullptr && !vmmref::quarantine::is_active())
    return next_realloc(chunk, bytes);
  if (chunk == nullptr) return std::malloc(bytes);
  // It always moves, so that a pointer into the old chunk is always stale.
  void* moved = nullptr;
  if (bytes != 0) {
    moved = std::malloc(bytes);
    if (moved == nullptr) return nullptr;
    std::memcpy(moved, chunk, std::min(bytes, malloc_usable_size(chunk)));
  }
  if (vmmref::quarantine::is_active()) vmmref::quarantine::add(chunk, __builtin_return_address(0));
  return moved;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

#endif
