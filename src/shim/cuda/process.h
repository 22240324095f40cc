// The frame in which each of libcuda's entry points runs.
#pragma once

#include "shim/cuda/world.h"

namespace vmmref::shim {

/// Passes on the result of a wait, once the host functions that were launched have run.
Result after_host_functions(Result waited);

enum class Needs { nothing, initialisation };

Result run_entry(Needs needs, Result (*body)(const void*, World&), const void* closure);

/// Runs `body(world)` as an entry point, one thread at a time. If it gives nothing, that is
/// success.
template <class Body>
Result entry(const Body& body, Needs needs = Needs::initialisation) {
  const auto call = [](const void* closure, World& world) {
    const Body& typed = *static_cast<const Body*>(closure);
    if constexpr (std::is_void_v<decltype(typed(world))>) {
      typed(world);
      return Result::success;
    } else {
      return typed(world);
    }
  };
  return run_entry(needs, call, &body);
}

}  // namespace vmmref::shim
