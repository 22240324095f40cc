#include "plugin/process.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "plugin/torch_error.h"
#include "vmmref/text.h"

namespace vmmref::plugin {
namespace {

/// What PyTorch's own allocator gives, and so what extensions may have come to rely on.
constexpr Bytes kTorchAlignmentBytes = 512;

std::mutex starting;
Config chosen{.alignment_bytes = kTorchAlignmentBytes};
std::atomic<Process*> started = nullptr;

void print_usage() {
  Process& own = *started;
  for (int device = 0; device < own.driver.device_count(); ++device) {
    std::puts(usage_line(device, own.allocator.stats(device), own.settings.usage_log_mb).c_str());
  }
}

}  // namespace

Process::Process(const Config& config) : settings(config), allocator(driver, config) {
  for (int device = 0; device < driver.device_count(); ++device) {
    devices.emplace_back(allocator, driver, device, config.alignment_bytes);
    tallies.emplace_back(allocator, device, config.alignment_bytes);
  }
}

DeviceMemory& Process::on(int device) {
  if (static_cast<std::size_t>(device) < devices.size()) return devices[device];
  throw std::out_of_range("vmmref: there is no device " + std::to_string(device));
}

Process& process() {
  if (Process* own = started) return *own;
  const std::lock_guard lock(starting);
  if (started == nullptr) {
    started = new Process(chosen);
    if (chosen.usage_log) std::atexit(print_usage);
  }
  return *started;
}

Process* process_with(int device) {
  Process* own = started;
  return own != nullptr && static_cast<std::size_t>(device) < own->devices.size() ? own : nullptr;
}

Status configure(const char* text) {
  const std::lock_guard lock(starting);
  if (started != nullptr) return {Status::Code::invalid_argument, "it is already in use"};
  if (text == nullptr) text = std::getenv("VMMREF_ALLOC_CONF");
  const Expected<Config> config =
      parse_config(text != nullptr ? text : "", {.alignment_bytes = kTorchAlignmentBytes});
  if (config.ok()) chosen = config.value();
  return config.status();
}

Stream to_stream(CUstream_st* stream) {
  constexpr std::uintptr_t kLegacyByName = 1;
  const auto value = reinterpret_cast<std::uintptr_t>(stream);
  return value == kLegacyByName ? Stream::legacy : Stream{value};
}

Expected<Address> allocate(Bytes bytes, int device, Stream stream) {
  if (bytes == 0) return Address{0};
  Process& own = process();
  DeviceMemory& memory = own.on(device);
  return own.driver.is_capturing(device, stream) ? memory.allocate_captured(bytes, stream)
                                                 : memory.allocate(bytes, stream);
}

std::optional<int> record_stream(Address address, Stream stream) {
  if (stream == Stream::per_thread)
    throw std::invalid_argument("vmmref: the per-thread default stream does not name one stream");
  Process& own = process();
  for (int device = 0; device < own.driver.device_count(); ++device) {
    if (own.on(device).record_stream(address, stream)) return device;
  }
  return std::nullopt;
}

void require(const Status& status) {
  if (!status.ok()) throw_failure(status);
}

void* to_pointer(const Expected<Address>& address, int device) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (address.ok()) return reinterpret_cast<void*>(address.value());
  const Status& status = address.status();
  const Bytes pooled_bytes = process().on(device).free_in_pools().total_bytes;
  if (status.report() == nullptr || pooled_bytes == 0) throw_failure(status);
  throw_failure({status.code(),
                 status.message() + "\nOf what is allocated, " + rounded_size_text(pooled_bytes) +
                     " is free in the private pools of CUDA graphs.",
                 *status.report()});
}

}  // namespace vmmref::plugin
