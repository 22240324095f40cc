// Blocks and events that another process opens.
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "walk.h"

namespace walks {
namespace {

/// Goes to the importer, and comes back with the answer.
struct Errand {
  enum { open, close, range, touch, use_event } what = open;
  CUipcMemHandle memory{};
  CUipcEventHandle event{};
  CUdeviceptr address = 0;
  std::size_t bytes = 0;
  unsigned flags = CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS;
  CUresult status = CUDA_SUCCESS;
};

CUresult carry_out(Errand& errand) {
  unsigned char value = 0;
  CUevent event = nullptr;
  switch (errand.what) {
    case Errand::open:
      return cuIpcOpenMemHandle(&errand.address, errand.memory, errand.flags);
    case Errand::close:
      return cuIpcCloseMemHandle(errand.address);
    case Errand::range:
      return cuMemGetAddressRange(&errand.address, &errand.bytes, errand.address);
    case Errand::touch:
      return cuMemcpyDtoH(&value, errand.address, 1);
    default:
      const CUresult opened = cuIpcOpenEventHandle(&event, errand.event);
      if (opened != CUDA_SUCCESS) return opened;
      return std::max(
          {cuStreamWaitEvent(nullptr, event, 0), cuEventSynchronize(event), cuEventDestroy(event)});
  }
}

int importer = -1;

Errand sent(Errand errand) {
  if (write(importer, &errand, sizeof errand) < 0 || read(importer, &errand, sizeof errand) <= 0)
    std::abort();
  return errand;
}

class Sharing {
 public:
  explicit Sharing(Walk& walk) : w_(walk) { allocate(); }
  Sharing(const Sharing&) = delete;
  Sharing& operator=(const Sharing&) = delete;
  ~Sharing() {
    for (Block& block : blocks_) {
      for (; block.opens != 0; --block.opens) sent({.what = Errand::close, .address = block.there});
      cuMemFree(block.here);
    }
  }

  void allocate() {
    const auto bytes = w_.among<std::size_t>({kPage, kPage + 1, 3 * kPage});
    const bool is_pooled = w_.one_in(5);
    CUdeviceptr block = 0;
    if (w_.note(is_pooled ? cuMemAllocAsync(&block, bytes, nullptr) : cuMemAlloc(&block, bytes),
                "alloc", bytes, is_pooled))
      blocks_.push_back({block});
    cuCtxSynchronize();
  }

  void free() {
    if (blocks_.size() < 2 || blocks_.back().opens != 0) return;
    w_.note(cuMemFree(blocks_.back().here), "free");
    blocks_.pop_back();
  }

  void share() {
    const std::size_t i = w_.below(blocks_.size());
    Block& block = blocks_[i];
    const std::size_t offset = w_.one_in(4) ? 512 : 0;
    Errand errand{.flags = w_.one_in(8) ? w_.among({0U, 2U}) : 1};
    if (!w_.note(cuIpcGetMemHandle(&errand.memory, block.here + offset), "handle", i, offset))
      return;
    if (w_.one_in(5)) return (void)w_.note(carry_out(errand), "open-here", errand.flags);
    errand = sent(errand);
    if (!w_.note(errand.status, "open", errand.flags)) return;
    if (block.opens++ != 0) w_.gave(errand.address == block.there);
    block.there = errand.address;
  }

  void use() {
    const std::size_t i = w_.below(blocks_.size());
    Block& block = blocks_[i];
    if (block.opens == 0) return (void)w_.note(cuIpcCloseMemHandle(block.here), "close-here", i);
    const auto what = w_.among({Errand::close, Errand::close, Errand::range, Errand::touch});
    const std::size_t offset = w_.one_in(4) ? 512 : 0;
    const Errand errand = sent({.what = what, .address = block.there + offset});
    if (!w_.note(errand.status, "use", i, what, offset)) return;
    if (what == Errand::close) --block.opens;
    if (what == Errand::range) w_.gave(errand.address == block.there, errand.bytes);
  }

  void share_event() {
    const auto flags = w_.among<unsigned>({0, 2, 6, 6});
    CUevent event = nullptr;
    Errand errand{.what = Errand::use_event};
    cuEventCreate(&event, flags);
    if (w_.one_in(2)) w_.note(cuEventRecord(event, nullptr), "record");
    if (w_.note(cuIpcGetEventHandle(&errand.event, event), "event-handle", flags))
      w_.one_in(4) ? w_.note(carry_out(errand), "event-here")
                   : w_.note(sent(errand).status, "event");
    cuEventDestroy(event);
  }

 private:
  struct Block {
    CUdeviceptr here = 0;
    CUdeviceptr there = 0;
    int opens = 0;
  };

  Walk& w_;
  std::vector<Block> blocks_;
};

}  // namespace

void start_importer() {
  std::array<int, 2> ends{};
  socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data());
  const bool is_importer = fork() == 0;
  importer = ends.at(is_importer ? 1 : 0);
  close(ends.at(is_importer ? 0 : 1));
  if (!is_importer) return;
  enter_context();
  for (Errand errand; read(importer, &errand, sizeof errand) > 0;) {
    errand.status = carry_out(errand);
    if (write(importer, &errand, sizeof errand) < 0) break;
  }
  std::_Exit(0);
}

void walk_ipc(Walk& walk) {
  Sharing s(walk);
  const auto share = [&] { s.share(); };
  const auto use = [&] { s.use(); };
  walk.take(10, {share, share, use, use, [&] { s.allocate(); }, [&] { s.free(); },
                 [&] { s.share_event(); }});
}

}  // namespace walks
