// Compiles only if what the stand-ins declare for themselves agrees with NVIDIA's headers.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include "shim/abi.h"
#include "shim/cudart/device_properties.h"
#include "vmmref/mock_driver.h"

namespace vmmref::shim {

#define SAME(ours, theirs) static_assert(static_cast<long>(ours) == static_cast<long>(theirs))
#define SAME_IN_BOTH(ours, driver, runtime) \
  SAME(ours, driver);                       \
  SAME(ours, runtime)
#define SAME_FIELD(Ours, ours, Theirs, theirs)          \
  SAME(offsetof(Ours, ours), offsetof(Theirs, theirs)); \
  SAME(sizeof(Ours::ours), sizeof(Theirs::theirs))

SAME_IN_BOTH(sizeof(Result), sizeof(CUresult), sizeof(cudaError_t));
SAME_IN_BOTH(Result::invalid_value, CUDA_ERROR_INVALID_VALUE, cudaErrorInvalidValue);
SAME_IN_BOTH(Result::out_of_memory, CUDA_ERROR_OUT_OF_MEMORY, cudaErrorMemoryAllocation);
SAME_IN_BOTH(Result::invalid_handle, CUDA_ERROR_INVALID_HANDLE, cudaErrorInvalidResourceHandle);
SAME_IN_BOTH(Result::not_ready, CUDA_ERROR_NOT_READY, cudaErrorNotReady);
SAME_IN_BOTH(Result::not_supported, CUDA_ERROR_NOT_SUPPORTED, cudaErrorNotSupported);
SAME_IN_BOTH(kNotInitialized, CUDA_ERROR_NOT_INITIALIZED, cudaErrorInitializationError);
SAME_IN_BOTH(kPeerUnsupported, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, cudaErrorPeerAccessUnsupported);
SAME_IN_BOTH(kNotFound, CUDA_ERROR_NOT_FOUND, cudaErrorSymbolNotFound);
SAME_IN_BOTH(kPeerAlreadyEnabled, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED,
             cudaErrorPeerAccessAlreadyEnabled);
SAME_IN_BOTH(kPeerNotEnabled, CUDA_ERROR_PEER_ACCESS_NOT_ENABLED, cudaErrorPeerAccessNotEnabled);
SAME_IN_BOTH(kContextDestroyed, CUDA_ERROR_CONTEXT_IS_DESTROYED, cudaErrorContextIsDestroyed);
SAME_IN_BOTH(kHostAlreadyRegistered, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED,
             cudaErrorHostMemoryAlreadyRegistered);
SAME_IN_BOTH(kHostNotRegistered, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED,
             cudaErrorHostMemoryNotRegistered);
SAME(kInvalidCopyDirection, cudaErrorInvalidMemcpyDirection);

SAME_IN_BOTH(kStreamNonBlocking, CU_STREAM_NON_BLOCKING, cudaStreamNonBlocking);
SAME_IN_BOTH(kEventDisableTiming, CU_EVENT_DISABLE_TIMING, cudaEventDisableTiming);
SAME_IN_BOTH(kEventInterprocess, CU_EVENT_INTERPROCESS, cudaEventInterprocess);
SAME_IN_BOTH(kAllocationPinned, CU_MEM_ALLOCATION_TYPE_PINNED, cudaMemAllocationTypePinned);
SAME_IN_BOTH(kLocationDevice, CU_MEM_LOCATION_TYPE_DEVICE, cudaMemLocationTypeDevice);
SAME_IN_BOTH(kHandleFabric, CU_MEM_HANDLE_TYPE_FABRIC, cudaMemHandleTypeFabric);
SAME_IN_BOTH(kMemoryHost, CU_MEMORYTYPE_HOST, cudaMemoryTypeHost);
SAME_IN_BOTH(kMemoryDevice, CU_MEMORYTYPE_DEVICE, cudaMemoryTypeDevice);
SAME_IN_BOTH(kLookupPerThread, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM,
             cudaEnablePerThreadDefaultStream);
SAME_IN_BOTH(kAttributePciBus, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, cudaDevAttrPciBusId);
SAME(kAttributeMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
SAME(kAttributeMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
SAME(kAttributeVmm, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
SAME(Protection::read, CU_MEM_ACCESS_FLAGS_PROT_READ);
SAME(Protection::read_write, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
SAME(CopyKind::host_to_device, cudaMemcpyHostToDevice);
SAME(CopyKind::device_to_host, cudaMemcpyDeviceToHost);
SAME(CopyKind::device_to_device, cudaMemcpyDeviceToDevice);
SAME(CopyKind::inferred, cudaMemcpyDefault);

SAME(PoolAttribute::follow_events, cudaMemPoolReuseFollowEventDependencies);
SAME(PoolAttribute::opportunistic, cudaMemPoolReuseAllowOpportunistic);
SAME(PoolAttribute::internal_dependencies, cudaMemPoolReuseAllowInternalDependencies);
SAME(PoolAttribute::release_threshold, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
SAME(PoolAttribute::reserved, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
SAME(PoolAttribute::reserved_high, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH);
SAME(PoolAttribute::used, CU_MEMPOOL_ATTR_USED_MEM_CURRENT);
SAME(PoolAttribute::used_high, CU_MEMPOOL_ATTR_USED_MEM_HIGH);
SAME(PointerAttribute::context, CU_POINTER_ATTRIBUTE_CONTEXT);
SAME(PointerAttribute::memory_type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
SAME(PointerAttribute::device_pointer, CU_POINTER_ATTRIBUTE_DEVICE_POINTER);
SAME(PointerAttribute::host_pointer, CU_POINTER_ATTRIBUTE_HOST_POINTER);
SAME(PointerAttribute::is_managed, CU_POINTER_ATTRIBUTE_IS_MANAGED);
SAME(PointerAttribute::device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
SAME(PointerAttribute::range_start, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR);
SAME(PointerAttribute::range_size, CU_POINTER_ATTRIBUTE_RANGE_SIZE);
SAME(PointerAttribute::mapped, CU_POINTER_ATTRIBUTE_MAPPED);
SAME(PointerAttribute::pool, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE);

SAME(sizeof(Uuid), sizeof(CUuuid));
SAME(sizeof(Dim3), sizeof(dim3));
SAME_FIELD(Location, type, CUmemLocation, type);
SAME_FIELD(Location, id, CUmemLocation, id);
SAME(sizeof(AllocationProperties), sizeof(CUmemAllocationProp));
SAME_FIELD(AllocationProperties, handle_types, CUmemAllocationProp, requestedHandleTypes);
SAME_FIELD(AllocationProperties, location, CUmemAllocationProp, location);
SAME_FIELD(AllocationProperties, flags, CUmemAllocationProp, allocFlags);
SAME_IN_BOTH(sizeof(AccessDescriptor), sizeof(CUmemAccessDesc), sizeof(cudaMemAccessDesc));
SAME_FIELD(AccessDescriptor, protection, CUmemAccessDesc, flags);
SAME_IN_BOTH(sizeof(PoolProperties), sizeof(CUmemPoolProps), sizeof(cudaMemPoolProps));
SAME_FIELD(PoolProperties, handle_types, CUmemPoolProps, handleTypes);
SAME_FIELD(PoolProperties, location, cudaMemPoolProps, location);
SAME_FIELD(PoolProperties, max_bytes, CUmemPoolProps, maxSize);
SAME_FIELD(PoolProperties, max_bytes, cudaMemPoolProps, maxSize);
SAME_FIELD(PointerAttributes, device, cudaPointerAttributes, device);
SAME_FIELD(PointerAttributes, device_pointer, cudaPointerAttributes, devicePointer);
SAME_FIELD(PointerAttributes, host_pointer, cudaPointerAttributes, hostPointer);
SAME_FIELD(ContextParameters, affinity_count, CUctxCreateParams, numExecAffinityParams);
SAME(offsetof(ContextParameters, graphics), offsetof(CUctxCreateParams, cigParams));

SAME(kUuidOffset, offsetof(cudaDeviceProp, uuid));
SAME(kTotalMemoryOffset, offsetof(cudaDeviceProp, totalGlobalMem));
#if CUDART_VERSION < 13000
#define SAME_OFFSET(field, attribute, in_12, in_13) SAME(in_12, offsetof(cudaDeviceProp, field));
SAME(kPropertiesBytes12, sizeof(cudaDeviceProp));
VMMREF_PROPERTY_FIELDS_ONLY_IN_12(SAME_OFFSET)
#else
#define SAME_OFFSET(field, attribute, in_12, in_13) SAME(in_13, offsetof(cudaDeviceProp, field));
SAME(kPropertiesBytes13, sizeof(cudaDeviceProp));
#endif
VMMREF_PROPERTY_FIELDS(SAME_OFFSET)

}  // namespace vmmref::shim
