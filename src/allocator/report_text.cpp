// The OOM report and the usage line as text.
#include <algorithm>
#include <array>
#include <charconv>

#include "vmmref/oom_report.h"
#include "vmmref/stats.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

/// Scripts parse this text, so it must not follow the program's locale.
std::string in_mib(Bytes bytes, std::chars_format format) {
  std::array<char, 32> digits{};
  const double value = static_cast<double>(bytes) / MiB;
  return {digits.data(), std::to_chars(digits.data(), &digits.back(), value, format, 6).ptr};
}

std::string joined(std::initializer_list<std::string_view> parts) {
  std::string text;
  text.reserve(512);
  for (const std::string_view part : parts) text += part;
  return text;
}

std::string what_was_tried(const OomReport& report) {
  const OomReport::Tried& tried = report.tried;
  std::string text = report.page_bytes == 0 ? "cuMemAlloc" : "growing, waiting for pending frees";
  if (tried.remap) text += ", remapping idle pages";
  if (tried.compaction) text += ", compaction";
  if (tried.callback) text += ", the OOM callback";
  if (tried.waited_ms != 0) {
    text += ", waiting " + std::to_string(tried.waited_ms) + " ms for other threads";
  }
  return text;
}

/// Only what is not so already.
std::string advice_on_fragmentation(const OomReport& report) {
  std::string advice;
  const auto add = [&](bool applies, const char* text) {
    if (applies) advice += (advice.empty() ? "" : ", or ") + std::string(text);
  };
  add(!report.tried.remap, "set remap:True");
  add(!report.tried.compaction && report.pinned_bytes < report.allocated_bytes,
      "set native_compact:True");
  add(report.page_bytes > 2 * MiB, "lower segment_size_mb");
  add(report.pinned_bytes != 0, report.tried.compaction
                                    ? "make more blocks movable"
                                    : "make more blocks movable with native_compact:True");
  add(advice.empty(), "turn the small pool off, as each pool keeps a part of a page");
  return advice;
}

std::string cause_and_advice(const OomReport& report) {
  switch (report.cause) {
    case OomReport::Cause::fragmentation:
      return "Memory is fragmented: there is enough, but not in one piece; " +
             advice_on_fragmentation(report) + ".";
    case OomReport::Cause::limit:
      return "The request would pass the limit of " +
             rounded_size_text(report.limit_bytes.value_or(0)) +
             "; free memory or raise the limit.";
    case OomReport::Cause::address_space:
      return "The pool has run out of addresses; raise address_reservation, or the process's limit "
             "on virtual memory.";
    case OomReport::Cause::device_full:
      break;
  }
  if (report.request_bytes > report.device_total_bytes) {
    return "The device is too small: the request alone exceeds it; ask for less.";
  }
  const Bytes left = report.device_free_bytes.value_or(0);
  const Bytes page = std::max(report.page_bytes, 2 * MiB);
  if (left >= report.request_bytes + 3 * page) {
    return "The driver refused although it reports enough free memory; try again.";
  }
  if (left >= report.request_bytes && page > 2 * MiB) {
    return "The device is too full for whole pages; lower segment_size_mb.";
  }
  return "The device is full: the driver would give no more; free memory, here or in other "
         "processes, or ask for less.";
}

}  // namespace

std::string_view name_of(OomReport::Cause cause) {
  constexpr std::array kNames{"device-full", "fragmentation", "limit", "address-space"};
  return kNames.at(static_cast<std::size_t>(cause));
}

std::string to_text(const OomReport& report) {
  const auto size = rounded_size_text;
  const auto mib = [](Bytes bytes) { return in_mib(bytes, std::chars_format::fixed); };
  const bool addresses = report.cause == OomReport::Cause::address_space;
  const std::optional<Bytes> left = report.device_free_bytes;
  // clang-format off
  return joined({
      addresses ? "Out of addresses" : "Out of memory",
      " on device ", std::to_string(report.device), ": cannot allocate ",
      size(report.request_bytes), " (", std::to_string(report.request_bytes), " bytes).\n",
      "  allocator: ", size(report.allocated_bytes), " allocated, ",
      size(report.reserved_bytes), " reserved, ", size(report.pending_bytes), " pending\n",
      "  pool: total_free=", mib(report.total_free_bytes),
      "MB, max_free=", mib(report.max_free_bytes), "MB, ",
      size(report.backed_free_bytes), " of the free space backed\n",
      "  device: ", left ? size(*left) : "an unknown amount",
      " free of ", size(report.device_total_bytes), "\n",
      "  tried: ", what_was_tried(report), "\n",
      cause_and_advice(report)});
  // clang-format on
}

std::string usage_line(int device, const Stats& stats, bool in_mb) {
  const auto size = [&](Bytes bytes) {
    return in_mb ? in_mib(bytes, std::chars_format::general) : std::to_string(bytes);
  };
  return joined({"[Memory Usage (", in_mb ? "MB" : "Byte", ")] gpu ", std::to_string(device),
                 " : Reserved = ", size(stats.reserved_bytes.peak),
                 ", Allocated = ", size(stats.allocated_bytes.peak)});
}

}  // namespace vmmref
