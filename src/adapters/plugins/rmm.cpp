// RMM's pool and arena resources as subjects, one for each device, over cudaMalloc. They have no
// trim, no statistics of their own and no record_stream, so none is exported.
//
// Settings: resource:pool or resource:arena; initial_size_mb and maximum_size_mb for a pool;
// arena_size_mb for an arena. Without them RMM's own defaults hold, and a pool starts empty.
#if __has_include(<rmm/mr/pool_memory_resource.hpp>)
#include <rmm/mr/arena_memory_resource.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>
#else
#include <rmm/mr/device/arena_memory_resource.hpp>
#include <rmm/mr/device/cuda_memory_resource.hpp>
#include <rmm/mr/device/pool_memory_resource.hpp>
#endif

#include <charconv>
#include <cstdio>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <rmm/version_config.hpp>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>

#include "vmmref/subject.h"

// The resources are in RMM's headers, but these wrappers of one runtime call each are in librmm.so,
// whose static libcudart cannot run on a stand-in. Defined here, they reach the shared one.

rmm::cuda_device_id rmm::get_current_cuda_device() {
  int device = -1;
  RMM_ASSERT_CUDA_SUCCESS(cudaGetDevice(&device));
  return cuda_device_id{device};
}

int rmm::get_num_cuda_devices() {
  int count = -1;
  RMM_ASSERT_CUDA_SUCCESS(cudaGetDeviceCount(&count));
  return count;
}

std::pair<std::size_t, std::size_t> rmm::available_device_memory() {
  std::pair<std::size_t, std::size_t> free_and_total;
  RMM_CUDA_TRY(cudaMemGetInfo(&free_and_total.first, &free_and_total.second));
  return free_and_total;
}

void rmm::cuda_stream_view::synchronize() const { RMM_CUDA_TRY(cudaStreamSynchronize(value())); }

void rmm::cuda_stream_view::synchronize_no_throw() const noexcept {
  RMM_ASSERT_CUDA_SUCCESS(cudaStreamSynchronize(value()));
}

namespace {

using Upstream = rmm::mr::cuda_memory_resource;
using Resource = rmm::mr::device_memory_resource;

struct Settings {
  bool arena = false;
  std::optional<std::size_t> initial_bytes;
  std::optional<std::size_t> maximum_bytes;
  std::optional<std::size_t> arena_bytes;
};

std::size_t bytes_of_mb(const std::string& key, const std::string& value) {
  std::uint32_t megabytes = 0;
  const char* end = value.data() + value.size();
  const auto result = std::from_chars(value.data(), end, megabytes);
  if (result.ec != std::errc() || result.ptr != end) {
    throw std::runtime_error(key + " takes a whole number, not '" + value + "'");
  }
  return std::size_t{megabytes} << 20;
}

void set(Settings& settings, const std::string& key, const std::string& value) {
  if (key == "resource") {
    if (value != "pool" && value != "arena") {
      throw std::runtime_error("resource is pool or arena, not '" + value + "'");
    }
    settings.arena = value == "arena";
  } else if (key == "initial_size_mb") {
    settings.initial_bytes = bytes_of_mb(key, value);
  } else if (key == "maximum_size_mb") {
    settings.maximum_bytes = bytes_of_mb(key, value);
  } else if (key == "arena_size_mb") {
    settings.arena_bytes = bytes_of_mb(key, value);
  } else {
    throw std::runtime_error("unknown setting '" + key +
                             "'; use resource, initial_size_mb, maximum_size_mb or arena_size_mb");
  }
}

Settings parse(std::string config) {
  std::erase(config, ' ');
  Settings settings;
  std::istringstream items(config);
  for (std::string item; std::getline(items, item, ',');) {
    const std::size_t colon = item.find(':');
    set(settings, item.substr(0, colon), colon == std::string::npos ? "" : item.substr(colon + 1));
  }
  if (settings.arena ? settings.initial_bytes || settings.maximum_bytes
                     : settings.arena_bytes.has_value()) {
    throw std::runtime_error(
        "initial_size_mb and maximum_size_mb are for a pool, and arena_size_mb is for an arena");
  }
  if (settings.initial_bytes.value_or(0) > settings.maximum_bytes.value_or(SIZE_MAX)) {
    throw std::runtime_error("initial_size_mb exceeds maximum_size_mb");
  }
  return settings;
}

Settings chosen;
Upstream upstream;
/// Never destroyed: the mock is gone before static objects are.
std::map<int, Resource*> resources;

/// Made at its device's first request, when that device is current.
Resource& resource_of(int device) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  Resource*& resource = resources[device];
  if (resource != nullptr) return *resource;
  if (chosen.arena) {
    resource = new rmm::mr::arena_memory_resource<Upstream>(&upstream, chosen.arena_bytes);
  } else {
    resource = new rmm::mr::pool_memory_resource<Upstream>(
        &upstream, chosen.initial_bytes.value_or(0), chosen.maximum_bytes);
  }
  return *resource;
}

// Release 25.12 moved the stream to the front.
#if RMM_VERSION_MAJOR * 100 + RMM_VERSION_MINOR >= 2512

void* allocate(Resource& resource, std::size_t bytes, rmm::cuda_stream_view stream) {
  return resource.allocate(stream, bytes);
}

void deallocate(Resource& resource, void* pointer, std::size_t bytes,
                rmm::cuda_stream_view stream) {
  resource.deallocate(stream, pointer, bytes);
}

#else

void* allocate(Resource& resource, std::size_t bytes, rmm::cuda_stream_view stream) {
  return resource.allocate(bytes, stream);
}

void deallocate(Resource& resource, void* pointer, std::size_t bytes,
                rmm::cuda_stream_view stream) {
  resource.deallocate(pointer, bytes, stream);
}

#endif

/// Whether the last request that failed did so for lack of memory.
thread_local bool ran_out = false;

bool says_out_of_memory(const std::exception& error) {
  const std::string_view text = error.what();
  // By default an arena takes half of what is free, which may be too little for one.
  const bool no_room_for_arena =
      !chosen.arena_bytes && text.find("Arena size smaller") != text.npos;
  return dynamic_cast<const rmm::out_of_memory*>(&error) != nullptr || no_room_for_arena ||
         text.find("cudaErrorMemoryAllocation") != text.npos;
}

}  // namespace

int vmmref_subject_init(const char* config) {
  try {
    chosen = parse(config);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "RMM: %s\n", error.what());
    return 1;
  }
}

const char* vmmref_subject_limits() { return "alignment=256"; }

void* vmmref_subject_alloc(size_t bytes, int device, cudaStream_t stream) {
  try {
    return allocate(resource_of(device), bytes, stream);
  } catch (const std::exception& error) {
    ran_out = says_out_of_memory(error);
    throw;
  }
}

int vmmref_subject_was_oom() { return ran_out ? 1 : 0; }

void vmmref_subject_free(void* pointer, size_t bytes, int device, cudaStream_t stream) {
  deallocate(resource_of(device), pointer, bytes, stream);
}
