// The part of CUDA's binary interface that the stand-ins need, so that they build without the
// Toolkit. The driver and the runtime agree on all of it. tests/shim compares it with the headers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "vmmref/driver.h"

namespace vmmref::shim {

enum class Context : std::uintptr_t { none = 0 };
enum class Pool : std::uintptr_t { none = 0 };

inline constexpr int kDriverVersion = 13000;

inline constexpr Result kNotInitialized{3};
inline constexpr Result kInvalidCopyDirection{21};
inline constexpr Result kPeerUnsupported{217};
inline constexpr Result kNotFound{500};
inline constexpr Result kPeerAlreadyEnabled{704};
inline constexpr Result kPeerNotEnabled{705};
inline constexpr Result kContextDestroyed{709};
inline constexpr Result kHostAlreadyRegistered{712};
inline constexpr Result kHostNotRegistered{713};

/// CU_STREAM_LEGACY, which unlike the null stream never means the per-thread one.
inline constexpr Stream kExplicitLegacy{1};
inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventDisableTiming = 2;
inline constexpr unsigned kEventInterprocess = 4;
inline constexpr int kAllocationPinned = 1;
inline constexpr int kLocationDevice = 1;
inline constexpr int kHandleFabric = 8;
inline constexpr int kMemoryHost = 1;
inline constexpr int kMemoryDevice = 2;
inline constexpr std::uint64_t kLookupPerThread = 2;

inline constexpr int kAttributePciBus = 33;
inline constexpr int kAttributeMajor = 75;
inline constexpr int kAttributeMinor = 76;
inline constexpr int kAttributeVmm = 102;

enum class CopyKind { host_to_host, host_to_device, device_to_host, device_to_device, inferred };

enum class PoolAttribute {
  follow_events = 1,
  opportunistic = 2,
  internal_dependencies = 3,
  release_threshold = 4,
  reserved = 5,
  reserved_high = 6,
  used = 7,
  used_high = 8,
};

enum class PointerAttribute {
  context = 1,
  memory_type = 2,
  device_pointer = 3,
  host_pointer = 4,
  is_managed = 8,
  device = 9,
  range_start = 11,
  range_size = 12,
  mapped = 13,
  pool = 17,
};

struct Location {
  int type;
  int id;
};

struct AllocationProperties {
  int type;
  int handle_types;
  Location location;
  void* win32_metadata;
  std::array<unsigned char, 8> flags;
};

struct AccessDescriptor {
  Location location;
  int protection;
};

struct PoolProperties {
  int type;
  int handle_types;
  Location location;
  void* win32_attributes;
  std::size_t max_bytes;
  std::array<unsigned char, 56> rest;
};

/// The start of cudaPointerAttributes, which is all of it in CUDA 12.
struct PointerAttributes {
  int type;
  int device;
  Address device_pointer;
  Address host_pointer;
};

struct ContextParameters {
  void* affinities;
  int affinity_count;
  void* graphics;
};

/// The start of cudaFuncAttributes.
struct FunctionAttributes {
  std::array<std::size_t, 3> memory_bytes;
  int most_threads, registers, ptx_version, binary_version;
};

/// Our own contents for a CUipcMemHandle, a CUipcEventHandle or an exported descriptor.
struct Parcel {
  std::uint64_t mark;
  std::int64_t process;
  /// The exporter's address or handle.
  std::uint64_t key;
  Bytes bytes;
  int device;
  std::array<char, 28> unused{};
};

struct Dim3 {
  unsigned x, y, z;
};

/// The start of cudaLaunchConfig_t.
struct LaunchConfig {
  Dim3 grid, block;
  Bytes shared_bytes;
  Stream stream;
};

using Uuid = std::array<unsigned char, 16>;

}  // namespace vmmref::shim
