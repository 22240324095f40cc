// The runtime's memory, pools and copies.
#include "shim/cudart/runtime.h"

namespace vmmref::shim {
namespace {

/// Picks the driver's function for a kind of copy.
template <class Function, class... Arguments>
Result copy_of_kind(CopyKind kind, const std::array<Function*, 5>& by_kind,
                    Arguments... arguments) {
  const auto index = static_cast<std::size_t>(kind);
  if (index >= by_kind.size()) return remember(kInvalidCopyDirection);
  return in_context(by_kind.at(index), arguments...);
}

}  // namespace

extern "C" {

Result cudaMalloc(Address* address, Bytes bytes) {
  return in_context([&] {
    if (address == nullptr) return Result::invalid_value;
    *address = 0;
    return bytes == 0 ? Result::success : cuMemAlloc_v2(address, bytes);
  });
}

Result cudaMallocPitch(Address* address, Bytes* pitch, Bytes width, Bytes height) {
  if (width != 0 && height != 0)
    return in_context(cuMemAllocPitch_v2, address, pitch, width, height, 4U);
  if (pitch != nullptr) *pitch = 0;
  return cudaMalloc(address, 0);
}

Result cudaPointerGetAttributes(PointerAttributes* attributes, Address address) {
  if (attributes == nullptr) return remember(Result::invalid_value);
  const std::array asked{PointerAttribute::memory_type, PointerAttribute::device,
                         PointerAttribute::device_pointer, PointerAttribute::host_pointer};
  std::array<void*, 4> answers{&attributes->type, &attributes->device, &attributes->device_pointer,
                               &attributes->host_pointer};
  return initialised(cuPointerGetAttributes, 4U, asked.data(), answers.data(), address);
}

Result cudaMemcpy(Address to, Address from, Bytes bytes, CopyKind kind) {
  return copy_of_kind(
      kind, std::array{cuMemcpy, cuMemcpyHtoD_v2, cuMemcpyDtoH_v2, cuMemcpyDtoD_v2, cuMemcpy}, to,
      from, bytes);
}

Result cudaMemcpyAsync(Address to, Address from, Bytes bytes, CopyKind kind, Stream stream) {
  return copy_of_kind(kind,
                      std::array{cuMemcpyAsync, cuMemcpyHtoDAsync_v2, cuMemcpyDtoHAsync_v2,
                                 cuMemcpyDtoDAsync_v2, cuMemcpyAsync},
                      to, from, bytes, stream);
}

Result cudaMemcpyPeerAsync(Address to, int /*to_device*/, Address from, int /*from_device*/,
                           Bytes bytes, Stream stream) {
  return in_context(cuMemcpyDtoDAsync_v2, to, from, bytes, stream);
}

Result cudaMemset(Address address, int value, Bytes bytes) {
  return in_context(cuMemsetD8_v2, address, static_cast<std::uint8_t>(value), bytes);
}

Result cudaMemsetAsync(Address address, int value, Bytes bytes, Stream stream) {
  return in_context(cuMemsetD8Async, address, static_cast<std::uint8_t>(value), bytes, stream);
}

VMMREF_FORWARD(cudaFree, in_context, cuMemFree_v2, 1)
VMMREF_FORWARD(cudaMemGetInfo, in_context, cuMemGetInfo_v2, 2)
VMMREF_FORWARD(cudaMallocHost, in_context, cuMemAllocHost_v2, 2)
VMMREF_FORWARD(cudaHostAlloc, in_context, cuMemHostAlloc, 3)
VMMREF_FORWARD(cudaFreeHost, in_context, cuMemFreeHost, 1)
VMMREF_FORWARD(cudaHostRegister, in_context, cuMemHostRegister_v2, 3)
VMMREF_FORWARD(cudaHostUnregister, in_context, cuMemHostUnregister, 1)
VMMREF_FORWARD(cudaHostGetDevicePointer, in_context, cuMemHostGetDevicePointer_v2, 3)
VMMREF_FORWARD(cudaIpcGetMemHandle, in_context, cuIpcGetMemHandle, 2)
VMMREF_FORWARD(cudaIpcOpenMemHandle, in_context, cuIpcOpenMemHandle_v2, 3)
VMMREF_FORWARD(cudaIpcCloseMemHandle, in_context, cuIpcCloseMemHandle, 1)
VMMREF_FORWARD_ON_STREAM(cudaMallocAsync, cuMemAllocAsync, 3)
VMMREF_FORWARD_ON_STREAM(cudaMallocFromPoolAsync, cuMemAllocFromPoolAsync, 4)
VMMREF_FORWARD_ON_STREAM(cudaFreeAsync, cuMemFreeAsync, 2)
VMMREF_FORWARD(cudaMemPoolCreate, initialised, cuMemPoolCreate, 2)
VMMREF_FORWARD(cudaMemPoolDestroy, initialised, cuMemPoolDestroy, 1)
VMMREF_FORWARD(cudaMemPoolTrimTo, initialised, cuMemPoolTrimTo, 2)
VMMREF_FORWARD(cudaMemPoolGetAttribute, initialised, cuMemPoolGetAttribute, 3)
VMMREF_FORWARD(cudaMemPoolSetAttribute, initialised, cuMemPoolSetAttribute, 3)
VMMREF_FORWARD(cudaMemPoolSetAccess, initialised, cuMemPoolSetAccess, 3)
VMMREF_FORWARD(cudaDeviceGetDefaultMemPool, initialised, cuDeviceGetDefaultMemPool, 2)
VMMREF_FORWARD(cudaDeviceGetMemPool, initialised, cuDeviceGetMemPool, 2)
VMMREF_FORWARD(cudaDeviceSetMemPool, initialised, cuDeviceSetMemPool, 2)

VMMREF_PER_THREAD(cudaMemcpy, _ptds, 4)
VMMREF_PER_THREAD(cudaMemcpyAsync, _ptsz, 5)
VMMREF_PER_THREAD(cudaMemset, _ptds, 3)
VMMREF_PER_THREAD(cudaMemsetAsync, _ptsz, 4)

}  // extern "C"
}  // namespace vmmref::shim
