#include "trace/message/phrases.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstring>

#include "allocator/pages.h"
#include "vmmref/text.h"

namespace vmmref::message {
namespace {

using Source = OomMessage::Source;
constexpr auto kAbsent = std::string_view::npos;
constexpr std::string_view kDigits = "0123456789";

struct Opening {
  std::string_view words;
  Source source;
  bool is_vague = false;
};
constexpr auto kOpenings = std::to_array<Opening>({
    {"triedtoallocate", Source::torch},
    {"wouldexceedallowedmemory", Source::torch_async},
    {"memorysummary,device", Source::torch_summary},
    {"cannotallocate", Source::paddle},
    {"ranoutofmemorytryingtoallocate", Source::bfc},
    {"failedtoallocaterequestfor", Source::xla},
    {"outofmemorywhiletryingtoallocate", Source::xla},
    {"outofmemoryallocating", Source::xla},
    {"oomwhenallocatingtensor", Source::xla},
    {"(failedtoallocate", Source::rmm},
    {"[upstream", Source::rmm},
    {"cudaoutofmemory", Source::torch, true},
    {"hipoutofmemory", Source::torch, true},
    {"puoutofmemory", Source::torch, true},
    {"outofmemoryerroron", Source::paddle, true},
    {"error:allocationondevice", Source::torch_async, true},
    {"error(2):outofmemory", Source::cuda, true},
    {"drivererror:outofmemory", Source::cuda, true},
    {"failure2outofmemory", Source::cuda, true},
    {"[cuda]:outofmemory", Source::cuda, true},
    {"resource_exhausted:outofmemory", Source::xla, true},
    {"maximumpoolsizeexceeded", Source::rmm, true},
    {"bad_alloc:out_of_memory", Source::rmm, true},
    {"cudaerror:outofmemory", Source::cuda, true},
    {"hiperror:outofmemory", Source::cuda, true},
    {"cuda_error_out_of_memory", Source::cuda, true},
    {"cudaerrormemoryallocation", Source::cuda, true},
    {"_status_alloc_failed", Source::cuda, true},
});

/// What the message gives in place of a figure of OomMessage.
struct Reading : OomMessage {
  std::optional<Figure> reserved, used, exact_request;
};
/// A figure is known by the words before it or after it.
struct Phrase {
  std::string_view before, after;
  std::optional<Figure> Reading::*figure;
};
const auto kPhrases = std::to_array<Phrase>({
    {"toallocate", "", &Reading::request},
    {"cannotallocate", "", &Reading::request},
    {"requestfor", "", &Reading::request},
    {"memoryallocating", "", &Reading::request},
    {"requested:", "", &Reading::request},
    {"[upstream", "][failure", &Reading::request},
    {"(roundedto", "", &Reading::exact_request},
    {"ib(", ")ondevice", &Reading::exact_request},
    {"totalcapacityof", "", &Reading::total},
    {"totalcapactyof", "", &Reading::total},
    {"", "totalcapacity", &Reading::total},
    {"devicelimit:", "", &Reading::total},
    {"ofwhich", "", &Reading::free},
    {";", "free", &Reading::free},
    {"(accordingtocuda):", "", &Reading::free},
    {"availablememoryisonly", "", &Reading::free},
    {"", "alreadyallocated", &Reading::allocated},
    {"allocatedmemory", "", &Reading::allocated},
    {"currentlyallocated:", "", &Reading::allocated},
    {"allocatedsofar:", "", &Reading::reserved},
    {"", "allocatedinprivatepools", &Reading::private_pools},
    {"", "isreservedbypytorch", &Reading::cached},
    {";", "cached", &Reading::cached},
    {"total_free", "", &Reading::cached},
    {"max_free", "", &Reading::largest_free},
    {"", "reservedintotal", &Reading::reserved},
    {"reservedmemory", "", &Reading::reserved},
    {"", "memoryhasbeenallocated", &Reading::used},
    {"", "allowed", &Reading::limit},
    {"memoryfraction):", "", &Reading::limit},
    {"islimitedto", "", &Reading::limit},
    {"limitsetto:", "", &Reading::limit},
    {"thisprocesshas", "", &Reading::own_process},
});

bool contains(std::string_view text, std::string_view part) {
  return memmem(text.data(), text.size(), part.data(), part.size()) != nullptr;
}

bool contains_any(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return contains(text, part); });
}

std::string_view take_digits(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of(kDigits));
  text.remove_prefix(digits.size());
  return digits;
}

