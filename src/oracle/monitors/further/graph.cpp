// `graph`: a block that is allocated in a capture stays mapped where it is, and goes to nobody but
// that capture or a later one of its pool, until the graph is released. Even if it is freed.
#include "oracle/monitors/monitor.h"

namespace vmmref {

struct GraphMonitor final : Monitor {
  using Monitor::Monitor;
  static bool is_for(const Watched& on) { return on.app.subject->has_function("capture_begin"); }

  struct Captured {
    std::string name;
    AddressRange range;
    /// The subject's number, and then the program's.
    int graph = 0;
    GraphId id = 0;
  };

  void after(const Step& step) override {
    std::erase_if(captured_, [&](const Captured& block) {
      const auto found = app.graphs.find(block.id);
      return found == app.graphs.end() || found->second.number != block.graph ||
             (found->second.graph == Graph::none && &found->second != app.capture);
    });
    if (!captured_.empty()) count_judgement();
    const bool may_harm = step.kind == Step::Kind::wake || !step.calls.empty();
    for (const Captured& block : captured_) {
      for (const auto& [other, from] : step.arrived) check_apart(block, *other, from);
      if (may_harm) check_mapped(block);
    }
    for (const auto& [id, graph] : app.graphs) {
      if (step.placed() && graph.number == step.block->graph)
        captured_.push_back(
            {step.block->name, {step.block->address, step.block->end()}, graph.number, id});
    }
  }

  void check_apart(const Captured& block, const Owned& other, Address from) const {
    require(from != block.range.begin || other.graph != block.graph,
            {Invariant::graph, "moved", from}, "block {} of graph {} was moved", block.name,
            block.id);
    const bool is_kin = app.capture != nullptr && other.graph == app.capture->number &&
                        app.capture->pool == app.graphs.at(block.id).pool;
    require(is_kin || other.end() <= block.range.begin || block.range.end <= other.address,
            {Invariant::graph, "reused", other.address},
            "block {} was given memory of block {}, which graph {} still writes to", other.name,
            block.name, block.id);
  }

  void check_mapped(const Captured& block) const {
    const int device = app.graphs.at(block.id).device;
    require(app.devices.at(device).is_asleep || mock.is_lost(device) ||
                mock.is_accessible(device, block.range.begin, block.range.end - block.range.begin),
            {Invariant::graph, "unmapped", block.range.begin},
            "the memory of block {} was given back, and graph {} still writes to it", block.name,
            block.id);
  }

  std::vector<Captured> captured_;
};

extern const MakeMonitor watch_graph = make_monitor<GraphMonitor>;

}  // namespace vmmref
