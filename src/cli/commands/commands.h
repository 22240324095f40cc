// The commands, apart from the parsing of their arguments. Each returns the exit status, and throws
// InputError for bad usage or input.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace vmmref::cli {

inline constexpr int kDone = 0;
inline constexpr int kFailed = 1;
inline constexpr int kBadInput = 2;

/// A file, and what overrides its own settings.
struct InputArguments {
  std::string path;
  std::optional<std::string> capacity;
  std::string config;
  std::optional<int> device;
};

struct ReplayArguments {
  InputArguments input;
  std::string subject = "reference";
  std::string driver = "mock";
  bool thorough = false;
  bool json = false;
};
int replay(const ReplayArguments& arguments);

struct CheckArguments {
  std::string subject;
  double seconds = 10;
  std::optional<std::uint64_t> seed;
  std::optional<std::string> config;
  std::string out = "vmmref-findings";
  std::optional<std::string> junit;
  std::optional<std::string> sweep;
  bool json = false;
};
int check(const CheckArguments& arguments);

struct ShrinkArguments {
  InputArguments input;
  std::string subject = "reference";
  std::string out;
  bool fuzz_input = false;
};
int shrink(const ShrinkArguments& arguments);

}  // namespace vmmref::cli
