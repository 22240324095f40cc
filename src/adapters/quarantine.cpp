#include "adapters/quarantine.h"

#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <span>
#include <utility>

#include "oracle/isolate/tracer.h"
#include "oracle/threads/race_detector.h"
#include "oracle/threads/thread.h"

namespace vmmref::quarantine {
namespace {

constexpr unsigned char kPoison = 0xa5;
constexpr std::size_t kMostChunks = 1024;
constexpr std::size_t kMostBytes = 16 << 20;
/// Filling a chunk this large could take long, and commit pages that were never used.
constexpr std::size_t kSealedFromBytes = 1 << 20;

using Memory = std::span<unsigned char>;

bool is_poison(Memory memory) {
  return memory.empty() || (memory[0] == kPoison &&
                            std::memcmp(memory.data(), memory.data() + 1, memory.size() - 1) == 0);
}

struct Chunk : Memory {
  const void* freed_by = nullptr;
};

[[noreturn]] void abort_with(const char* what, Chunk chunk) {
  Dl_info module{.dli_fname = "?", .dli_fbase = {}, .dli_sname = {}, .dli_saddr = {}};
  dladdr(chunk.freed_by, &module);
  std::fprintf(
      stderr,
      "SUMMARY: %s %zu bytes of host memory, freed at %s:%#tx in this call or an earlier one. "
      "Build with -fsanitize=address for the stacks\n",
      what, chunk.size(), basename(module.dli_fname),
      static_cast<const char*>(chunk.freed_by) - static_cast<char*>(module.dli_fbase));
  tracer::blame_host_free(chunk.data());
  std::abort();
}

/// A large chunk's whole pages are made inaccessible. Everything else is filled.
struct Parts {
  Memory head;
  Memory sealed{};
  Memory tail{};
};

Parts parts_of(Memory chunk) {
  if (chunk.size() < kSealedFromBytes) return {chunk};
  const auto page_bytes = static_cast<std::size_t>(getpagesize());
  const std::size_t head = page_bytes - reinterpret_cast<std::uintptr_t>(chunk.data()) % page_bytes;
  const std::size_t sealed = (chunk.size() - head) / page_bytes * page_bytes;
  return {chunk.first(head), chunk.subspan(head, sealed), chunk.subspan(head + sealed)};
}

void poison(Memory chunk) {
  const auto [head, sealed, tail] = parts_of(chunk);
  const auto fill = [](Memory part) {
    if (!part.empty()) std::memset(part.data(), kPoison, part.size());
  };
  fill(head);
  fill(tail);
  if (!sealed.empty() && mprotect(sealed.data(), sealed.size(), PROT_NONE) != 0) fill(sealed);
}

std::atomic<bool> started = false;
/// Set while this thread runs our own code.
thread_local bool exempt = false;

void give_back(Chunk chunk) {
  const auto [head, sealed, tail] = parts_of(chunk);
  if (!is_poison(head) || !is_poison(tail)) abort_with("a write after the free of", chunk);
  if (!sealed.empty()) mprotect(sealed.data(), sealed.size(), PROT_READ | PROT_WRITE);
  // The compiler takes free for the C library's, which could not read `exempt`.
  void (*const volatile free_chunk)(void*) = std::free;
  free_chunk(chunk.data());
}

/// The chunks that are held back, oldest first.
class Ring {
 public:
  void add(Chunk chunk) {
    const std::lock_guard lock(mutex_);
    if (is_poison(chunk.first(std::min<std::size_t>(chunk.size(), 1))) && holds(chunk)) {
      abort_with("a double free of", chunk);
    }
    // malloc knows no size for a pointer that is not its own, and free says so.
    if (chunk.empty()) return give_back(chunk);
    poison(chunk);
    while (count_ == kMostChunks || bytes_ > kMostBytes) drop_oldest();
    chunks_[(oldest_ + count_++) % kMostChunks] = chunk;
    bytes_ += chunk.size();
  }

  void drain() {
    const std::lock_guard lock(mutex_);
    while (count_ != 0) drop_oldest();
  }

 private:
  bool holds(Memory chunk) const {
    return std::any_of(chunks_.begin(), chunks_.end(),
                       [&](Memory held) { return held.data() == chunk.data(); });
  }

  void drop_oldest() {
    const Chunk chunk = std::exchange(chunks_[oldest_], {});
    oldest_ = (oldest_ + 1) % kMostChunks;
    --count_;
    bytes_ -= chunk.size();
    give_back(chunk);
  }

  std::mutex mutex_;
  std::array<Chunk, kMostChunks> chunks_{};
  std::size_t oldest_ = 0;
  std::size_t count_ = 0;
  std::size_t bytes_ = 0;
};

constinit Ring ring;

}  // namespace

void start() {
  static const bool is_sanitized =
      dlsym(RTLD_DEFAULT, "__asan_init") != nullptr || threads::race_detector::is_present;
  if (is_sanitized) return;
  // This fills most new memory too, so that it does not show what the parent process left there.
  mallopt(M_PERTURB, kPoison);
  // In a process that the subject forks, a thread that is gone may hold the ring's lock.
  pthread_atfork(nullptr, nullptr, [] { started = false; });
  exempt = true;
  started = true;
}

Scope::Scope() : was_exempt_(std::exchange(exempt, false)) {}
Scope::~Scope() { exempt = was_exempt_; }

bool is_active() { return started && !exempt; }

void add(void* chunk, const void* caller) {
  // What is freed from here on must not come back for the ring's lock: the chunks that leave, and
  // whatever a crash handler frees if this aborts.
  const bool was_exempt = std::exchange(exempt, true);
  const threads::Ours ours;
  tracer::see_host_free(chunk);
  ring.add({{static_cast<unsigned char*>(chunk), malloc_usable_size(chunk)}, caller});
  exempt = was_exempt;
}

void drain() { ring.drain(); }

}  // namespace vmmref::quarantine
