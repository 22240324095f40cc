#include "adapters/sanitizers.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <sys/personality.h>
#include <sys/utsname.h>

#include <optional>

#include "adapters/installation.h"
#include "adapters/subprocess.h"
#include "program/text_file.h"
#include "vmmref/program.h"
#include "vmmref/text.h"

namespace vmmref {
namespace fs = std::filesystem;
namespace {

struct Sanitizer {
  const char* title;
  /// How its symbols start, and one that its runtime always has.
  std::string_view prefix;
  const char* symbol;
  /// How the file names of its runtimes start.
  std::string_view gcc_runtime;
  std::string_view clang_runtime;
  /// Whether the runtime replaces malloc, so that it works only if preloaded, and only alone.
  bool owns_heap;
  const char* variable;
  const char* options;
};

// Clang's runtimes for the first two have the third in them, so their order matters.
constexpr Sanitizer kSanitizers[] = {
    // A subject is never torn down, so all that it holds would count as leaked. Each program forks
    // this process, which a large quarantine would slow.
    {"AddressSanitizer", "__asan_", "__asan_init", "libasan", "libclang_rt.asan", true,
     "ASAN_OPTIONS",
     "detect_leaks=0:verify_asan_link_order=0:allocator_may_return_null=1:quarantine_size_mb=16"},
    // Nor is a thread joined, or a lock let go, when a run is cut short. Deadlocks are explored.
    {"ThreadSanitizer", "__tsan_", "__tsan_acquire", "libtsan", "libclang_rt.tsan", true,
     "TSAN_OPTIONS",
     "halt_on_error=1:report_thread_leaks=0:report_signal_unsafe=0:detect_deadlocks=0:"
     "allocator_may_return_null=1"},
    // By default it prints and goes on, and nobody would see that.
    {"UndefinedBehaviorSanitizer", "__ubsan_", "__ubsan_handle_add_overflow", "libubsan",
     "libclang_rt.ubsan_standalone", false, "UBSAN_OPTIONS", "halt_on_error=1"}};

std::optional<fs::path> linked_runtime(std::string_view listing, const Sanitizer& sanitizer) {
  const std::optional<fs::path> gcc = listed_library(listing, sanitizer.gcc_runtime);
  return gcc ? gcc : listed_library(listing, sanitizer.clang_runtime);
}

std::optional<fs::path> loaded_runtime(const Sanitizer& sanitizer) {
  Dl_info runtime{};
  const void* symbol = dlsym(RTLD_DEFAULT, sanitizer.symbol);
  if (symbol == nullptr || dladdr(symbol, &runtime) == 0) return std::nullopt;
  return runtime.dli_fname;
}

/// The first of these files that a compiler has.
std::optional<fs::path> compilers_file(const std::vector<std::string>& names) {
  for (const std::string& compiler :
       std::vector<std::string>{environment_variable("CXX"), "clang++", "clang", "g++", "gcc"}) {
    const auto program = find_program(compiler);
    if (!program) continue;
    for (const std::string& name : names) {
      const Finished asked = run_to_end({*program, "-print-file-name=" + name});
      std::string_view output = asked.output;
      const fs::path path = take_line(output);
      if (path.is_absolute() && is_present(path)) return fs::canonical(path);
    }
  }
  return std::nullopt;
}

/// Clang links no runtime into a library unless it is told to, and nor does g++ -static-libasan.
std::vector<std::string> usual_runtime_names(const Sanitizer& sanitizer) {
  utsname system{};
  uname(&system);
  return {fmt::format("{}-{}.so", sanitizer.clang_runtime, +system.machine),
          fmt::format("{}.so", sanitizer.clang_runtime),
          fmt::format("{}.so", sanitizer.gcc_runtime)};
}

/// Unset if the process has the runtime, or will get it with the library.
std::optional<fs::path> runtime_to_preload(const fs::path& library, const Sanitizer& sanitizer,
                                           const std::optional<fs::path>& linked) {
  const auto refuse = [&](const std::string& why) {
    return InputError(fmt::format("{} is built with {}, {}", printable(library.string()),
                                  sanitizer.title, printable(why)));
  };
  if (const auto loaded = loaded_runtime(sanitizer)) {
    if (!linked || !sanitizer.owns_heap) return std::nullopt;
    if (dlopen(linked->filename().c_str(), RTLD_LAZY | RTLD_NOLOAD) != nullptr) return std::nullopt;
    throw refuse(fmt::format(
        "and needs {}, but this process has {} and can have only one: use one compiler for every "
        "subject, and for vmmref if that is sanitized too",
        linked->filename().string(), loaded->string()));
  }
  const bool is_found = linked && linked->has_parent_path();
  if (is_found && !sanitizer.owns_heap) return std::nullopt;
  auto runtime = is_found ? linked
                          : compilers_file(linked ? std::vector{linked->string()}
                                                  : usual_runtime_names(sanitizer));
  if (!runtime) {
    throw refuse(fmt::format(
        "whose shared runtime{} cannot be found: name the compiler that built it in CXX, or the "
        "runtime in LD_PRELOAD. Clang's is in the package libclang-rt-dev",
        linked ? " " + linked->string() : ""));
  }
  if (runtime->string().find_first_of(" :") != std::string::npos) {
    throw refuse(
        fmt::format("whose runtime {} cannot be preloaded from a path with a space or a "
                    "colon: name a link to it in LD_PRELOAD",
                    runtime->string()));
  }
  if (sanitizer.prefix != "__tsan_") return runtime;
  // Older runtimes cannot cope with the random addresses of newer kernels. The restart inherits
  // this.
  personality(ADDR_NO_RANDOMIZE);
  if (!run_to_end({"true"}, {"LD_PRELOAD=" + runtime->string()}).succeeded) {
    throw refuse(
        fmt::format("whose runtime {} fails in any program that preloads it: build with g++",
                    runtime->string()));
  }
  return runtime;
}

}  // namespace

std::vector<StartSetting> sanitizer_settings(const fs::path& library) {
  const std::string listing = loader_listing(library);
  std::vector<StartSetting> settings;
  for (const Sanitizer& sanitizer : kSanitizers) {
    const auto linked = linked_runtime(listing, sanitizer);
    const std::string undefined = fmt::format("undefined symbol: {}", sanitizer.prefix);
    if (!linked && listing.find(undefined) == std::string::npos) continue;
    settings.push_back({sanitizer.variable, sanitizer.options});
    if (const auto runtime = runtime_to_preload(library, sanitizer, linked)) {
      // What else is missing shows after the restart.
      settings.push_back({"LD_PRELOAD", *runtime});
      break;
    }
  }
  return settings;
}

std::vector<StartSetting> own_sanitizer_settings() {
  const Sanitizer& address = kSanitizers[0];
  const std::optional<fs::path> runtime = loaded_runtime(address);
  if (!runtime) return {};
  // It looks for __cxa_throw as it starts, and a program in C has none then.
  Dl_info thrower{};
  dladdr(dlsym(RTLD_DEFAULT, "__cxa_begin_catch"), &thrower);
  return {{address.variable, address.options},
          {"LD_PRELOAD", runtime->string() + ":" + thrower.dli_fname}};
}

}  // namespace vmmref
