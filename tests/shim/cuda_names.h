// What the tests call besides the functions of shim/driver_api.h, declared without the Toolkit.
#pragma once

#include "shim/driver_api.h"

namespace vmmref::shim {
extern "C" {

Result cuCtxPushCurrent_v2(Context context);
Result cuCtxPopCurrent_v2(Context* context);
Result cuDevicePrimaryCtxRetain(Context* context, int device);
Result cuMemAddressReserve(Address* base, Bytes bytes, Bytes alignment, Address hint,
                           std::uint64_t flags);
Result cuMemCreate(Memory* memory, Bytes bytes, const AllocationProperties* properties,
                   std::uint64_t flags);
Result cuMemMap(Address address, Bytes bytes, Bytes offset, Memory memory, std::uint64_t flags);
Result cuMemSetAccess(Address address, Bytes bytes, const AccessDescriptor* descriptors,
                      std::size_t count);
Result cuCtxCreate_v2(Context* context, unsigned flags, int device);
Result cuGetExportTable(const void** table, const Uuid* id);

Result cudaDeviceReset();
Result cudaDeviceSynchronize();
Result cudaDeviceEnablePeerAccess(int peer, unsigned flags);
Result cudaFree(Address address);
Result cudaFreeAsync(Address address, Stream stream);
Result cudaGetDevice(int* device);
Result cudaGetDeviceCount(int* count);
Result cudaGetDeviceProperties(char* properties, int device);
Result cudaGetLastError();
Result cudaGraphExecUpdate(void* executable, void* graph, void* outcome);
Result cudaLaunchKernel(const void* kernel, Dim3 grid, Dim3 block, void* arguments, Bytes shared,
                        Stream stream);
Result cudaMalloc(Address* address, Bytes bytes);
Result cudaMallocAsync(Address* address, Bytes bytes, Stream stream);
Result cudaMemGetInfo(Bytes* free_bytes, Bytes* total_bytes);
Result cudaMemcpy(Address to, Address from, Bytes bytes, CopyKind kind);
Result cudaMemsetAsync(Address address, int value, Bytes bytes, Stream stream);
Result cudaSetDevice(int device);
Result cudaStreamCreateWithFlags(Stream* stream, unsigned flags);
Result cudaStreamSynchronize(Stream stream);
Result cudaStreamSynchronize_ptsz(Stream stream);

}  // extern "C"
}  // namespace vmmref::shim
