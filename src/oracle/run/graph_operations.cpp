// Captures and graphs, as the application makes and uses them.
#include "oracle/run/interpreter.h"

namespace vmmref {

void Interpreter::perform(const op::Capture& op) {
  if (!subject->has_function("capture_begin") || traits.limits.one_stream ||
      graphs.contains(op.graph) || mock.is_lost(op.device))
    return;
  require_no_gpu("capture");
  // To close one might wait for the device, which no free in the capture may.
  for (const auto& [address, block] : by_address) unshare(*block);
  Recorded graph{++last_graph_, last_graph_, op.device, stream(op.device, op.stream)};
  const auto earlier = graphs.find(op.share);
  const bool shares = earlier != graphs.end() && earlier->second.device == op.device &&
                      earlier->second.graph != Graph::none &&
                      subject->has_function("capture_shared");
  if (shares) graph.pool = earlier->second.pool;
  const Status status =
      shares ? tell("capture_shared", op.device, graph.number, earlier->second.number, op.device,
                    graph.stream)
             : tell("capture_begin", op.device, graph.number, op.device, graph.stream);
  if (!status.ok()) return;
  capture = &(graphs[op.graph] = graph);
  capture->members = {graph.stream};
  queue(mock.begin_capture(op.device, graph.stream, CaptureMode::global));
}

void Interpreter::perform(const op::EndCapture& op) {
  if (capture == nullptr) return;
  Recorded& graph = *std::exchange(capture, nullptr);
  {
    const OwnCalls own(mock);
    if (op.fails) (void)mock.synchronize_device(graph.device), mock.take_notes();
    const Result ended = mock.end_capture(graph.device, graph.stream, graph.graph);
    if (!op.fails) queue(ended);
  }
  if (graph.graph == Graph::none && subject->has_function("capture_failed"))
    (void)tell("capture_failed", graph.device, graph.number, graph.device);
  (void)tell("capture_end", graph.device, graph.number, graph.device);
}

void Interpreter::perform(const op::OnGraph& op) {
  const auto found = graphs.find(op.graph);
  if (found == graphs.end()) return;
  const Recorded graph = found->second;
  const bool releases = op.action == op::OnGraph::Action::release;
  // Graphs of one pool must not run side by side, and nothing tells the subject of a replay.
  for (const auto& [id, other] : graphs) {
    const OwnCalls own(mock);
    if (other.pool == graph.pool && (releases || other.stream != graph.stream))
      queue(mock.synchronize_stream(other.device, other.stream));
  }
  if (!releases) {
    if (graph.graph != Graph::none)
      queue(mock.launch_graph(graph.device, graph.graph, graph.stream));
    return;
  }
  mock.destroy_graph(graph.graph);
  graphs.erase(found);
  (void)tell("graph_release", graph.device, graph.number, graph.device);
}

void Interpreter::use_in_capture(const Owned& block, Stream on) {
  const int device = block.request.device;
  const OwnCalls own(mock);
  const auto order = [&](Stream first, Stream then) {
    Event event{};
    queue(mock.create_event(device, event));
    queue(mock.record_event(device, event, first));
    queue(mock.wait_event(device, then, event));
    queue(mock.destroy_event(device, event));
  };
  capture->members.insert(on);
  order(capture->stream, on);
  queue(mock.use(device, block.address, block.request.bytes, {}, on));
  order(on, capture->stream);
}

}  // namespace vmmref
