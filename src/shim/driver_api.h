// The driver's functions on which the runtime is built. A pointer that the callee does not follow
// is an Address here, which is passed in the same way.
#pragma once

#include "shim/entry.h"
#include "vmmref/mock_driver.h"

namespace vmmref::shim {
extern "C" {

Result cuInit(unsigned flags);
Result cuDevicePrimaryCtxReset_v2(int device);
Result cuDevicePrimaryCtxSetFlags_v2(int device, unsigned flags);
Result cuCtxGetCurrent(Context* context);
Result cuCtxGetDevice(int* device);
Result cuCtxGetFlags(unsigned* flags);
Result cuCtxSynchronize();
Result cuCtxEnablePeerAccess(Context peer, unsigned flags);
Result cuCtxDisablePeerAccess(Context peer);

Result cuMemcpy(Address to, Address from, Bytes bytes);
Result cuMemcpyAsync(Address to, Address from, Bytes bytes, Stream stream);
Result cuMemcpyDtoD_v2(Address to, Address from, Bytes bytes);
Result cuMemcpyDtoDAsync_v2(Address to, Address from, Bytes bytes, Stream stream);
Result cuMemcpyHtoD_v2(Address to, Address from, Bytes bytes);
Result cuMemcpyHtoDAsync_v2(Address to, Address from, Bytes bytes, Stream stream);
Result cuMemcpyDtoH_v2(Address to, Address from, Bytes bytes);
Result cuMemcpyDtoHAsync_v2(Address to, Address from, Bytes bytes, Stream stream);
Result cuMemsetD8_v2(Address address, std::uint8_t value, std::size_t count);
Result cuMemsetD8Async(Address address, std::uint8_t value, std::size_t count, Stream stream);

Result cuDriverGetVersion(int* version);
Result cuDeviceGetCount(int* count);
Result cuDeviceGetName(char* name, int length, int device);
Result cuDeviceGetPCIBusId(char* id, int length, int device);
Result cuDeviceGetUuid_v2(Uuid* uuid, int device);
Result cuDeviceTotalMem_v2(Bytes* bytes, int device);
Result cuDeviceGetAttribute(int* value, int attribute, int device);
Result cuDeviceCanAccessPeer(int* can, int device, int peer);

Result cuGetProcAddress_v2(const char* name, void** function, int version, std::uint64_t flags,
                           int* status);

Result cuMemGetInfo_v2(Bytes* free_bytes, Bytes* total_bytes);
Result cuMemAlloc_v2(Address* address, Bytes bytes);
Result cuMemAllocPitch_v2(Address* address, Bytes* pitch, Bytes width, Bytes height,
                          unsigned element_bytes);
Result cuMemFree_v2(Address address);
Result cuPointerGetAttributes(unsigned count, const PointerAttribute* attributes, void** data,
                              Address address);
Result cuMemHostAlloc(void** pointer, Bytes bytes, unsigned flags);
Result cuMemAllocHost_v2(void** pointer, Bytes bytes);
Result cuMemFreeHost(void* pointer);
Result cuMemHostRegister_v2(Address address, Bytes bytes, unsigned flags);
Result cuMemHostUnregister(Address address);
Result cuMemHostGetDevicePointer_v2(Address* device_address, Address address, unsigned flags);

Result cuMemAllocAsync(Address* address, Bytes bytes, Stream stream);
Result cuMemAllocFromPoolAsync(Address* address, Bytes bytes, Pool pool, Stream stream);
Result cuMemFreeAsync(Address address, Stream stream);
Result cuMemPoolCreate(Pool* pool, const PoolProperties* properties);
Result cuMemPoolDestroy(Pool pool);
Result cuDeviceGetDefaultMemPool(Pool* pool, int device);
Result cuDeviceGetMemPool(Pool* pool, int device);
Result cuDeviceSetMemPool(int device, Pool pool);
Result cuMemPoolTrimTo(Pool pool, Bytes keep_bytes);
Result cuMemPoolGetAttribute(Pool pool, PoolAttribute attribute, void* value);
Result cuMemPoolSetAttribute(Pool pool, PoolAttribute attribute, const void* value);
Result cuMemPoolSetAccess(Pool pool, const AccessDescriptor* descriptors, std::size_t count);

Result cuCtxGetStreamPriorityRange(int* least, int* greatest);
Result cuStreamCreateWithPriority(Stream* stream, unsigned flags, int priority);
Result cuStreamCreate(Stream* stream, unsigned flags);
Result cuStreamDestroy_v2(Stream stream);
Result cuStreamSynchronize(Stream stream);
Result cuStreamQuery(Stream stream);
Result cuStreamWaitEvent(Stream stream, Event event, unsigned flags);
Result cuStreamGetFlags(Stream stream, unsigned* flags);
Result cuStreamGetPriority(Stream stream, int* priority);
Result cuStreamGetDevice(Stream stream, int* device);
Result cuStreamGetId(Stream stream, std::uint64_t* id);
Result cuLaunchHostFunc(Stream stream, void (*function)(void*), void* data);
Result cuStreamAddCallback(Stream stream, void (*function)(Stream, Result, void*), void* data,
                           unsigned flags);
Result cuEventCreate(Event* event, unsigned flags);
Result cuEventDestroy_v2(Event event);
Result cuEventRecordWithFlags(Event event, Stream stream, unsigned flags);
Result cuEventRecord(Event event, Stream stream);
Result cuEventQuery(Event event);
Result cuEventSynchronize(Event event);
Result cuEventElapsedTime_v2(float* milliseconds, Event start, Event end);

Result cuStreamBeginCapture_v2(Stream stream, CaptureMode mode);
Result cuStreamEndCapture(Stream stream, Graph* graph);
Result cuStreamIsCapturing(Stream stream, CaptureStatus* status);
Result cuStreamGetCaptureInfo_v2(Stream stream, CaptureStatus* status, std::uint64_t* id,
                                 Graph* graph, void* dependencies);
Result cuThreadExchangeStreamCaptureMode(CaptureMode* mode);
Result cuGraphGetNodes(Graph graph, void* nodes, std::size_t* count);
Result cuGraphInstantiateWithFlags(Graph* executable, Graph graph, std::uint64_t flags);
Result cuGraphLaunch(Graph executable, Stream stream);
Result cuGraphDestroy(Graph graph);

Result cuIpcGetMemHandle(Parcel* handle, Address address);
Result cuIpcOpenMemHandle_v2(Address* address, Parcel handle, unsigned flags);
Result cuIpcCloseMemHandle(Address address);
Result cuIpcGetEventHandle(Parcel* handle, Event event);
Result cuIpcOpenEventHandle(Event* event, Parcel handle);

}  // extern "C"
}  // namespace vmmref::shim
