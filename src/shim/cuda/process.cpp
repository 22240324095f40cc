// Which world the process is in: a Host's, or its own.
#include <pthread.h>

#include <atomic>
#include <memory>
#include <mutex>

#include "shim/cuda/process.h"
#include "shim/cuda/standalone.h"

namespace vmmref::shim {
namespace {

struct Process {
  std::mutex mutex;
  std::unique_ptr<Standalone> standalone;
  std::unique_ptr<World> world;
  /// Whether this is the fork of a process that had initialised CUDA under `vmmref run`.
  bool is_cut_off = false;
  /// To be reported to the Host once it calls the subject.
  std::string unfinished_business;
  /// The Host's, which must be read without the lock.
  std::atomic<void (*)(bool)> at_entry = nullptr;
};

void after_fork_in_child();

/// Never destroyed, because a program's static destructors still call CUDA.
Process& process() {
  static Process* const instance = [] {
    pthread_atfork(nullptr, nullptr, after_fork_in_child);
    return new Process;
  }();
  return *instance;
}

void after_fork_in_child() {
  Process& self = process();
  // The thread that held it, if any, is not in this process.
  std::construct_at(&self.mutex);
  if (!self.standalone || !self.standalone->is_under_run()) return;
  // The record is the parent's. As with the real driver, CUDA does not survive a fork.
  if (self.world && self.world->initialised) {
    self.is_cut_off = true;
  } else {
    self.world.reset();
    self.standalone.reset();
  }
}

/// Tells the Host, however an entry point ends.
struct Leaving {
  void (*observer)(bool enters);
  ~Leaving() {
    if (observer != nullptr) observer(false);
  }
};

Result run_body(World& world, Result (*body)(const void*, World&), const void* closure) {
  try {
    return body(closure, world);
  } catch (const Refusal& refusal) {
    return refusal.result;
  } catch (const TooManyCalls& error) {
    world.host.too_many_calls(error.what());
    return Result::unknown;
  }
}

}  // namespace

Result run_entry(Needs needs, Result (*body)(const void*, World&), const void* closure) {
  Process& self = process();
  if (self.is_cut_off) return kNotInitialized;
  void (*const observer)(bool) = self.at_entry;
  if (observer != nullptr) observer(true);
  const Leaving leaving{observer};
  const std::lock_guard lock(self.mutex);
  if (!self.world) {
    self.standalone = std::make_unique<Standalone>();
    self.world = self.standalone->make_world();
  }
  if (needs == Needs::initialisation && !self.world->initialised) return kNotInitialized;
  self.world->end_closed_exports();
  const Result result = run_body(*self.world, body, closure);
  self.world->end_closed_exports();
  if (self.standalone) self.standalone->update_record();
  return result;
}

extern "C" {

Result vmmref_shim_unmodelled(const char* what) {
  return entry([&](World& world) { world.unmodelled(what); }, Needs::nothing);
}

int vmmref_shim_device_count() {
  int count = 0;
  const auto ask = [&](World& world) {
    world.note_dependence();
    count = world.mock.device_count();
  };
  std::ignore = entry(ask, Needs::nothing);
  return count;
}

Result vmmref_shim_launch(Stream stream) {
  return entry([&](World& world) {
    if (!process().standalone) world.unmodelled("cudaLaunchKernel: kernels do not run");
    process().standalone->add_kernel();
    const Queue queue = world.queue_of(stream);
    return world.mock.launch_idle(queue.device, queue.stream);
  });
}

}  // extern "C"
}  // namespace vmmref::shim

void vmmref_shim_attach(const vmmref::shim::Host* host) {
  using namespace vmmref::shim;
  Process& self = process();
  const std::lock_guard lock(self.mutex);
  self.unfinished_business = self.standalone ? self.standalone->unfinished_business() : "";
  self.world = host == nullptr ? nullptr : std::make_unique<World>(*host);
  self.standalone.reset();
  self.is_cut_off = false;
  self.at_entry = host != nullptr ? host->at_entry : nullptr;
  forget_threads();
}

void vmmref_shim_enter(int device) {
  using namespace vmmref::shim;
  static_cast<void>(entry([&](World& world) {
    std::string& unfinished = process().unfinished_business;
    if (!unfinished.empty()) world.unmodelled(std::exchange(unfinished, {}));
    ThreadState& thread = *vmmref_shim_thread();
    thread.device = world.checked_device(device);
    thread.depth = 0;
    World::set_current(World::primary(device));
    world.event_polls.clear();
    world.stream_polls.clear();
  }));
}
