// Which driver call is to fail, and how.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "vmmref/driver.h"

namespace vmmref {

/// The calls that can be made to fail. Driver::move counts as one `copy`.
enum class Call : std::uint8_t {
  any,
  open,
  free_bytes,
  reserve,
  free_addresses,
  create,
  release,
  map,
  unmap,
  set_access,
  allocate,
  free,
  create_event,
  destroy_event,
  record_event,
  query_event,
  synchronize_stream,
  synchronize_device,
  copy,
  create_stream,
  destroy_stream,
  wait_event,
  synchronize_event,
};
inline constexpr int kCallCount = static_cast<int>(Call::synchronize_event) + 1;

/// CUDA's name for the call, such as "cuMemCreate"; or "any".
std::string_view name_of(Call call);
std::optional<Call> call_named(std::string_view name);

struct Fault {
  Call call = Call::any;
  /// 1 is the next such call.
  std::uint64_t nth = 1;
  /// Whether every later such call fails as well.
  bool persistent = false;
  /// By default out_of_memory for a call that acquires something, and unknown for the others.
  std::optional<Result> code{};

  bool operator==(const Fault&) const = default;
};

}  // namespace vmmref
