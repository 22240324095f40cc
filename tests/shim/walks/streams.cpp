// Streams and events, the capture of streams, and the graphs that come of that.
#include <algorithm>
#include <array>
#include <thread>
#include <utility>

#include "walk.h"

namespace walks {
namespace {

/// The legacy stream, a blocking one, and two that are not. Each writes a cell of its own.
constexpr std::size_t kStreams = 4;
constexpr std::size_t kEvents = 3;

class Streams {
 public:
  explicit Streams(Walk& walk) : w_(walk) {
    static const CUdeviceptr cells = allocated();
    cells_ = cells;
    cuMemsetD8(cells_, 0, kStreams);
    cuCtxSynchronize();
    cuCtxGetCurrent(&context_);
    for (std::size_t i = 1; i < kStreams; ++i) cuStreamCreate(&streams_.at(i), i == 1 ? 0 : 1);
    for (CUevent& event : events_) cuEventCreate(&event, 0);
  }
  Streams(const Streams&) = delete;
  Streams& operator=(const Streams&) = delete;
  ~Streams() {
    for (const std::size_t i : std::vector(origins_)) end_capture(i);
    CUstreamCaptureMode global = CU_STREAM_CAPTURE_MODE_GLOBAL;
    cuThreadExchangeStreamCaptureMode(&global);
    cuCtxSynchronize();
    for (CUgraphExec each : executables_) cuGraphExecDestroy(each);
    for (CUgraph each : graphs_) cuGraphDestroy(each);
    for (CUevent event : events_) cuEventDestroy(event);
    for (std::size_t i = 1; i < kStreams; ++i) cuStreamDestroy(streams_.at(i));
    for (const CUdeviceptr block : blocks_) cuMemFree(block);
  }

  /// A third of the time from another thread, if the walk has captures.
  template <class Call, class... Numbers>
  bool anywhere(const Call& call, const char* name, Numbers... arguments) {
    const bool elsewhere = !origins_.empty() && w_.one_in(3);
    CUresult status = CUDA_SUCCESS;
    const auto run = [&] { cuCtxSetCurrent(context_), status = call(); };
    elsewhere ? std::thread(run).join() : run();
    return w_.note(status, (std::string(elsewhere ? "other:" : "") + name).c_str(), arguments...);
  }

  void renew_stream() {
    const std::size_t i = 1 + w_.below(kStreams - 1);
    const auto flags = w_.among<unsigned>({0, 1, 1, 2});
    const int priority = w_.among({-100, -2, 0, 1});
    CUstream stream = nullptr;
    if (!w_.note(cuStreamCreateWithPriority(&stream, flags, priority), "stream", i, flags,
                 priority))
      return;
    cuStreamSynchronize(streams_.at(i));
    w_.note(cuStreamDestroy(std::exchange(streams_.at(i), stream)), "destroy");
  }

  void describe_stream() {
    const std::size_t i = w_.below(kStreams);
    unsigned flags = 0;
    int priority = 0;
    if (w_.note(cuStreamGetFlags(streams_.at(i), &flags), "flags", i)) w_.gave(flags);
    if (w_.note(cuStreamGetPriority(streams_.at(i), &priority), "priority", i)) w_.gave(priority);
  }

  void renew_event(unsigned flags) {
    const std::size_t e = w_.below(kEvents);
    CUevent event = nullptr;
    if (w_.note(cuEventCreate(&event, flags), "event", e, flags))
      w_.note(cuEventDestroy(std::exchange(events_.at(e), event)), "destroy");
  }

  void record() {
    const std::size_t e = w_.below(kEvents);
    const std::size_t i = stream();
    w_.note(cuEventRecord(events_.at(e), streams_.at(i)), "record", e, i);
  }

  void wait() {
    const std::size_t i = w_.below(kStreams);
    const std::size_t e = w_.below(kEvents);
    w_.note(cuStreamWaitEvent(streams_.at(i), events_.at(e), 0), "wait", i, e);
  }

  void set() { set(stream()); }

  void wait_on_host() {
    const std::size_t i = w_.below(kStreams);
    const std::size_t e = w_.below(kEvents);
    switch (w_.below(5)) {
      case 0:
        return (void)anywhere([&] { return cuStreamSynchronize(streams_.at(i)); }, "sync", i);
      case 1:
        return (void)anywhere([&] { return polled(cuStreamQuery, streams_.at(i)); }, "query", i);
      case 2:
        return (void)anywhere([&] { return cuEventSynchronize(events_.at(e)); }, "sync-event", e);
      case 3:
        return (void)anywhere([&] { return polled(cuEventQuery, events_.at(e)); }, "query-event",
                              e);
      default:
        return (void)anywhere([] { return cuCtxSynchronize(); }, "sync-device");
    }
  }

