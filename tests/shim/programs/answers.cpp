// Puts questions to libcuda and libcudart, and prints each with its answer. answers.txt is what
// NVIDIA's libraries printed, and the stand-ins must print the same.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <thread>

#define ASK(question) std::printf("%s: %lld\n", #question, static_cast<long long>(question))

namespace {

constexpr std::size_t kPage = 2 << 20;
constexpr std::size_t kLarge = std::size_t{16} << 30;
constexpr CUmemLocation kDevice{CU_MEM_LOCATION_TYPE_DEVICE, 0};

void* pointer(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

CUmemAllocationProp pinned() {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = kDevice;
  return properties;
}

CUresult protect(CUdeviceptr address, CUmemAccess_flags flags) {
  const CUmemAccessDesc descriptor{kDevice, flags};
  return cuMemSetAccess(address, kPage, &descriptor, 1);
}

long long access_at(CUdeviceptr address) {
  unsigned long long flags = 0;
  const CUresult result = cuMemGetAccess(&flags, &kDevice, address);
  return result == CUDA_SUCCESS ? static_cast<long long>(flags) : -static_cast<long long>(result);
}

void before_any_context() {
  int number = 0;
  unsigned flags = 0;
  std::size_t bytes = 0;
  CUdeviceptr address = 0;
  CUcontext context = nullptr;
  CUevent event = nullptr;
  CUstream stream = nullptr;
  CUmemGenericAllocationHandle handle = 0;
  const CUmemAllocationProp properties = pinned();
  ASK(cuDriverGetVersion(&number));
  ASK(cuDeviceGetCount(&number));
  ASK(cuCtxGetCurrent(&context));
  ASK(cuInit(1));
  ASK(cuInit(0));
  ASK(cuDeviceGet(&number, 99));
  ASK(cuDeviceGetAttribute(&number, CU_DEVICE_ATTRIBUTE_WARP_SIZE, 99));
  ASK(cuCtxGetDevice(&number));
  ASK(cuCtxSynchronize());
  ASK(cuCtxPopCurrent(&context));
  ASK(cuCtxPushCurrent(nullptr));
  ASK(cuMemAlloc(&address, 1));
  ASK(cuMemAllocAsync(&address, 1, nullptr));
  ASK(cuMemGetInfo(&bytes, &bytes));
  ASK(cuEventCreate(&event, 0));
  ASK(cuStreamCreate(&stream, 0));
  ASK(cuStreamSynchronize(nullptr));
  ASK(cuDevicePrimaryCtxRelease(0));
  ASK(cuMemAddressReserve(&address, kPage, 0, 0, 0));
  ASK(cuMemCreate(&handle, kPage, &properties, 0));
  ASK(cuMemMap(address, kPage, 0, handle, 0));
  ASK(protect(address, CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
  ASK(address >> 47);
  ASK(cuMemUnmap(address, kPage));
  ASK(cuMemRelease(handle));
  ASK(cuMemAddressFree(address, kPage));
  ASK(cudaGetDevice(&number));
  ASK(cuDevicePrimaryCtxGetState(0, &flags, &number));
  ASK(number);
  ASK(cudaSetDevice(0));
  ASK(cuDevicePrimaryCtxGetState(0, &flags, &number));
  ASK(number);
}

void on_a_thread_without_a_context() {
  CUdeviceptr address = 0;
  CUevent event = nullptr;
  CUstream stream = nullptr;
  ASK(cuMemAlloc(&address, 1));
  ASK(cuEventCreate(&event, 0));
  ASK(cuStreamCreate(&stream, 0));
  std::thread([&] {
    ASK(cuEventRecord(event, stream));
    ASK(cuEventRecord(event, nullptr));
    ASK(cuEventSynchronize(event));
    ASK(cuEventQuery(event));
    ASK(cuMemsetD8Async(address, 0, 1, stream));
    ASK(cuStreamSynchronize(stream));
    ASK(cuEventDestroy(event));
    ASK(cuStreamDestroy(stream));
    ASK(cuMemFree(address));
  }).join();
}

void last_error() {
  void* block = &block;
  CUdeviceptr address = 0;
  ASK(cudaMalloc(&block, 0));
  ASK(block == nullptr);
  block = &block;
  ASK(cudaMalloc(&block, SIZE_MAX));
  ASK(block == nullptr);
  ASK(cudaFree(nullptr));
  ASK(cudaPeekAtLastError());
  std::thread([] { ASK(cudaGetLastError()); }).join();
  ASK(cudaSetDevice(99));
  ASK(cudaGetLastError());
  ASK(cudaGetLastError());
  ASK(cuMemAlloc(&address, 0));
  ASK(cudaGetLastError());
  ASK(cudaDeviceEnablePeerAccess(0, 0));
  ASK(cudaGetLastError());
  for (const int code : {0, 1, 2, 3, 101, 201, 345, 400, 600, 700, 800, 801, 999}) {
    const char* name = nullptr;
    const CUresult result = cuGetErrorName(static_cast<CUresult>(code), &name);
    const auto error = static_cast<cudaError_t>(code);
    std::printf("%d: %s, %s, %s\n", code, result == CUDA_SUCCESS ? name : "none",
                cudaGetErrorName(error), cudaGetErrorString(error));
  }
}

void stream_ordered() {
  cudaStream_t stream = nullptr;
  cudaMemPool_t pool = nullptr;
  void* block = &block;
  std::uint64_t value = 1;
  ASK(cudaStreamCreate(&stream));
  ASK(cudaMallocAsync(&block, 0, stream));
  ASK(block == nullptr);
  ASK(cudaFreeAsync(nullptr, stream));
  ASK(cudaMallocAsync(&block, std::size_t{1} << 40, stream));
  ASK(cudaMallocAsync(&block, SIZE_MAX, stream));
  ASK(cudaMallocAsync(&block, 1000, stream));
  ASK(reinterpret_cast<std::uintptr_t>(block) % 256);
  ASK(cudaFreeAsync(static_cast<char*>(block) + 512, stream));
  ASK(cudaFreeAsync(block, stream));
  ASK(cudaStreamSynchronize(stream));
  ASK(cudaFreeAsync(block, stream));
  ASK(cudaMallocAsync(&block, 1000, stream));
  ASK(cudaFree(block));
  ASK(cudaMalloc(&block, 1000));
  ASK(cudaFreeAsync(block, stream));
  ASK(cudaDeviceGetDefaultMemPool(&pool, 0));
  ASK(cudaMemPoolDestroy(pool));

  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.maxSize = 32 * kPage;
  ASK(cudaMemPoolCreate(&pool, &properties));
  ASK(cudaMallocFromPoolAsync(&block, 64 * kPage, pool, stream));
  ASK(cudaMallocFromPoolAsync(&block, 1000, pool, stream));
  ASK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &value));
  ASK(value);
  ASK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrUsedMemHigh, &value));
  ASK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &value));
  ASK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &value));
  ASK(value);
  ASK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrUsedMemHigh, &value));
  ASK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemHigh, &value));
  ASK(value);
  ASK(cudaMemPoolTrimTo(pool, 0));
  ASK(cudaMemPoolDestroy(pool));
  ASK(cudaFreeAsync(block, stream));
  ASK(cudaStreamDestroy(stream));
}

