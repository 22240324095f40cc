// What the allocator reads and writes as text: its settings and its usage log.
#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>

#include "properties.h"
#include "vmmref/allocator.h"
#include "vmmref/mock_driver.h"

namespace vmmref {
namespace {

constexpr const char* kVariable = "VMMREF_ALLOC_CONF";

struct Range {
  std::uint64_t Config::*field;
  std::uint64_t least;
  std::uint64_t most;
};

constexpr std::array<Range, 10> kRanges{{{&Config::segment_size_mb, 2, 512},
                                         {&Config::alignment_bytes, 16, 2 * MiB},
                                         {&Config::min_split_bytes, 0, 2 * MiB},
                                         {&Config::growth_padding_bytes, 0, 16 * GiB},
                                         {&Config::small_pool_threshold_bytes, 0, 1 * TiB},
                                         {&Config::preallocate_bytes, 0, 64 * TiB},
                                         {&Config::preallocate_small_bytes, 0, 64 * TiB},
                                         {&Config::address_reservation_bytes, 0, 64 * TiB},
                                         {&Config::retry_timeout_ms, 0, 86'400'000},
                                         {&Config::limit_bytes, 0, 64 * TiB}}};

Config any_written_config(Choices& choices) {
  Config config;
  for (const auto& [field, least, most] : kRanges) {
    const std::uint64_t between = least + choices.below(most - least);
    config.*field = choices.among(std::array{config.*field, least, most, between});
  }
  config.alignment_bytes = Bytes{16} << choices.below(18);
  for (bool* on : {&config.remap, &config.native_compact, &config.system_path, &config.usage_log,
                   &config.usage_log_mb, &config.paddle_rules}) {
    *on = choices.one_in(2);
  }
  config.per_process_memory_fraction = 1.0 / static_cast<double>(1 + choices.below(7));
  return config;
}

void any_written_config_round_trips_through_the_environment() {
  RapidChoices choices;
  const Config config = any_written_config(choices);
  const auto filler = [&] { return choices.among(std::array{"", " ", ",", " , ,"}); };
  const std::string lead = filler();
  setenv(kVariable, (lead + to_text(config) + filler()).c_str(), 1);
  const bool same = config_from_environment().value() == config;
  unsetenv(kVariable);
  const bool defaults = config_from_environment().value() == Config{};
  RC_ASSERT(same);
  RC_ASSERT(defaults);
}

void a_setting_out_of_range_is_refused_by_both_constructors() {
  RapidChoices choices;
  Config config = any_written_config(choices);
  const Range range = choices.among(kRanges);
  config.*range.field = choices.one_in(2) ? range.least - 1 : range.most + 1;
  MockDriver mock;
  RC_ASSERT_THROWS_AS(Allocator(mock, config), std::invalid_argument);
  setenv(kVariable, to_text(config).c_str(), 1);
  RC_ASSERT_THROWS_AS(Allocator{mock}, std::invalid_argument);
  unsetenv(kVariable);
  RC_ASSERT(Allocator(mock).stats().reserved_bytes.peak + mock.calls() == 0U);
}

/// What the action writes to standard output. It must not throw.
std::string output_of(const std::function<void()>& action) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::tmpfile(), std::fclose);
  RC_ASSERT(file != nullptr);
  std::fflush(stdout);
  const int original = dup(STDOUT_FILENO);
  dup2(fileno(file.get()), STDOUT_FILENO);
  action();
  std::fflush(stdout);
  dup2(original, STDOUT_FILENO);
  close(original);
  RC_ASSERT(std::fseek(file.get(), 0, SEEK_SET) == 0);
  std::array<char, 1024> text{};
  return {text.data(), std::fread(text.data(), 1, text.size(), file.get())};
}

void the_usage_log_gives_each_devices_peaks() {
  RapidChoices choices;
  const Config config{.usage_log = !choices.one_in(4), .usage_log_mb = choices.one_in(2)};
  MockDriver mock({.devices = static_cast<int>(1 + choices.below(3))});
  std::optional<Allocator> allocator(std::in_place, mock, config);
  const auto figure = [&](Bytes bytes) {
    return config.usage_log_mb ? fmt::format("{:g}", static_cast<double>(bytes) / MiB)
                               : std::to_string(bytes);
  };
  std::string expected;
  for (int device = 0; device < mock.device_count(); ++device) {
    const Bytes bytes = choices.below(40) * 256 * KiB;
    const Address address = allocator->allocate({bytes, Stream::legacy, device}).value();
    RC_ASSERT(allocator->free(address, device).ok());
    if (!config.usage_log) continue;
    expected += fmt::format("[Memory Usage ({})] gpu {} : Reserved = {}, Allocated = {}\n",
                            config.usage_log_mb ? "MB" : "Byte", device,
                            figure(mock.ledger(device).held_bytes), figure(bytes));
  }
  const std::string printed = output_of([&] { allocator.reset(); });
  RC_ASSERT(printed == expected);
}

}  // namespace

bool check_texts() {
  bool held = rc::check("any configuration round-trips through the environment",
                        any_written_config_round_trips_through_the_environment);
  held &= rc::check("a setting out of range is refused by both constructors",
                    a_setting_out_of_range_is_refused_by_both_constructors);
  held &=
      rc::check("the usage log gives each device's peaks", the_usage_log_gives_each_devices_peaks);
  return held;
}

}  // namespace vmmref
