// The runtime's devices and errors.
#include "shim/cudart/runtime.h"
#include "shim/errors.h"

namespace vmmref::shim {
namespace {

constexpr const char* kUnknownCode = "unrecognized error code";

Result current_runtime_device(int* device) {
  if (device == nullptr) return Result::invalid_value;
  if (cuCtxGetDevice(device) != Result::success) *device = vmmref_shim_thread()->device;
  return Result::success;
}

/// Runs `body(device)` for the current device, without making a context.
template <class Body>
Result on_current_device(const Body& body) {
  return initialised([&] {
    int device = 0;
    static_cast<void>(current_runtime_device(&device));
    return body(device);
  });
}

/// Runs `body(context)` with the peer's primary context, while the caller's stays current.
template <class Body>
Result with_peer(int peer, const Body& body) {
  return in_context([&] {
    if (peer < 0) return Result::invalid_device;
    const ThreadState before = *vmmref_shim_thread();
    Context context{};
    Result result = vmmref_shim_bind(peer);
    if (result == Result::success) result = cuCtxGetCurrent(&context);
    *vmmref_shim_thread() = before;
    return result == Result::success ? body(context) : result;
  });
}

}  // namespace

extern "C" {

Result cudaGetLastError() {
  return std::exchange(vmmref_shim_thread()->last_error, Result::success);
}

Result cudaPeekAtLastError() { return vmmref_shim_thread()->last_error; }

const char* cudaGetErrorName(Result result) {
  const ErrorText* text = error_text(result);
  return text != nullptr ? text->runtime_name : kUnknownCode;
}

const char* cudaGetErrorString(Result result) {
  const ErrorText* text = error_text(result);
  return text != nullptr ? text->description : kUnknownCode;
}

Result cudaSetDevice(int device) {
  return remember(device < 0 ? Result::invalid_device : vmmref_shim_bind(device));
}

Result cudaGetDevice(int* device) { return initialised(current_runtime_device, device); }

Result cudaSetDeviceFlags(unsigned flags) {
  return on_current_device(
      [&](int device) { return cuDevicePrimaryCtxSetFlags_v2(device, flags); });
}

Result cudaDeviceReset() { return on_current_device(cuDevicePrimaryCtxReset_v2); }

Result cudaDeviceSynchronize() { return in_context(cuCtxSynchronize); }

Result cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
  return with_peer(peer, [&](Context context) { return cuCtxEnablePeerAccess(context, flags); });
}

Result cudaDeviceDisablePeerAccess(int peer) { return with_peer(peer, cuCtxDisablePeerAccess); }

Result cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned version,
                                        std::uint64_t flags, int* status) {
  return remember(cuGetProcAddress_v2(name, function, static_cast<int>(version), flags, status));
}

VMMREF_PER_THREAD(cudaGetDriverEntryPointByVersion, _ptsz, 5)
VMMREF_FORWARD(cudaDriverGetVersion, initialised, cuDriverGetVersion, 1)
VMMREF_FORWARD(cudaGetDeviceCount, initialised, cuDeviceGetCount, 1)
VMMREF_FORWARD(cudaDeviceGetAttribute, initialised, cuDeviceGetAttribute, 3)
VMMREF_FORWARD(cudaDeviceGetPCIBusId, initialised, cuDeviceGetPCIBusId, 3)
VMMREF_FORWARD(cudaDeviceCanAccessPeer, initialised, cuDeviceCanAccessPeer, 3)
VMMREF_FORWARD(cudaGetDeviceFlags, in_context, cuCtxGetFlags, 1)

}  // extern "C"
}  // namespace vmmref::shim
