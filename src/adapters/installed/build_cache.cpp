#include <fmt/format.h>
#include <unistd.h>

#include <cstring>

#include "adapters/installed/recipe.h"
#include "adapters/subprocess.h"
#include "adapters/support_folder.h"
#include "program/text_file.h"
#include "vmmref/program.h"
#include "vmmref/text.h"

namespace vmmref {
namespace fs = std::filesystem;
namespace {

constexpr int kMostCompilerLines = 20;

/// CXX may have several words, as in "ccache g++".
std::vector<std::string> compiler_words() {
  const std::string chosen = environment_variable("CXX");
  if (chosen.empty()) {
    for (const char* name : {"g++", "c++", "clang++"}) {
      if (const auto compiler = find_program(name)) return {*compiler};
    }
    throw InputError("the adapter needs a C++20 compiler: install g++, or name one in CXX");
  }
  if (const auto compiler = find_program(chosen)) return {*compiler};
  std::vector<std::string> words;
  for (std::size_t start = 0; start < chosen.size();) {
    const std::size_t end = std::min(chosen.find(' ', start), chosen.size());
    if (end > start) words.push_back(chosen.substr(start, end - start));
    start = end + 1;
  }
  const auto compiler = words.empty() ? std::nullopt : find_program(words[0]);
  if (!compiler) throw InputError("CXX names no program: " + quote(chosen));
  words[0] = *compiler;
  return words;
}

std::vector<std::string> compile_command(const Recipe& recipe, const fs::path& sources) {
  std::vector<std::string> words = compiler_words();
  words.insert(words.end(),
               {"-std=c++20", "-shared", "-fPIC", "-O2", "-DNDEBUG", "-w", "-I", sources});
  words.insert(words.end(), recipe.flags.begin(), recipe.flags.end());
  for (const fs::path& folder : recipe.includes) words.insert(words.end(), {"-I", folder});
  words.push_back(sources / (recipe.adapter + ".cpp"));
  // RPATH, unlike RUNPATH, wins over another installation in LD_LIBRARY_PATH.
  words.emplace_back("-Wl,--disable-new-dtags,--no-as-needed");
  for (const fs::path& library : recipe.libraries) {
    const std::string folder = library.parent_path();
    if (folder.find(':') != std::string::npos) {
      throw InputError("the loader cannot search a folder with a colon: " + printable(folder));
    }
    words.insert(words.end(), {library, "-Xlinker", "-rpath", "-Xlinker", folder});
  }
  return words;
}

std::string file_identity(const fs::path& path) {
  std::error_code error;
  return fmt::format("{} {} {}\n", fs::canonical(path, error).string(), fs::file_size(path, error),
                     fs::last_write_time(path, error).time_since_epoch().count());
}

std::size_t cache_key(const Recipe& recipe, const fs::path& sources,
                      const std::vector<std::string>& command) {
  std::string key = recipe.title + file_identity(command[0]);
  for (const std::string& word : command) key += word + '\n';
  for (const fs::path& library : recipe.libraries) key += file_identity(library);
  key += file_bytes(sources / (recipe.adapter + ".cpp")) + file_bytes(sources / "vmmref/subject.h");
  return std::hash<std::string>()(key);
}

std::string first_lines(std::string_view output) {
  std::string lines;
  for (int count = 0; count < kMostCompilerLines && !output.empty(); ++count) {
    lines += "\n  " + printable(take_line(output));
  }
  return lines;
}

/// The loader takes no notice of what follows a library, and dies of SIGBUS on one that is cut
/// short.
std::string seal_of(std::string_view library) {
  return fmt::format("{:016x}", std::hash<std::string_view>()(library));
}

bool is_whole(std::string_view sealed) {
  const std::size_t size = sealed.size() - std::min(sealed.size(), seal_of("").size());
  return sealed.substr(size) == seal_of(sealed.substr(0, size));
}

}  // namespace

fs::path cache_folder() {
  const std::pair<const char*, const char*> places[] = {
      {"VMMREF_CACHE", ""}, {"XDG_CACHE_HOME", "vmmref"}, {"HOME", ".cache/vmmref"}};
  for (const auto& [variable, below] : places) {
    const std::string folder = environment_variable(variable);
    if (!folder.empty()) return fs::absolute(folder) / below;
  }
  throw InputError("there is no home folder to keep the adapter in: set VMMREF_CACHE");
}

fs::path build_adapter(const Recipe& recipe) {
  const fs::path sources = support_folder() / "adapters";
  std::vector<std::string> command = compile_command(recipe, sources);
  fs::path library = cache_folder() / fmt::format("{}-{:016x}.so", recipe.adapter,
                                                  cache_key(recipe, sources, command));
  if (is_whole(file_bytes(library))) return library;

  std::error_code error;
  fs::create_directories(library.parent_path(), error);
  if (error || access(library.parent_path().c_str(), W_OK) != 0) {
    throw InputError(fmt::format("cannot write to {}: {}; name another folder in VMMREF_CACHE",
                                 printable(library.parent_path().string()),
                                 error ? error.message() : std::strerror(errno)));
  }
  fmt::print(stderr, "Building the adapter for {} in {}\n", printable(recipe.title),
             printable(library.parent_path().string()));
  const HeldSignals held;
  const ScratchFolder scratch;
  const std::string built = scratch.path() + "/adapter.so";
  command.insert(command.end(), {"-o", built});
  const Finished compiler = run_to_end(command, {"TMPDIR=" + scratch.path()});
  if (!compiler.succeeded) {
    throw InputError(fmt::format("{} could not build the adapter for {}:{}", printable(command[0]),
                                 printable(recipe.title), first_lines(compiler.output)));
  }
  const std::string bytes = file_bytes(built);
  // Another process may have it mapped, so it is never written in place.
  if (fs::hard_link_count(library, error) > 1) fs::remove(library, error);
  write_file(library, bytes + seal_of(bytes));
  return library;
}

}  // namespace vmmref
