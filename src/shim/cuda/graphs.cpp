// Stream capture, and the graphs that come of it. Graphs cannot be built or edited node by node.
#include "shim/cuda/process.h"

namespace vmmref::shim {
namespace {

constexpr std::uint64_t kInstantiationFlags = 15;

std::size_t nodes_of(const World& world, Graph graph) {
  const std::optional<std::size_t> count = world.mock.count_nodes(graph);
  world.expect(count.has_value(), "the graph does not exist");
  return count.value_or(0);
}

}  // namespace

extern "C" {

Result cuStreamBeginCapture_v2(Stream stream, CaptureMode mode) {
  return entry([&](World& world) {
    world.require_no_gpu("stream capture");
    require(mode >= CaptureMode::global && mode <= CaptureMode::relaxed);
    const Queue queue = world.queue_of(stream);
    return world.mock.begin_capture(queue.device, queue.stream, mode);
  });
}

Result cuStreamEndCapture(Stream stream, Graph* graph) {
  return entry([&](World& world) {
    const Queue queue = world.queue_of(stream);
    Graph unwanted{};
    return world.mock.end_capture(queue.device, queue.stream, graph != nullptr ? *graph : unwanted);
  });
}

Result cuStreamGetCaptureInfo(Stream stream, CaptureStatus* status, std::uint64_t* id) {
  return entry([&](World& world) {
    const Queue queue = world.queue_of(stream);
    CaptureInfo info;
    require_success(world.mock.capture_info(queue.device, queue.stream, info));
    pointee(status) = info.status;
    if (id != nullptr && info.status == CaptureStatus::active) *id = info.id;
  });
}

Result cuStreamIsCapturing(Stream stream, CaptureStatus* status) {
  return cuStreamGetCaptureInfo(stream, status, nullptr);
}

Result cuStreamGetCaptureInfo_v2(Stream stream, CaptureStatus* status, std::uint64_t* id,
                                 Graph* graph, void* dependencies) {
  const Result result = cuStreamGetCaptureInfo(stream, status, id);
  if (result != Result::success || *status != CaptureStatus::active) return result;
  if (dependencies != nullptr) return vmmref_shim_unmodelled("the nodes of a capture");
  // It tells captures apart, and is no graph.
  if (graph != nullptr) *graph = Graph{~(id != nullptr ? *id : 0)};
  return result;
}

Result cuThreadExchangeStreamCaptureMode(CaptureMode* mode) {
  return entry([&](World& world) {
    require(pointee(mode) >= CaptureMode::global && *mode <= CaptureMode::relaxed);
    *mode = world.mock.exchange_capture_mode(*mode);
  });
}

Result cuGraphGetNodes(Graph graph, void* nodes, std::size_t* count) {
  return entry([&](World& world) {
    if (nodes != nullptr) world.unmodelled("the nodes of a graph");
    pointee(count) = nodes_of(world, graph);
  });
}

Result cuGraphInstantiateWithFlags(Graph* executable, Graph graph, std::uint64_t flags) {
  return entry([&](World& world) {
    nodes_of(world, graph);
    require(flags <= kInstantiationFlags);
    pointee(executable) = world.mock.copy_graph(graph);
  });
}

Result cuGraphLaunch(Graph executable, Stream stream) {
  return entry([&](World& world) {
    nodes_of(world, executable);
    const Queue queue = world.queue_of(stream);
    return world.mock.launch_graph(queue.device, executable, queue.stream);
  });
}

Result cuGraphDestroy(Graph graph) {
  return entry([&](World& world) {
    nodes_of(world, graph);
    world.mock.destroy_graph(graph);
  });
}

VMMREF_ALIAS(cuGraphExecDestroy, cuGraphDestroy, 1)
VMMREF_ALIAS(cuStreamGetCaptureInfo_v3, cuStreamGetCaptureInfo_v2, 5)
VMMREF_PER_THREAD(cuStreamBeginCapture_v2, _ptsz, 2)
VMMREF_PER_THREAD(cuStreamEndCapture, _ptsz, 2)
VMMREF_PER_THREAD(cuStreamIsCapturing, _ptsz, 2)
VMMREF_PER_THREAD(cuStreamGetCaptureInfo, _ptsz, 3)
VMMREF_PER_THREAD(cuStreamGetCaptureInfo_v2, _ptsz, 5)
VMMREF_PER_THREAD(cuStreamGetCaptureInfo_v3, _ptsz, 5)
VMMREF_PER_THREAD(cuGraphLaunch, _ptsz, 2)

}  // extern "C"
}  // namespace vmmref::shim