void virtual_memory() {
  CUmemAllocationProp properties = pinned();
  CUmemGenericAllocationHandle handle = 0;
  CUmemGenericAllocationHandle retained = 0;
  CUdeviceptr address = 0;
  CUdeviceptr base = 0;
  std::size_t bytes = 0;
  char byte = 0;
  cudaPointerAttributes attributes{};
  ASK(cuMemAddressReserve(&address, 2 * kPage, 0, 0, 1));
  ASK(cuMemAddressReserve(&address, 2 * kPage, 0, 0, 0));
  ASK(cuMemCreate(&handle, kPage, &properties, 1));
  properties.location.id = 99;
  ASK(cuMemCreate(&handle, kPage, &properties, 0));
  properties = {};
  ASK(cuMemGetAllocationGranularity(&bytes, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
  ASK(cuMemCreate(&handle, kPage, &properties, 0));
  properties = pinned();
  properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_FABRIC;
  ASK(cuMemCreate(&handle, kPage, &properties, 0));
  properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  ASK(cuMemCreate(&handle, kPage, &properties, 0));
  ASK(access_at(address));
  ASK(cuMemRetainAllocationHandle(&retained, pointer(address)));
  ASK(cuMemGetAddressRange(&base, &bytes, address));
  ASK(cuMemMap(address, kPage, 0, handle, 0));
  ASK(access_at(address));
  ASK(protect(address, CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
  ASK(access_at(address));
  ASK(protect(address, CU_MEM_ACCESS_FLAGS_PROT_NONE));
  ASK(access_at(address));
  ASK(cuMemcpyDtoH(&byte, address, 1));
  ASK(protect(address, CU_MEM_ACCESS_FLAGS_PROT_READ));
  ASK(access_at(address));
  ASK(cuMemcpyDtoH(&byte, address, 1));
  ASK(protect(address, CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
  ASK(cuMemGetAddressRange(&base, &bytes, address + 9));
  ASK(base - address);
  ASK(bytes);
  ASK(cuPointerGetAttribute(&bytes, CU_POINTER_ATTRIBUTE_RANGE_SIZE, address));
  ASK(bytes);
  ASK(cudaPointerGetAttributes(&attributes, pointer(address)));
  ASK(attributes.type);
  ASK(cudaPointerGetAttributes(&attributes, &byte));
  ASK(attributes.type);
  ASK(attributes.device);
  ASK(attributes.hostPointer == &byte);
  ASK(cuMemRelease(handle));
  ASK(cuMemRetainAllocationHandle(&retained, pointer(address + 9)));
  ASK(retained == handle);
  ASK(cuMemUnmap(address, kPage));
  properties = {};
  ASK(cuMemGetAllocationPropertiesFromHandle(&properties, retained));
  ASK(properties.requestedHandleTypes);
  ASK(cuMemRelease(retained));
  ASK(cuMemAddressFree(address, 2 * kPage));
}

void copies() {
  CUdeviceptr address = 0;
  void* host = &host;
  std::array<unsigned char, 4> data{1, 2, 3, 4};
  std::uint64_t word = 0;
  ASK(cuMemAlloc(&address, kPage));
  ASK(cuMemsetD32(address, 0x0d0c0b0a, 8));
  ASK(cudaMemcpy(pointer(address + 3), data.data(), 4, cudaMemcpyDefault));
  ASK(cudaMemcpy(pointer(address + 64), pointer(address + 1), 16, cudaMemcpyDefault));
  ASK(cudaMemcpy(&word, pointer(address + 64), 8, cudaMemcpyDeviceToHost));
  ASK(word);
  ASK(cudaMemcpy(nullptr, nullptr, 0, cudaMemcpyDefault));
  ASK(cudaMemcpy(pointer(address), &word, 8, static_cast<cudaMemcpyKind>(7)));
  ASK(cudaMemcpy(pointer(address + kPage - 4), &word, 8, cudaMemcpyHostToDevice));
  ASK(cudaMemset(pointer(address), 0, kPage + 1));
  ASK(cudaMemset(nullptr, 0, 0));
  ASK(cuMemsetD32(address + 1, 0, 1));
  ASK(cudaMallocHost(&host, 0));
  ASK(host == nullptr);
  ASK(cudaMallocHost(&host, 8));
  ASK(cudaFree(host));
  ASK(cudaFreeHost(host));
  ASK(cudaFreeHost(nullptr));
  ASK(cudaFreeHost(&word));
  ASK(cudaHostUnregister(&word));
  ASK(cuMemFree(address));
}

/// Which calls wait for earlier work. That work takes tens of milliseconds.
void waits() {
  CUdeviceptr large = 0;
  CUdeviceptr cell = 0;
  CUstream blocking = nullptr;
  CUstream non_blocking = nullptr;
  CUevent earlier = nullptr;
  void* host = nullptr;
  std::uint32_t pageable = 7;
  ASK(cuMemAlloc(&large, kLarge));
  ASK(cuMemAlloc(&cell, sizeof pageable));
  ASK(cuMemAllocHost(&host, 1));
  ASK(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
  ASK(cuStreamCreate(&non_blocking, CU_STREAM_NON_BLOCKING));
  ASK(cuEventCreate(&earlier, CU_EVENT_DISABLE_TIMING));
  const auto pinned_byte = reinterpret_cast<CUdeviceptr>(host);
  const auto keep_busy = [&](CUstream stream) {
    for (int round = 0; round < 8; ++round) cuMemsetD8Async(large, 9, kLarge, stream);
    return cuEventRecord(earlier, stream);
  };

  ASK(keep_busy(nullptr));
  ASK(cuMemcpyHtoD(cell, &pageable, sizeof pageable));
  ASK(cuEventQuery(earlier));
  pageable = 0;
  ASK(cuMemcpyDtoH(&pageable, cell, sizeof pageable));
  ASK(pageable);

  ASK(keep_busy(non_blocking));
  ASK(cuMemcpyDtoHAsync(&pageable, large, sizeof pageable, non_blocking));
  ASK(pageable == 0x09090909);
  ASK(cuEventQuery(earlier));

  ASK(keep_busy(non_blocking));
  ASK(cuStreamWaitEvent(nullptr, earlier, 0));
  ASK(cuMemsetD8Async(cell, 0, 1, blocking));
  ASK(cuStreamSynchronize(blocking));
  ASK(cuEventQuery(earlier));

  // The first use of a call may wait for reasons of its own.
  ASK(cuMemsetD8(pinned_byte, 1, 1));
  ASK(keep_busy(nullptr));
  ASK(cuMemsetD8Async(pinned_byte, 2, 1, nullptr));
  ASK(cuEventQuery(earlier));
  ASK(cuMemsetD8(pinned_byte, 3, 1));
  ASK(*static_cast<const char*>(host));
  ASK(cuEventQuery(earlier));

  ASK(cuEventDestroy(earlier));
  ASK(cuStreamDestroy(non_blocking));
  ASK(cuStreamDestroy(blocking));
  ASK(cuMemFreeHost(host));
  ASK(cuMemFree(cell));
  ASK(cuMemFree(large));
}

void streams_and_events() {
  cudaStream_t stream = nullptr;
  cudaEvent_t timed = nullptr;
  cudaEvent_t untimed = nullptr;
  void* block = nullptr;
  int number = 0;
  float time = 0;
  ASK(cudaDeviceGetStreamPriorityRange(nullptr, &number));
  ASK(number);
  ASK(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, -99));
  ASK(cudaStreamGetPriority(stream, &number));
  ASK(number);
  ASK(cudaEventCreateWithFlags(&timed, cudaEventInterprocess));
  ASK(cudaEventCreate(&timed));
  ASK(cudaEventCreateWithFlags(&untimed, cudaEventDisableTiming));
  ASK(cudaEventElapsedTime(&time, timed, timed));
  ASK(cudaMalloc(&block, kLarge));
  ASK(cudaMemsetAsync(block, 0, kLarge, stream));
  ASK(cudaEventRecord(timed, stream));
  ASK(cudaEventRecord(untimed, stream));
  cudaGetLastError();
  ASK(cudaEventQuery(timed));
  ASK(cudaStreamQuery(stream));
  ASK(cudaGetLastError());
  ASK(cudaStreamQuery(cudaStreamLegacy));
  ASK(cudaStreamQuery(cudaStreamPerThread));
  while (cudaStreamQuery(stream) == cudaErrorNotReady) {
  }
  ASK(cudaEventElapsedTime(&time, timed, timed));
  ASK(cudaEventElapsedTime(&time, timed, untimed));
  ASK(cudaDeviceReset());
  ASK(cuCtxSynchronize());
  ASK(cudaFree(block));
  ASK(cuCtxSynchronize());
}

void entry_points() {
  void* function = &function;
  CUdriverProcAddressQueryResult status{};
  cudaDriverEntryPointQueryResult found{};
  ASK(cuGetProcAddress("cuNothing", &function, 12000, 0, &status));
  ASK(status);
  ASK(function == nullptr);
  ASK(cudaGetDriverEntryPointByVersion("cuNothing", &function, 12000, 0, &found));
  ASK(found);
  ASK(cuGetProcAddress("cuMemAlloc_v2", &function, 12000, 0, &status));
  ASK(status);
  ASK(cuGetProcAddress("cuMemAlloc", &function, 12000, 0, &status));
  ASK(function == reinterpret_cast<void*>(&cuMemAlloc_v2));
  ASK(cuGetProcAddress("cuCtxSynchronize", &function, 12000, 0, &status));
  ASK(function == reinterpret_cast<void*>(&cuCtxSynchronize));
  ASK(cuGetProcAddress("cuCtxSynchronize", &function, 13000, 0, &status));
  ASK(function == reinterpret_cast<void*>(&cuCtxSynchronize));
}

}  // namespace

int main() {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  before_any_context();
  entry_points();
  last_error();
  on_a_thread_without_a_context();
  stream_ordered();
  virtual_memory();
  copies();
  waits();
  streams_and_events();
}