/// Takes a number and its unit from the front. Every unit is binary. A comma before three digits
/// groups them, and any other is a decimal point.
std::optional<Figure> take_figure(std::string_view& text, bool needs_unit) {
  std::string number(take_digits(text));
  if (number.empty()) return std::nullopt;
  std::size_t decimals = 0;
  while (decimals == 0 && text.size() > 1 && (text[0] == ',' || text[0] == '.') &&
         kDigits.find(text[1]) != kAbsent) {
    const bool is_comma = text[0] == ',';
    text.remove_prefix(1);
    const std::string_view digits = take_digits(text);
    decimals = is_comma && digits.size() == 3 ? 0 : digits.size();
    number += digits;
  }
  constexpr std::array<std::string_view, 10> kUnits{"bytes", "b",   "kib", "kb",  "mib",
                                                    "mb",    "gib", "gb",  "tib", "tb"};
  const auto* unit =
      std::ranges::find_if(kUnits, [&](auto each) { return text.starts_with(each); });
  // A size with two decimals that is cut off may run into a word of the next line.
  const bool has_unit = unit != kUnits.end() && (*unit != "b" || decimals != 2);
  if (number.size() > 30 || (!has_unit && (needs_unit || decimals != 0))) return std::nullopt;
  if (has_unit) text.remove_prefix(unit->size());
  const int power = has_unit ? static_cast<int>(unit - kUnits.begin()) / 2 * 10 : 0;
  const long double step = std::ldexp(std::pow(10.0L, -static_cast<int>(decimals)), power);
  const long double bytes = std::stold(number) * step;
  if (bytes > kLargestSize) return std::nullopt;
  return Figure{static_cast<Bytes>(std::round(bytes)), static_cast<Bytes>(step / 2)};
}

void read_figures(std::string_view text, Reading& reading) {
  constexpr std::size_t kMostProcesses = 64;
  for (std::string_view rest = text; true;) {
    rest.remove_prefix(std::min(rest.find_first_of(kDigits), rest.size()));
    if (rest.empty()) return;
    const std::string_view before = text.substr(0, text.size() - rest.size());
    if (before.ends_with("pu") || before.ends_with("deviceid") || before.ends_with("ordinal")) {
      const std::string_view digits = take_digits(rest);
      int device = 0;
      std::from_chars(digits.data(), digits.data() + std::min<std::size_t>(digits.size(), 4),
                      device);
      // Where a message is cut off, the next line may start with any number.
      if (!reading.device && (!before.ends_with("pu") || rest.empty() || rest.starts_with("has") ||
                              std::isalpha(rest[0]) == 0))
        reading.device = device;
      continue;
    }
    const auto figure = take_figure(rest, !before.ends_with("(roundedto"));
    if (!figure) continue;
    const auto* phrase = std::ranges::find_if(kPhrases, [&](const Phrase& each) {
      return before.ends_with(each.before) && rest.starts_with(each.after);
    });
    if (phrase != kPhrases.end()) {
      if (!(reading.*phrase->figure)) reading.*phrase->figure = figure;
    } else if (rest.starts_with("memoryinuse") && reading.processes.size() < kMostProcesses) {
      reading.processes.push_back(*figure);
    }
  }
}

/// The device's number, where it stands before the anchor.
std::optional<int> device_before(std::string_view before) {
  for (const std::string_view word : {"(gpu_", "ondevice", "device:gpu:"}) {
    const std::size_t at = before.rfind(word);
    int device = 0;
    if (at != kAbsent &&
        std::from_chars(&before[at] + word.size(), before.data() + before.size(), device).ec ==
            std::errc{})
      return std::max(device, 0);
  }
  return std::nullopt;
}

/// TensorFlow's exception gives the tensor's shape and type. False if it was for the host.
bool read_tensor(std::string_view text, Reading& reading) {
  const std::size_t shape = text.find("shape["), type = text.find("]andtype"),
                    device = text.find("device:gpu:");
  if (device != kAbsent && !reading.device)
    reading.device = device_before(text.substr(0, device + 16));
  if (shape == kAbsent || type == kAbsent || type < shape) return true;
  long double bytes = 0;
  for (const auto& [name, size] : {std::pair{"float", 4},
                                   {"half", 2},
                                   {"bfloat16", 2},
                                   {"double", 8},
                                   {"int64", 8},
                                   {"int32", 4},
                                   {"bool", 1},
                                   {"uint8", 1},
                                   {"int8", 1}}) {
    if (text.substr(type + std::strlen("]andtype")).starts_with(name)) bytes = size;
  }
  for (std::string_view rest = text.substr(0, type).substr(shape + std::strlen("shape["));
       !rest.empty(); rest.remove_prefix(std::min<std::size_t>(1, rest.size())))
    bytes = std::min<long double>(bytes * parse_count(take_digits(rest)).value_or(0), kLargestSize);
  if (bytes != 0) reading.request = Figure{static_cast<Bytes>(bytes)};
  return text.substr(type, 128).find("device:cpu") == kAbsent;
}

}  // namespace

