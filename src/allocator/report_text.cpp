// The OOM report and the usage line as text.
#include <algorithm>
#include <array>
#include <locale>
#include <sstream>

#include "vmmref/oom_report.h"
#include "vmmref/stats.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

/// Scripts parse this text, so it must not follow the program's locale.
std::ostringstream plain_stream() {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  return text;
}

double in_mib(Bytes bytes) { return static_cast<double>(bytes) / MiB; }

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
  std::ostringstream text = plain_stream();
  text << (report.cause == OomReport::Cause::address_space ? "Out of addresses" : "Out of memory")
       << " on device " << report.device << ": cannot allocate " << size(report.request_bytes)
       << " (" << report.request_bytes << " bytes).\n"
       << "  allocator: " << size(report.allocated_bytes) << " allocated, "
       << size(report.reserved_bytes) << " reserved, " << size(report.pending_bytes) << " pending\n"
       << std::fixed << "  pool: total_free=" << in_mib(report.total_free_bytes)
       << "MB, max_free=" << in_mib(report.max_free_bytes) << "MB, "
       << size(report.backed_free_bytes) << " of the free space backed\n"
       << "  device: "
       << (report.device_free_bytes ? size(*report.device_free_bytes) : "an unknown amount")
       << " free of " << size(report.device_total_bytes) << "\n"
       << "  tried: " << what_was_tried(report) << "\n"
       << cause_and_advice(report);
  return text.str();
}

std::string usage_line(int device, const Stats& stats, bool in_mb) {
  std::ostringstream text = plain_stream();
  const auto put = [&](Bytes bytes) { in_mb ? text << in_mib(bytes) : text << bytes; };
  text << "[Memory Usage (" << (in_mb ? "MB" : "Byte") << ")] gpu " << device << " : Reserved = ";
  put(stats.reserved_bytes.peak);
  text << ", Allocated = ";
  put(stats.allocated_bytes.peak);
  return text.str();
}

}  // namespace vmmref
