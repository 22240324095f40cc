// The part of libcuda's ABI that we use, declared here so that no CUDA header is needed.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "vmmref/driver.h"

namespace vmmref::cuda {

enum class Context : std::uintptr_t { none = 0 };
enum class Module : std::uintptr_t { none = 0 };
enum class Function : std::uintptr_t { none = 0 };

inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventDisableTiming = 2;
inline constexpr int kAttributeMultiprocessors = 16;
inline constexpr int kAttributeHasVmm = 102;
inline constexpr int kPointerAccessFlags = 16;
inline constexpr int kGranularityMinimum = 0;
inline constexpr int kReadWrite = 3;

/// CUmemLocation, for a device.
struct Location {
  int type = 1;
  int device = 0;
};

/// CUmemAllocationProp, for pinned memory. The second flag asks for RDMA.
struct MemoryProperties {
  int type = 1;
  int export_types = 0;
  Location location;
  void* win32_metadata = nullptr;
  std::array<unsigned char, 8> flags{};
};

/// CUmemAccessDesc.
struct Access {
  Location location;
  int flags = kReadWrite;
};

static_assert(sizeof(MemoryProperties) == 32 && sizeof(Access) == 12);
static_assert(sizeof(Bytes) == sizeof(std::size_t) && sizeof(Stream) == sizeof(void*));

/// Which libcuda to load. It may be changed until that has happened.
std::string& driver_path();

/// Finds a symbol of libcuda, which stays loaded: it has threads and exit handlers of its own.
/// Throws NoGpu.
void* find_symbol(const char* name);

template <class... Parameters>
class Entry {
 public:
  explicit Entry(const char* name)
      : function_(reinterpret_cast<Result (*)(Parameters...)>(find_symbol(name))) {}

  Result operator()(Parameters... arguments) const { return function_(arguments...); }

 private:
  Result (*function_)(Parameters...);
};

/// Each symbol is the one that cuda.h of CUDA 12 and 13 gives the name. Constructing throws NoGpu.
struct Api {
  Entry<unsigned> init{"cuInit"};
  Entry<Result, const char**> error_name{"cuGetErrorName"};
  Entry<int*> device_count{"cuDeviceGetCount"};
  Entry<int*, int> device_get{"cuDeviceGet"};
  Entry<int*, int, int> device_attribute{"cuDeviceGetAttribute"};
  Entry<Context*, int> context_retain{"cuDevicePrimaryCtxRetain"};
  Entry<int> context_release{"cuDevicePrimaryCtxRelease_v2"};
  Entry<Context> context_push{"cuCtxPushCurrent_v2"};
  Entry<Context*> context_pop{"cuCtxPopCurrent_v2"};
  Entry<> context_synchronize{"cuCtxSynchronize"};

  Entry<Bytes*, Bytes*> memory_info{"cuMemGetInfo_v2"};
  Entry<Bytes*, const MemoryProperties*, int> granularity{"cuMemGetAllocationGranularity"};
  Entry<Address*, Bytes, Bytes, Address, std::uint64_t> reserve{"cuMemAddressReserve"};
  Entry<Address, Bytes> free_addresses{"cuMemAddressFree"};
  Entry<Memory*, Bytes, const MemoryProperties*, std::uint64_t> create{"cuMemCreate"};
  Entry<Memory> release{"cuMemRelease"};
  Entry<Address, Bytes, Bytes, Memory, std::uint64_t> map{"cuMemMap"};
  Entry<Address, Bytes> unmap{"cuMemUnmap"};
  Entry<Address, Bytes, const Access*, std::size_t> set_access{"cuMemSetAccess"};
  Entry<Address*, Bytes> allocate{"cuMemAlloc_v2"};
  Entry<Address> free{"cuMemFree_v2"};
  Entry<Address*, Bytes*, Address> address_range{"cuMemGetAddressRange_v2"};
  Entry<void*, int, Address> pointer_attribute{"cuPointerGetAttribute"};
  /// The destination comes first.
  Entry<Address, Address, Bytes, Stream> copy{"cuMemcpyDtoDAsync_v2"};
  Entry<void*, Address, Bytes> copy_to_host{"cuMemcpyDtoH_v2"};
  Entry<Address, const void*, Bytes, Stream> copy_to_device{"cuMemcpyHtoDAsync_v2"};

  Entry<Event*, unsigned> event_create{"cuEventCreate"};
  Entry<Event> event_destroy{"cuEventDestroy_v2"};
  Entry<Event, Stream> event_record{"cuEventRecord"};
  Entry<Event> event_query{"cuEventQuery"};
  Entry<Event> event_synchronize{"cuEventSynchronize"};
  Entry<Stream*, unsigned> stream_create{"cuStreamCreate"};
  Entry<Stream> stream_destroy{"cuStreamDestroy_v2"};
  Entry<Stream, Event, unsigned> stream_wait{"cuStreamWaitEvent"};
  Entry<Stream> stream_synchronize{"cuStreamSynchronize"};

  Entry<Module*, const void*> module_load{"cuModuleLoadData"};
  Entry<Module> module_unload{"cuModuleUnload"};
  Entry<Function*, Module, const char*> module_function{"cuModuleGetFunction"};
  Entry<Address*, Bytes*, Module, const char*> module_global{"cuModuleGetGlobal_v2"};
  /// The grid's three sizes, the block's three, and the bytes of shared memory.
  Entry<Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream,
        void**, void**>
      launch{"cuLaunchKernel"};
};

/// Initialises the driver and gives the number of devices, at least 1. Throws NoGpu.
int start(const Api& api);
/// The device's context must be current.
Result read_info(const Api& api, int device, DeviceInfo& info);

constexpr bool failed(Result result) { return result != Result::success; }

/// For destructors, which have nobody to tell.
constexpr void ignore(Result /*result*/) {}

}  // namespace vmmref::cuda