std::vector<Anchor> find_anchors(std::string_view text, std::size_t from) {
  std::vector<Anchor> anchors;
  // Each opening has one of these, and most lines have none.
  if (!contains_any(text, {"alloc", "memory", "[upstream", "sizeexceeded"})) return anchors;
  for (const auto& [words, source, is_vague] : kOpenings) {
    std::size_t at = from - std::min(from, words.size() - 1);
    for (; (at = text.find(words, at)) != kAbsent; at += words.size())
      anchors.push_back({at, at + words.size(), source, is_vague});
  }
  std::ranges::sort(anchors, {}, &Anchor::begin);
  return anchors;
}

bool read_phrases(std::string_view before, std::string_view text, OomMessage& message) {
  const std::string whole = std::string(before) + std::string(text.substr(0, kContextSize));
  for (const auto& [words, backend] :
       {std::pair{"hipoutof", "HIP"}, {"xpuoutof", "XPU"}, {"npuoutof", "NPU"}}) {
    if (contains(whole, words)) message.backend = backend;
  }
  Reading reading{message, {}, {}, {}};
  if (message.source == Source::bfc || message.source == Source::torch_async)
    reading.device = device_before(before);
  const bool is_tensor = text.starts_with("oomwhenallocatingtensor");
  if (is_tensor && !read_tensor(text, reading)) return false;
  if (!is_tensor) read_figures(text, reading);
  if (text.starts_with("triedtoallocatemorethan1eb")) reading.request = Figure{kLargestSize};
  if (reading.exact_request) reading.request = reading.exact_request;
  if (reading.used && reading.free) reading.total = *reading.used + *reading.free;
  if (reading.reserved && !reading.allocated) {
    // CuPy counts its cache in, but has emptied that by now.
    if (message.source == Source::xla)
      std::tie(reading.source, reading.allocated) = std::pair(Source::cupy, reading.reserved);
  } else if (reading.reserved && reading.allocated && !reading.cached) {
    reading.cached = *reading.reserved - *reading.allocated;
  }
  reading.survived |= contains(text.substr(0, 8 * kContextSize), "thisisnotafailure");
  message = static_cast<const OomMessage&>(reading);
  const bool is_host =
      before.ends_with("you") || before.ends_with("cpu)") || before.ends_with("host_bfc)");
  return !is_host && (message.request || is_tensor ||
                      (message.source == Source::torch_summary && message.allocated));
}

void read_dump_line(std::string_view line, OomMessage& message) {
  const auto each = [&](std::string_view words, const auto& take) {
    for (std::size_t at = 0; (at = line.find(words, at)) != kAbsent; at += words.size()) {
      std::string_view rest = line.substr(at + words.size());
      if (words == "freeat")
        rest.remove_prefix(std::min(rest.substr(0, 40).find("ofsize"), rest.size()));
      if (rest.starts_with("ofsize")) rest.remove_prefix(std::strlen("ofsize"));
      if (const auto figure = take_figure(rest, false);
          figure && !line.substr(0, at).ends_with("max"))
        take(*figure);
    }
  };
  // The totals come last.
  if (message.total && message.allocated) return;
  each("freeat", [&](Figure chunk) {
    message.cached =
        Figure{std::min(message.cached.value_or(Figure{}).bytes + chunk.bytes, kLargestSize)};
    if (chunk.bytes >= message.largest_free.value_or(chunk).bytes) message.largest_free = chunk;
  });
  each("limit:", [&](Figure limit) { message.total = limit; });
  each("inuse:", [&](Figure in_use) { message.allocated = in_use; });
}

bool shows_progress(std::string_view line) {
  // Weights & Biases prints its summary after a crash.
  if (line.starts_with("wandb")) return false;
  for (const std::string_view word : {"step", "epoch", "iter", "iteration", "loss", "batch"}) {
    for (std::size_t at = 0; (at = line.find(word, at)) != kAbsent; at += word.size()) {
      const std::size_t next = line.find_first_not_of(":[", at + word.size());
      if (next != kAbsent && kDigits.find(line[next]) != kAbsent) return true;
    }
  }
  return contains_any(line, {"it/s", "s/it", "succeeded", "trainingcomplete", "finished"});
}

bool shows_exit(std::string_view line) {
  return contains_any(line, {"childfailederror", "exitedwithexitcode", "failed(exitcode",
                             "non-zeroexit", "processexitedexception"});
}

}  // namespace vmmref::message
