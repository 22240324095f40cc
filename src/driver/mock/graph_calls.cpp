// The mock's calls on captures and graphs. They are the application's, and so are not counted.
#include "driver/mock/state.h"

namespace vmmref {

using mock::Answer;
using Lane = mock::Timeline::Lane;

Result MockDriver::begin_capture(int device, Stream stream, CaptureMode mode) {
  return state_->on_lane("cuStreamBeginCapture", device, stream,
                         [&](Lane& lane) { return state_->captures.begin(lane, mode); });
}

Result MockDriver::end_capture(int device, Stream stream, Graph& graph) {
  graph = Graph::none;
  return state_->on_lane("cuStreamEndCapture", device, stream, [&](Lane& lane) {
    mock::Nodes nodes;
    const Answer answer = state_->captures.end(lane, nodes);
    if (answer.ok()) state_->graphs[graph = Graph{++state_->last_graph}] = std::move(nodes);
    return answer;
  });
}

Result MockDriver::capture_info(int device, Stream stream, CaptureInfo& info) {
  info = {};
  return state_->on_lane("cuStreamIsCapturing", device, stream,
                         [&](Lane& lane) { return state_->captures.ask(lane, info); });
}

CaptureMode MockDriver::exchange_capture_mode(CaptureMode mode) {
  return state_->locked()->captures.exchange_mode(mode);
}

Result MockDriver::admit_unsafe_call(std::string_view name) {
  const std::lock_guard lock(state_->mutex);
  return state_->conclude(name, state_->captures.admit_unsafe());
}

Result MockDriver::admit_event(std::string_view name, Event event) {
  const std::lock_guard lock(state_->mutex);
  return state_->conclude(name, state_->captures.admit_event(event));
}

Result MockDriver::launch_idle(int device, Stream stream) {
  return state_->on_lane("a kernel", device, stream, [&](Lane& lane) {
    return state_->enqueue(lane, [](Lane&) { return Answer{}; });
  });
}

std::optional<std::size_t> MockDriver::count_nodes(Graph graph) const {
  const std::lock_guard lock(state_->mutex);
  const auto found = state_->graphs.find(graph);
  return found != state_->graphs.end() ? std::optional(found->second.size()) : std::nullopt;
}

Graph MockDriver::copy_graph(Graph graph) {
  const std::lock_guard lock(state_->mutex);
  const Graph copy{++state_->last_graph};
  state_->graphs[copy] = state_->graphs.at(graph);
  return copy;
}

void MockDriver::destroy_graph(Graph graph) { state_->locked()->graphs.erase(graph); }

Result MockDriver::launch_graph(int device, Graph graph, Stream stream) {
  return state_->on_lane("a graph", device, stream, [&](Lane& lane) {
    return state_->enqueue(lane, [nodes = state_->graphs.at(graph)](Lane& on) {
      for (const auto& node : nodes) {
        // The launch itself succeeds.
        if (const Answer answer = node(on); answer.misuse != nullptr)
          return Answer{Result::success, answer.misuse};
      }
      return Answer{};
    });
  });
}

}  // namespace vmmref