  void elapsed() {
    const std::size_t first = w_.below(kEvents);
    const std::size_t second = w_.below(kEvents);
    float time = 0;
    const auto ask = [&](CUevent end) { return cuEventElapsedTime(&time, events_.at(first), end); };
    w_.note(polled(ask, events_.at(second)), "elapsed", first, second);
  }

  void read() {
    std::array<unsigned char, kStreams> values{};
    if (w_.note(cuCtxSynchronize(), "sync-device") &&
        w_.note(cuMemcpyDtoH(values.data(), cells_, kStreams), "read"))
      w_.gave(values[0], values[1], values[2], values[3]);
  }

  void use_memory() {
    CUdeviceptr block = 0;
    void* host = nullptr;
    std::size_t bytes = 0;
    unsigned char value = 0;
    switch (w_.below(blocks_.empty() ? 5 : 7)) {
      case 0:
        if (anywhere([&] { return cuMemAlloc(&block, 512); }, "alloc")) blocks_.push_back(block);
        return;
      case 1:
        return (void)anywhere([&] { return cuMemGetInfo(&bytes, &bytes); }, "info");
      case 2:
        return (void)anywhere([&] { return cuMemcpyDtoH(&value, cells_, 1); }, "copy");
      case 3:
        return (void)anywhere(cycle_virtual_memory, "vmm");
      case 4:
        if (anywhere([&] { return cuMemHostAlloc(&host, 512, 0); }, "host-alloc"))
          anywhere([&] { return cuMemFreeHost(host); }, "host-free");
        return;
      default:
        if (anywhere([&] { return cuMemFree(blocks_.back()); }, "free")) blocks_.pop_back();
    }
  }

  void begin_capture() {
    const std::size_t i = w_.one_in(12) ? 0 : 1 + w_.below(kStreams - 1);
    const auto mode = static_cast<CUstreamCaptureMode>(w_.below(3));
    if (w_.note(cuStreamBeginCapture(streams_.at(i), mode), "begin", i, mode))
      origins_.push_back(i);
  }

  void end_capture() { end_capture(stream()); }

  void ask_capture() {
    const std::size_t i = w_.below(kStreams);
    CUstreamCaptureStatus status{};
    if (w_.note(cuStreamIsCapturing(streams_.at(i), &status), "capturing", i)) w_.gave(status);
  }

  void exchange_mode() {
    auto mode = static_cast<CUstreamCaptureMode>(w_.below(3));
    const int asked = mode;
    if (w_.note(cuThreadExchangeStreamCaptureMode(&mode), "mode", asked)) w_.gave(mode);
  }

  /// Sets and copies of cells, forked to a second stream and joined again.
  void capture_graph() {
    read();
    cuStreamBeginCapture(streams_[2], CU_STREAM_CAPTURE_MODE_GLOBAL);
    for (std::size_t count = w_.below(4); count != 0; --count) {
      const std::size_t to = w_.below(kStreams);
      const std::size_t from = (to + 1 + w_.below(kStreams - 1)) % kStreams;
      if (w_.one_in(2)) {
        w_.note(cuMemcpyDtoDAsync(cells_ + to, cells_ + from, 1, streams_[2]), "copy", to, from);
        continue;
      }
      cuEventRecord(events_[0], streams_[2]);
      cuStreamWaitEvent(streams_.at(to == 0 ? 2 : to), events_[0], 0);
      set(to == 0 ? 2 : to);
      cuEventRecord(events_[0], streams_.at(to == 0 ? 2 : to));
      cuStreamWaitEvent(streams_[2], events_[0], 0);
    }
    end_capture(2);
  }

  void instantiate() {
    if (graphs_.empty()) return;
    const std::size_t g = w_.below(graphs_.size());
    std::size_t nodes = 0;
    if (w_.note(cuGraphGetNodes(graphs_[g], nullptr, &nodes), "nodes", g)) w_.gave(nodes);
    CUgraphExec executable = nullptr;
    const auto flags = w_.among<unsigned>({0, 1, 8, 9, 64});
    if (w_.note(cuGraphInstantiate(&executable, graphs_[g], flags), "instantiate", flags))
      executables_.push_back(executable);
  }

