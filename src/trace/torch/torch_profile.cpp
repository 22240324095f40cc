#include "trace/torch/torch_profile.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "trace/log_builder.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

using Value = Document::Value;

struct MemoryEvent {
  double time_us = 0;
  bool is_oom = false;
  Address address = 0;
  /// Negative for a free.
  std::int64_t bytes = 0;
  /// Just after it.
  Bytes allocated_bytes = 0, reserved_bytes = 0;
};

std::optional<std::uint64_t> bits_at(Value record, std::string_view key) {
  const auto value = record.find(key);
  return value ? value->bits() : std::nullopt;
}

std::uint64_t required(Value arguments, std::string_view key, std::uint64_t most) {
  const auto bits = bits_at(arguments, key);
  if (bits && std::min(*bits, -*bits) <= most && (key == "Bytes" || *bits <= most)) return *bits;
  throw InputError(fmt::format("a memory event's {} is missing or out of range", quote(key)));
}

std::map<int, std::vector<MemoryEvent>> events_by_device(Value list) {
  std::map<int, std::vector<MemoryEvent>> devices;
  for (std::size_t i = 0; i < list.size(); ++i) {
    const auto name = list[i].find("name"), arguments = list[i].find("args");
    const bool is_oom = name && name->text() == "[OutOfMemory]";
    if (!arguments || (!is_oom && (!name || name->text() != "[memory]"))) continue;
    // The host is device type 0.
    if (required(*arguments, "Device Type", 255) == 0) continue;
    const auto stamp = list[i].find("ts");
    const double time_us = stamp ? stamp->real().value_or(0) : 0;
    const auto bytes = static_cast<std::int64_t>(
        required(*arguments, "Bytes", is_oom ? kLargestSize : kMaxCapacityBytes));
    devices[static_cast<int>(required(*arguments, "Device Id", 65535))].push_back(
        {std::isfinite(time_us) ? time_us : 0, is_oom, bits_at(*arguments, "Addr").value_or(0),
         is_oom ? std::abs(bytes) : bytes,
         required(*arguments, "Total Allocated", kMaxCapacityBytes),
         required(*arguments, "Total Reserved", kMaxCapacityBytes)});
  }
  return devices;
}

Trace follow_profile(std::vector<MemoryEvent>& events) {
  std::ranges::stable_sort(events, {}, &MemoryEvent::time_us);
  LogBuilder builder;
  for (const MemoryEvent& event : events) {
    const LogBuilder::Call call{
        {event.address, 0}, event.address, static_cast<Bytes>(std::abs(event.bytes))};
    event.is_oom      ? builder.fail(call)
    : event.bytes < 0 ? builder.free(call)
                      : builder.allocate(call);
  }
  // What was live before the profile, and is never freed in it, shows only in the totals.
  builder.keep_older(events.back().allocated_bytes);
  Trace trace = std::move(builder).finish(events.size(), {});
  auto failure = trace.failures.begin();
  for (const MemoryEvent& event : events) {
    if (!event.is_oom) continue;
    failure->reserved_bytes = event.reserved_bytes;
    failure++->time_us = event.time_us;
  }
  return trace;
}

std::optional<Bytes> device_size(Value root, int device) {
  const auto list = root.find("deviceProperties");
  for (std::size_t i = 0; list && list->kind() == Document::Kind::list && i < list->size(); ++i) {
    const auto bytes = bits_at((*list)[i], "totalGlobalMem");
    if (bits_at((*list)[i], "id") == device && bytes <= kMaxCapacityBytes) return bytes;
  }
  return std::nullopt;
}

}  // namespace

bool is_torch_profile(const Document& document) {
  const auto events = document.root().find("traceEvents");
  return events && events->kind() == Document::Kind::list;
}

std::vector<Trace> import_torch_profile(const Document& document, std::optional<int> device) {
  std::vector<Trace> traces;
  for (auto& [index, events] : events_by_device(document.root().find("traceEvents").value())) {
    if (device.value_or(index) != index) continue;
    Trace& trace = traces.emplace_back(follow_profile(events));
    trace.source_device = index;
    trace.device_bytes = device_size(document.root(), index);
  }
  if (traces.empty()) {
    throw InputError(
        fmt::format("this profile has no memory events on {}; record it with profile_memory=True",
                    device ? fmt::format("device {}", *device) : "a GPU"));
  }
  put_fatal_first(traces);
  return traces;
}

}  // namespace vmmref
