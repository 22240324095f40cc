#include "trace/input.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <new>
#include <optional>
#include <utility>

#include "trace/gzip.h"
#include "vmmref/program.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

void check_size(Bytes bytes, const InputLimits& limits) {
  if (bytes <= limits.max_bytes) return;
  throw InputError("it is larger than the limit of " + size_text(limits.max_bytes));
}

/// Passes on the bytes as they are, and first sets `expected_bytes` if their number is known.
void read_pieces(const std::string& path, const InputLimits& limits, Bytes& expected_bytes,
                 const Sink& sink) {
  const std::unique_ptr<std::FILE, CloseFile> own(path == "-" ? nullptr
                                                              : std::fopen(path.c_str(), "rb"));
  std::FILE* file = path == "-" ? stdin : own.get();
  struct stat status {};
  if (file == nullptr || fstat(fileno(file), &status) != 0) throw InputError(std::strerror(errno));
  if (S_ISDIR(status.st_mode)) throw InputError("it is a folder, not a file");
  if (S_ISREG(status.st_mode))
    check_size(expected_bytes = static_cast<Bytes>(status.st_size), limits);
  std::string chunk(64 * KiB, '\0');
  for (Bytes done = 0;;) {
    const std::size_t count = std::fread(chunk.data(), 1, chunk.size(), file);
    if (count == 0) break;
    check_size(done += count, limits);
    sink(std::string_view(chunk).substr(0, count));
  }
  if (std::ferror(file) != 0) throw InputError(std::strerror(errno));
}

std::string read_contents(const std::string& path, InputLimits limits,
                          const HeadCheck& check_head) {
  std::string bytes;
  Bytes expected_bytes = 0;
  Sink taker;
  const Sink keep = [&](std::string_view piece) {
    if (taker) return taker(piece);
    const bool had_head = bytes.size() >= MiB;
    bytes += piece;
    if (had_head || bytes.size() < MiB) return;
    if (check_head) taker = check_head(bytes);
    if (!taker) return bytes.reserve(expected_bytes);
    // What is not kept cannot fill the memory, and a log can shrink as much as zeros do.
    limits.grace_bytes = limits.max_bytes;
    taker(std::exchange(bytes, {}));
  };
  std::optional<Gunzip> gunzip;
  bool is_first = true;
  read_pieces(path, limits, expected_bytes, [&](std::string_view piece) {
    if (std::exchange(is_first, false) && is_gzip(piece)) gunzip.emplace(limits, keep);
    gunzip ? gunzip->add(piece) : keep(piece);
  });
  if (gunzip) gunzip->finish();
  if (bytes.empty() && !taker) throw InputError("it is empty");
  return bytes;
}

[[noreturn]] void refuse(const std::string& path, std::string_view cause) {
  // Not quote(), which would cut the file's own name off a long path.
  const std::string name = path == "-" ? "standard input" : fmt::format("'{}'", printable(path));
  throw InputError(fmt::format("cannot read {}: {}", name, cause));
}

}  // namespace

std::string read_raw_input(const std::string& path) {
  try {
    std::string bytes;
    Bytes expected_bytes = 0;
    read_pieces(path, {}, expected_bytes, [&](std::string_view piece) { bytes += piece; });
    return bytes;
  } catch (const InputError& error) {
    refuse(path, error.what());
  }
}

std::string read_input(const std::string& path, const InputLimits& limits,
                       const HeadCheck& check_head) {
  try {
    return read_contents(path, limits, check_head);
  } catch (const InputError& error) {
    refuse(path, error.what());
  } catch (const std::bad_alloc&) {
    refuse(path, "it does not fit in this machine's memory");
  }
}

}  // namespace vmmref
