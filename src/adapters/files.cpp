#include "adapters/files.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <memory>
#include <random>
#include <sstream>

#include "vmmref/program.h"
#include "vmmref/text.h"

namespace vmmref {
namespace fs = std::filesystem;
namespace {

constexpr std::array kEndingSignals{SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE, SIGXFSZ};

struct CloseStream {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using OpenFile = std::unique_ptr<std::FILE, CloseStream>;

bool put(std::FILE* file, std::string_view contents) {
  return file != nullptr &&
         std::fwrite(contents.data(), 1, contents.size(), file) == contents.size() &&
         std::fflush(file) == 0;
}

/// Where its links end, even if nothing is there yet. One to an open descriptor is not followed.
fs::path target_of(fs::path path) {
  std::error_code error;
  for (int links = 0; links < 40; ++links) {
    path = fs::weakly_canonical(fs::absolute(path).parent_path(), error) / path.filename();
    if (path.string().starts_with("/proc/") || !fs::is_symlink(path, error)) break;
    path = path.parent_path() / fs::read_symlink(path, error);
  }
  return path;
}

/// `old` is null for a new file.
bool replace_by_draft(const fs::path& target, std::string_view contents, const struct stat* old) {
  const fs::path draft =
      target.parent_path() / fmt::format(".vmmref-{:08x}", std::random_device()());
  const OpenFile file(std::fopen(draft.c_str(), "wxe"));
  if (!file) return false;
  const int descriptor = fileno(file.get());
  // Only root may give a file away, but a member of its group may keep that.
  if (old != nullptr && fchown(descriptor, old->st_uid, old->st_gid) != 0)
    std::ignore = fchown(descriptor, -1, old->st_gid);
  if ((old == nullptr || fchmod(descriptor, old->st_mode) == 0) && put(file.get(), contents) &&
      fsync(descriptor) == 0 && std::rename(draft.c_str(), target.c_str()) == 0)
    return true;
  const int reason = errno;
  unlink(draft.c_str());
  errno = reason;
  return false;
}

/// What lies beyond the old end is written first, so that a full disk leaves the old contents.
bool overwrite(const fs::path& target, std::string_view contents, off_t old_bytes) {
  const OpenFile file(std::fopen(target.c_str(), "r+e"));
  rlimit limit{};
  if (!file || getrlimit(RLIMIT_FSIZE, &limit) != 0) return false;
  if (contents.size() > limit.rlim_cur) return errno = EFBIG, false;
  const int descriptor = fileno(file.get());
  const auto size = static_cast<off_t>(contents.size()), kept = std::min(size, old_bytes);
  if (pwrite(descriptor, contents.data() + kept, size - kept, kept) != size - kept ||
      fsync(descriptor) != 0) {
    std::ignore = ftruncate(descriptor, old_bytes);
    return errno = ENOSPC, false;
  }
  return put(file.get(), contents.substr(0, kept)) && ftruncate(descriptor, size) == 0;
}

bool try_to_write(const std::string& path, std::string_view contents) {
  if (path == "-") return put(stdout, contents);
  struct stat old {};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) return false;
  for (std::FILE* stream : {stdout, stderr}) {
    struct stat given {};
    if (exists && fstat(fileno(stream), &given) == 0 && given.st_dev == old.st_dev &&
        given.st_ino == old.st_ino)
      return put(stream, contents);
  }
  const fs::path target = target_of(path);
  if (exists && (!S_ISREG(old.st_mode) || target.string().starts_with("/proc/")))
    return put(OpenFile(std::fopen(path.c_str(), "ae")).get(), contents);
  if (exists && access(path.c_str(), W_OK) != 0) return false;
  const HeldSignals held;
  if (exists && old.st_nlink > 1) return overwrite(target, contents, old.st_size);
  // A file that is mounted alone, or is in a folder that is not ours, cannot be replaced.
  return replace_by_draft(target, contents, exists ? &old : nullptr) ||
         (exists && (errno == EBUSY || errno == EACCES || errno == EPERM || errno == EROFS) &&
          overwrite(target, contents, old.st_size));
}

}  // namespace

HeldSignals::HeldSignals() {
  sigset_t ending;
  sigemptyset(&ending);
  for (const int signal : kEndingSignals) {
    struct sigaction action {};
    if (sigaction(signal, nullptr, &action) == 0 && action.sa_handler != SIG_IGN)
      sigaddset(&ending, signal);
  }
  pthread_sigmask(SIG_BLOCK, &ending, &before_);
}

HeldSignals::~HeldSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

bool HeldSignals::is_one_waiting() {
  sigset_t waiting;
  sigpending(&waiting);
  return std::ranges::any_of(kEndingSignals,
                             [&](int signal) { return sigismember(&waiting, signal) == 1; });
}

ScratchFolder::ScratchFolder() : path_(fs::absolute(fs::temp_directory_path() / "vmmref-XXXXXX")) {
  if (mkdtemp(path_.data()) == nullptr)
    throw InputError(fmt::format("cannot make {}: {}", printable(path_), std::strerror(errno)));
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

void write_file(const std::string& path, std::string_view contents) {
  if (!try_to_write(path, contents))
    throw InputError(fmt::format("cannot write {}: {}", printable(path), std::strerror(errno)));
}

void with_file_locked(const std::string& path, const std::function<void()>& change) {
  // The file itself is replaced, so the lock is on its folder. A file system may have no locks.
  const OpenFile folder(std::fopen(target_of(path).parent_path().c_str(), "re"));
  if (folder) flock(fileno(folder.get()), LOCK_EX);
  change();
}

std::string file_bytes(const fs::path& path) {
  const std::ifstream file(path, std::ios::binary);
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return std::move(bytes).str();
}

}  // namespace vmmref
