// CUDA's names for results and calls.
#include <algorithm>
#include <array>
#include <utility>

#include "vmmref/driver.h"
#include "vmmref/fault.h"

namespace vmmref {
namespace {

constexpr auto kResultNames = std::to_array<std::pair<Result, std::string_view>>({
    {Result::success, "CUDA_SUCCESS"},
    {Result::invalid_value, "CUDA_ERROR_INVALID_VALUE"},
    {Result::out_of_memory, "CUDA_ERROR_OUT_OF_MEMORY"},
    {Result::invalid_device, "CUDA_ERROR_INVALID_DEVICE"},
    {Result::invalid_context, "CUDA_ERROR_INVALID_CONTEXT"},
    {Result::ecc_uncorrectable, "CUDA_ERROR_ECC_UNCORRECTABLE"},
    {Result::invalid_handle, "CUDA_ERROR_INVALID_HANDLE"},
    {Result::not_ready, "CUDA_ERROR_NOT_READY"},
    {Result::illegal_address, "CUDA_ERROR_ILLEGAL_ADDRESS"},
    {Result::launch_failed, "CUDA_ERROR_LAUNCH_FAILED"},
    {Result::not_permitted, "CUDA_ERROR_NOT_PERMITTED"},
    {Result::not_supported, "CUDA_ERROR_NOT_SUPPORTED"},
    {Result::unknown, "CUDA_ERROR_UNKNOWN"},
    {Result{900}, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED"},
    {Result{902}, "CUDA_ERROR_STREAM_CAPTURE_MERGE"},
    {Result{905}, "CUDA_ERROR_STREAM_CAPTURE_ISOLATION"},
    {Result{906}, "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT"},
    {Result{907}, "CUDA_ERROR_CAPTURED_EVENT"},
});

/// Counters are indexed by Call, so none may be left out.
constexpr bool calls_and_codes_are_distinct() {
  for (const CallRow& row : kCalls) {
    if (static_cast<int>(row.call) >= kCallCount) return false;
    for (const CallRow& other : kCalls) {
      if (&other != &row && (other.call == row.call || other.code == row.code)) return false;
    }
  }
  return true;
}
static_assert(calls_and_codes_are_distinct(), "each Call needs one row, with a code of its own");

}  // namespace

std::string name_of(Result result) {
  for (const auto& [code, name] : kResultNames) {
    if (code == result) return std::string(name);
  }
  return "CUDA error " + std::to_string(static_cast<int>(result));
}

std::optional<Result> result_named(std::string_view name) {
  for (const auto& [code, known] : kResultNames) {
    if (known == name) return code;
  }
  return std::nullopt;
}

bool is_sticky(Result result) {
  // Uncorrectable ECC and NVLink errors, a contained error, each way in which a kernel can die, an
  // MPS client's termination, and an error in an external device.
  constexpr std::array kSticky{214, 220, 226, 700, 702, 710, 714, 715,
                               716, 717, 718, 719, 721, 810, 911};
  return result != Result::success &&
         std::find(kSticky.begin(), kSticky.end(), static_cast<int>(result)) != kSticky.end();
}

std::string_view name_of(Call call) { return row_of(call).name; }

std::optional<Call> call_named(std::string_view name) {
  for (const CallRow& row : kCalls) {
    if (row.name == name) return row.call;
  }
  return std::nullopt;
}

std::optional<Call> call_counting(std::string_view function) {
  for (const CallRow& row : kCalls) {
    for (std::string_view rest = row.twins; !rest.empty();) {
      const std::string_view twin = rest.substr(0, rest.find(' '));
      if (twin == function) return row.call;
      rest.remove_prefix(std::min(twin.size() + 1, rest.size()));
    }
  }
  return call_named(function);
}

}  // namespace vmmref