  void launch() {
    if (executables_.empty()) return;
    const std::size_t x = w_.below(executables_.size());
    const std::size_t i = w_.below(kStreams);
    cuCtxSynchronize();
    w_.note(cuGraphLaunch(executables_[x], streams_.at(i)), "launch", x, i);
    if (w_.one_in(4)) destroy_graph();
    read();
  }

  void destroy_graph() {
    if (w_.one_in(2) && !graphs_.empty()) {
      w_.note(cuGraphDestroy(graphs_.back()), "destroy-graph");
      graphs_.pop_back();
    } else if (!executables_.empty()) {
      w_.note(cuGraphExecDestroy(executables_.back()), "destroy-executable");
      executables_.pop_back();
    }
  }

 private:
  static CUdeviceptr allocated() {
    CUdeviceptr block = 0;
    cuMemAlloc(&block, 512);
    return block;
  }

  template <class Ask, class Handle>
  static CUresult polled(const Ask& ask, Handle handle) {
    CUresult status = CUDA_ERROR_NOT_READY;
    while (status == CUDA_ERROR_NOT_READY) status = ask(handle);
    return status;
  }

  static CUresult cycle_virtual_memory() {
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr base = 0;
    CUmemGenericAllocationHandle handle = 0;
    return std::max({cuMemAddressReserve(&base, kPage, 0, 0, 0),
                     cuMemCreate(&handle, kPage, &properties, 0),
                     cuMemMap(base, kPage, 0, handle, 0), cuMemSetAccess(base, kPage, &access, 1),
                     cuMemUnmap(base, kPage), cuMemRelease(handle), cuMemAddressFree(base, kPage)});
  }

  /// Often one on which a capture has begun.
  std::size_t stream() {
    if (!origins_.empty() && w_.one_in(2)) return origins_[w_.below(origins_.size())];
    return w_.below(kStreams);
  }

  void set(std::size_t i) {
    const auto value = static_cast<unsigned char>(1 + w_.below(9));
    w_.note(cuMemsetD8Async(cells_ + i, value, 1, streams_.at(i)), "set", i, value);
  }

  void end_capture(std::size_t i) {
    CUgraph graph = nullptr;
    w_.note(cuStreamEndCapture(streams_.at(i), &graph), "end-capture", i);
    w_.gave(graph != nullptr);
    if (graph != nullptr) graphs_.push_back(graph);
    std::erase(origins_, i);
  }

  Walk& w_;
  CUcontext context_ = nullptr;
  CUdeviceptr cells_ = 0;
  std::array<CUstream, kStreams> streams_{};
  std::array<CUevent, kEvents> events_{};
  std::vector<std::size_t> origins_;
  std::vector<CUdeviceptr> blocks_;
  std::vector<CUgraph> graphs_;
  std::vector<CUgraphExec> executables_;
};

}  // namespace

void walk_streams(Walk& walk) {
  Streams s(walk);
  const auto record = [&] { s.record(); };
  const auto wait_on_host = [&] { s.wait_on_host(); };
  walk.take(30, {record, record, wait_on_host, wait_on_host, [&] { s.renew_stream(); },
                 [&] { s.describe_stream(); }, [&] { s.renew_event(walk.below(9)); },
                 [&] { s.wait(); }, [&] { s.set(); }, [&] { s.elapsed(); }, [&] { s.read(); }});
}

void walk_captures(Walk& walk) {
  Streams s(walk);
  const auto begin = [&] { s.begin_capture(); };
  const auto record = [&] { s.record(); };
  const auto wait = [&] { s.wait(); };
  const auto set = [&] { s.set(); };
  const auto ask = [&] { s.ask_capture(); };
  walk.take(24, {begin, begin, record, record, record, wait, wait, wait, set, set, ask, ask,
                 [&] { s.end_capture(); }, [&] { s.end_capture(); }, [&] { s.wait_on_host(); },
                 [&] { s.use_memory(); }, [&] { s.exchange_mode(); },
                 [&] { walk.one_in(2) ? s.renew_event(0) : s.elapsed(); }});
}

void walk_graphs(Walk& walk) {
  Streams s(walk);
  const auto launch = [&] { s.launch(); };
  const auto instantiate = [&] { s.instantiate(); };
  walk.take(16, {launch, launch, instantiate, instantiate, [&] { s.capture_graph(); },
                 [&] { s.set(); }, [&] { s.destroy_graph(); }});
}

}  // namespace walks
