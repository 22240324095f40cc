// walks FAMILY FIRST_SEED COUNT prints one line for each walk, on whichever libcuda it is loaded
// with.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <map>

#include "walk.h"

namespace walks {

void enter_context() {
  CUcontext context = nullptr;
  if (cuInit(0) != CUDA_SUCCESS || cuDevicePrimaryCtxRetain(&context, 0) != CUDA_SUCCESS ||
      cuCtxSetCurrent(context) != CUDA_SUCCESS)
    std::_Exit(2);
}

namespace {

constexpr std::uint64_t kWalksInAProcess = 100;

/// Goes on from `next`, which it keeps up to date, since the driver may crash.
[[noreturn]] void work(const std::string& name, void (*family)(Walk&), std::uint64_t& next,
                       std::uint64_t end) {
  if (family == walk_ipc) start_importer();
  enter_context();
  for (end = std::min(end, next + kWalksInAProcess); next < end; ++next) {
    Walk walk(next);
    family(walk);
    const bool is_sound = walk.note(cuCtxSynchronize(), "end");
    std::printf("%s %lu%s\n", name.c_str(), next, walk.text().c_str());
    std::fflush(stdout);
    if (!is_sound) end = next;
  }
  std::_Exit(0);
}

}  // namespace
}  // namespace walks

int main(int argc, char** argv) {
  using namespace walks;
  const std::map<std::string, void (*)(Walk&)> families{{"vmm", walk_virtual_memory},
                                                        {"exports", walk_exports},
                                                        {"streams", walk_streams},
                                                        {"captures", walk_captures},
                                                        {"graphs", walk_graphs},
                                                        {"pools", walk_pools},
                                                        {"ipc", walk_ipc}};
  if (argc != 4 || !families.contains(argv[1])) {
    std::fputs("usage: walks vmm|exports|streams|captures|graphs|pools|ipc FIRST COUNT\n", stderr);
    return 2;
  }
  auto& next = *static_cast<std::uint64_t*>(
      mmap(nullptr, 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  next = std::strtoull(argv[2], nullptr, 10);
  for (const std::uint64_t end = next + std::strtoull(argv[3], nullptr, 10); next < end;) {
    if (fork() == 0) work(argv[1], families.at(argv[1]), next, end);
    int status = 0;
    wait(&status);
    if (WIFEXITED(status) && WEXITSTATUS(status) == 2) return 2;
    if (status != 0) std::printf("%s %lu; crashed\n", argv[1], next++);
    std::fflush(stdout);
  }
}
