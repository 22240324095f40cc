#include "program/binary/wire.h"

#include <algorithm>

#include "program/settings.h"
#include "vmmref/config.h"

namespace vmmref::wire {
namespace {

enum Flag : unsigned { kNoCapacity = 0x81, kDescending = 2, kNoVmm = 0x1c, kLimits = 0x60 };

/// Any later entry of kTrialSettings is stored as text.
constexpr std::size_t kIndexedSettings = 28;

std::string read_config(Reader& in) {
  std::string config;
  for (std::uint64_t count = in.number(5); count != 0 && !in.done(); --count) {
    // An escape gives the length of a literal setting, above the table's indices.
    const std::uint64_t code = in.number(kIndexedSettings);
    const std::string_view setting =
        code < kIndexedSettings ? kTrialSettings.at(code) : in.take(code % 256);
    const bool is_one_word = setting.find_first_of(" \t\r\n") == std::string_view::npos;
    if (setting.empty() || !is_one_word || !parse_config(setting).ok()) continue;
    config += config.empty() ? "" : ",";
    config += setting;
  }
  return config;
}

void write_config(Writer& out, std::string config) {
  std::erase_if(config, [](char c) { return c == ' ' || c == '\t'; });
  Writer settings;
  std::uint64_t count = 0;
  for (std::string_view rest = config; !rest.empty(); ++count) {
    const std::string_view setting = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(setting.size() + 1, rest.size()));
    const auto* end = kTrialSettings.begin() + kIndexedSettings;
    const auto* known = std::find(kTrialSettings.begin(), end, setting);
    if (known != end) {
      settings.byte(static_cast<std::uint64_t>(known - kTrialSettings.begin()));
    } else {
      settings.whole(256 + setting.size());
      settings.bytes += setting;
    }
  }
  out.number(count, 5);
  out.bytes += settings.bytes;
}

}  // namespace

Program read_header(Reader& in) {
  Program program;
  // A rare choice needs all of its bits.
  const unsigned flags = in.byte();
  const auto has = [&](Flag flag) { return (flags & flag) == flag; };
  if (!has(kNoCapacity)) program.capacity_bytes = std::min(in.size(), kMaxCapacityBytes);
  program.driver.descending_addresses = has(kDescending);
  program.driver.has_vmm = !has(kNoVmm);
  if (has(kLimits)) {
    program.driver.unusable_bytes = std::min(in.size(), kMaxCapacityBytes);
    program.driver.address_bytes = in.size();
  }
  program.config = read_config(in);
  return program;
}

void write_header(Writer& out, const Program& program) {
  const MockConfig& driver = program.driver;
  const bool limits =
      driver.unusable_bytes != 0 || driver.address_bytes != MockConfig{}.address_bytes;
  const auto flag = [](bool set, Flag bits) { return set ? static_cast<unsigned>(bits) : 0U; };
  out.byte(flag(!program.capacity_bytes, kNoCapacity) |
           flag(driver.descending_addresses, kDescending) | flag(!driver.has_vmm, kNoVmm) |
           flag(limits, kLimits));
  if (program.capacity_bytes) out.size(*program.capacity_bytes);
  if (limits) {
    out.size(driver.unusable_bytes);
    out.size(driver.address_bytes);
  }
  write_config(out, program.config);
}

}  // namespace vmmref::wire
