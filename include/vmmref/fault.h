// Which driver call is to fail, and how.
#pragma once

#include <array>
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
  export_memory,
  import_memory,
};

/// All that is known of a call.
struct CallRow {
  /// To memory or addresses. To create an event or a stream is to acquire as well.
  enum Effect : std::uint8_t { neither, acquires, gives_back };

  Call call = Call::any;
  /// In a program's binary form. Stored inputs depend on it, so it never changes.
  std::uint8_t code = 0;
  std::string_view name{};
  Effect effect = neither;
  /// What it fails with, unless the fault says.
  Result default_error = Result::unknown;
  /// The calls on virtual memory do not go through the context, and outlive it.
  bool needs_context = true;
  /// The other functions that count as this call, with a space between them.
  std::string_view twins{};
};

/// One row for each Call, in its order.
inline constexpr auto kCalls = std::to_array<CallRow>({
    {Call::any, 0, "any", CallRow::neither, Result::unknown, true},
    {Call::open, 1, "cuDevicePrimaryCtxRetain", CallRow::neither, Result::unknown, true},
    {Call::free_bytes, 2, "cuMemGetInfo", CallRow::neither, Result::unknown, true,
     "cudaMemGetInfo"},
    {Call::reserve, 3, "cuMemAddressReserve", CallRow::acquires, Result::out_of_memory, false},
    {Call::free_addresses, 4, "cuMemAddressFree", CallRow::gives_back, Result::unknown, false},
    {Call::create, 5, "cuMemCreate", CallRow::acquires, Result::out_of_memory, false},
    {Call::release, 6, "cuMemRelease", CallRow::gives_back, Result::unknown, false},
    {Call::map, 7, "cuMemMap", CallRow::acquires, Result::out_of_memory, false},
    {Call::unmap, 8, "cuMemUnmap", CallRow::gives_back, Result::unknown, false},
    {Call::set_access, 9, "cuMemSetAccess", CallRow::acquires, Result::out_of_memory, false},
    {Call::allocate, 10, "cuMemAlloc", CallRow::acquires, Result::out_of_memory, true,
     "cudaMalloc cudaMallocAsync cudaMallocFromPoolAsync cuMemAllocAsync cuMemAllocFromPoolAsync"},
    {Call::free, 11, "cuMemFree", CallRow::gives_back, Result::unknown, true,
     "cudaFree cudaFreeAsync cuMemFreeAsync"},
    {Call::create_event, 12, "cuEventCreate", CallRow::acquires, Result::out_of_memory, true,
     "cudaEventCreate cudaEventCreateWithFlags"},
    {Call::destroy_event, 13, "cuEventDestroy", CallRow::neither, Result::unknown, true,
     "cudaEventDestroy"},
    {Call::record_event, 14, "cuEventRecord", CallRow::neither, Result::unknown, true,
     "cudaEventRecord"},
    {Call::query_event, 15, "cuEventQuery", CallRow::neither, Result::unknown, true,
     "cudaEventQuery"},
    {Call::synchronize_stream, 16, "cuStreamSynchronize", CallRow::neither, Result::unknown, true,
     "cudaStreamSynchronize"},
    {Call::synchronize_device, 17, "cuCtxSynchronize", CallRow::neither, Result::unknown, true,
     "cudaDeviceSynchronize"},
    {Call::copy, 18, "cuMemcpyDtoDAsync", CallRow::neither, Result::unknown, true,
     "cudaMemcpy cudaMemcpyAsync cuMemcpy cuMemcpyAsync cuMemcpyDtoD"},
    {Call::create_stream, 19, "cuStreamCreate", CallRow::acquires, Result::out_of_memory, true,
     "cudaStreamCreate cudaStreamCreateWithFlags cudaStreamCreateWithPriority "
     "cuStreamCreateWithPriority"},
    {Call::destroy_stream, 20, "cuStreamDestroy", CallRow::neither, Result::unknown, true,
     "cudaStreamDestroy"},
    {Call::wait_event, 21, "cuStreamWaitEvent", CallRow::neither, Result::unknown, true,
     "cudaStreamWaitEvent"},
    {Call::synchronize_event, 22, "cuEventSynchronize", CallRow::neither, Result::unknown, true,
     "cudaEventSynchronize"},
    {Call::export_memory, 23, "cuMemExportToShareableHandle", CallRow::acquires,
     Result::out_of_memory, false, "cuIpcGetMemHandle cudaIpcGetMemHandle"},
    {Call::import_memory, 24, "cuMemImportFromShareableHandle", CallRow::acquires,
     Result::out_of_memory, false, "cuIpcOpenMemHandle cudaIpcOpenMemHandle"},
});
inline constexpr int kCallCount = static_cast<int>(kCalls.size());

static_assert([] {
  for (std::size_t i = 0; i < kCalls.size(); ++i) {
    if (kCalls[i].call != static_cast<Call>(i)) return false;
  }
  return true;
}());

constexpr const CallRow& row_of(Call call) { return kCalls.at(static_cast<std::size_t>(call)); }
constexpr bool acquires(Call call) { return row_of(call).effect == CallRow::acquires; }
constexpr bool gives_back(Call call) { return row_of(call).effect == CallRow::gives_back; }

/// CUDA's name for the call, such as "cuMemCreate"; or "any".
std::string_view name_of(Call call);
std::optional<Call> call_named(std::string_view name);
/// The call that this function counts as: it has the name, or a twin does.
std::optional<Call> call_counting(std::string_view function);

struct Fault {
  Call call = Call::any;
  /// 1 is the next such call.
  std::uint64_t nth = 1;
  /// Whether every later such call fails as well.
  bool persistent = false;
  /// Unset: the default error of the call that fails.
  std::optional<Result> code{};

  bool operator==(const Fault&) const = default;
};

}  // namespace vmmref
