// Stands in for libFuzzer, so that any compiler can run a target over saved inputs.
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <vector>

#include "harness.h"

namespace {

namespace fs = std::filesystem;

std::vector<fs::path> inputs_at(const fs::path& path) {
  if (!fs::is_directory(path)) return {path};
  std::vector<fs::path> inputs(fs::directory_iterator{path}, fs::directory_iterator{});
  std::sort(inputs.begin(), inputs.end());
  return inputs;
}

/// The buffer has the file's exact size, so that ASan sees a read past its end.
bool replay(const fs::path& path) {
  std::error_code error;
  const std::uintmax_t size = fs::file_size(path, error);
  if (error) return false;
  std::vector<std::uint8_t> bytes(size);
  std::ifstream file(path, std::ios::binary);
  if (!file.read(reinterpret_cast<char*>(bytes.data()), static_cast<std::streamsize>(size))) {
    return false;
  }
  LLVMFuzzerTestOneInput(bytes.data(), bytes.size());
  return true;
}

int refuse(const std::string& problem) {
  fmt::print(stderr, "{}\n", problem);
  return 2;
}

}  // namespace

// An exception from a target is a finding, and is left to end the process where it was thrown.
int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (argc != 2) return refuse(fmt::format("usage: {} FILE|FOLDER", argv[0]));
  const std::vector<fs::path> inputs = inputs_at(argv[1]);
  if (inputs.empty()) return refuse(fmt::format("there is no input in {}", argv[1]));
  for (const fs::path& input : inputs) {
    // Beforehand, so that the last name printed is that of a crashing input.
    fmt::print(stderr, "{}\n", input.string());
    if (!replay(input)) return refuse("cannot read " + input.string());
  }
  return 0;
}
