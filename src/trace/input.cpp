#include "trace/input.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <new>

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

std::string read_all(std::FILE* file, const InputLimits& limits, const HeadCheck& check_head) {
  struct stat status {};
  if (fstat(fileno(file), &status) != 0) throw InputError(std::strerror(errno));
  if (S_ISDIR(status.st_mode)) throw InputError("it is a folder, not a file");

  std::string bytes;
  if (S_ISREG(status.st_mode)) {
    check_size(static_cast<Bytes>(status.st_size), limits);
    bytes.reserve(static_cast<std::size_t>(status.st_size));
  }
  std::string chunk(64 * KiB, '\0');
  while (const std::size_t count = std::fread(chunk.data(), 1, chunk.size(), file)) {
    check_size(bytes.size() + count, limits);
    const bool had_head = bytes.size() >= MiB;
    bytes.append(chunk, 0, count);
    if (check_head && !had_head && bytes.size() >= MiB && !is_gzip(bytes)) check_head(bytes);
  }
  if (std::ferror(file) != 0) throw InputError(std::strerror(errno));
  return bytes;
}

std::string read_path(const std::string& path, const InputLimits& limits,
                      const HeadCheck& check_head) {
  if (path == "-") return read_all(stdin, limits, check_head);
  const std::unique_ptr<std::FILE, CloseFile> file(std::fopen(path.c_str(), "rb"));
  if (!file) throw InputError(std::strerror(errno));
  return read_all(file.get(), limits, check_head);
}

[[noreturn]] void refuse(const std::string& path, std::string_view cause) {
  // Not quote(), which would cut the file's own name off a long path.
  const std::string name = path == "-" ? "standard input" : fmt::format("'{}'", printable(path));
  throw InputError(fmt::format("cannot read {}: {}", name, cause));
}

}  // namespace

std::string read_raw_input(const std::string& path) {
  try {
    return read_path(path, {}, {});
  } catch (const InputError& error) {
    refuse(path, error.what());
  }
}

std::string read_input(const std::string& path, const InputLimits& limits,
                       const HeadCheck& check_head) {
  try {
    std::string bytes = gunzip_if_needed(read_path(path, limits, check_head), limits, check_head);
    if (bytes.empty()) throw InputError("it is empty");
    return bytes;
  } catch (const InputError& error) {
    refuse(path, error.what());
  } catch (const std::bad_alloc&) {
    refuse(path, "it does not fit in this machine's memory");
  }
}

}  // namespace vmmref
