// The layout of cudaDeviceProp in CUDA 12 and 13. Fields that are not listed, such as the limits
// of textures, read as 0.
#pragma once

#include <array>

/// X(field, the device attribute that gives its value, its offset in CUDA 12, and in 13)
#define VMMREF_PROPERTY_FIELDS(X)                    \
  X(sharedMemPerBlock, 8, 296, 296)                  \
  X(regsPerBlock, 12, 304, 304)                      \
  X(warpSize, 10, 308, 308)                          \
  X(memPitch, 11, 312, 312)                          \
  X(maxThreadsPerBlock, 1, 320, 320)                 \
  X(maxThreadsDim[0], 2, 324, 324)                   \
  X(maxThreadsDim[1], 3, 328, 328)                   \
  X(maxThreadsDim[2], 4, 332, 332)                   \
  X(maxGridSize[0], 5, 336, 336)                     \
  X(maxGridSize[1], 6, 340, 340)                     \
  X(maxGridSize[2], 7, 344, 344)                     \
  X(totalConstMem, 9, 352, 352)                      \
  X(major, 75, 360, 360)                             \
  X(minor, 76, 364, 364)                             \
  X(textureAlignment, 14, 368, 368)                  \
  X(texturePitchAlignment, 51, 376, 376)             \
  X(multiProcessorCount, 16, 388, 384)               \
  X(canMapHostMemory, 19, 400, 392)                  \
  X(surfaceAlignment, 30, 568, 552)                  \
  X(concurrentKernels, 31, 576, 560)                 \
  X(ECCEnabled, 32, 580, 564)                        \
  X(pciBusID, 33, 584, 568)                          \
  X(asyncEngineCount, 40, 600, 584)                  \
  X(unifiedAddressing, 41, 604, 588)                 \
  X(memoryBusWidth, 37, 612, 592)                    \
  X(l2CacheSize, 38, 616, 596)                       \
  X(maxThreadsPerMultiProcessor, 39, 624, 604)       \
  X(streamPrioritiesSupported, 78, 628, 608)         \
  X(sharedMemPerMultiprocessor, 81, 640, 624)        \
  X(regsPerMultiprocessor, 82, 648, 632)             \
  X(managedMemory, 83, 652, 636)                     \
  X(concurrentManagedAccess, 89, 676, 656)           \
  X(canUseHostPointerForRegisteredMem, 91, 684, 664) \
  X(cooperativeLaunch, 95, 688, 668)                 \
  X(sharedMemPerBlockOptin, 97, 696, 672)            \
  X(maxBlocksPerMultiProcessor, 106, 712, 688)       \
  X(reservedSharedMemPerBlock, 111, 720, 696)        \
  X(hostRegisterSupported, 99, 728, 704)             \
  X(memoryPoolsSupported, 115, 744, 720)             \
  X(gpuDirectRDMASupported, 116, 748, 724)           \
  X(memoryPoolSupportedHandleTypes, 119, 760, 736)

#define VMMREF_PROPERTY_FIELDS_ONLY_IN_12(X) \
  X(clockRate, 13, 348, -1)                  \
  X(deviceOverlap, 15, 384, -1)              \
  X(memoryClockRate, 36, 608, -1)

namespace vmmref::shim {

inline constexpr int kPropertiesBytes12 = 1032;
inline constexpr int kPropertiesBytes13 = 1008;
/// The name fills all that comes before.
inline constexpr int kUuidOffset = 256;
inline constexpr int kTotalMemoryOffset = 288;

struct PropertyField {
  int attribute;
  int offset_12;
  int offset_13;
};

#define VMMREF_PROPERTY_FIELD(field, attribute, offset_12, offset_13) \
  PropertyField{attribute, offset_12, offset_13},
inline constexpr std::array kPropertyFields{VMMREF_PROPERTY_FIELDS(
    VMMREF_PROPERTY_FIELD) VMMREF_PROPERTY_FIELDS_ONLY_IN_12(VMMREF_PROPERTY_FIELD)};

}  // namespace vmmref::shim
