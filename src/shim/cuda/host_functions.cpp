// Functions of the program's that a stream calls on the host.
#include <future>
#include <thread>

#include "shim/cuda/process.h"

namespace vmmref::shim {
namespace {

/// One that takes longer may be waiting for the thread that launched it.
constexpr std::chrono::milliseconds kPromptly{100};

/// The program may wait for it with no further call to CUDA, so the stream's work finishes now.
/// They run in the order of their launch, on another thread, as NVIDIA's do.
Result launch_on_host(Stream stream, std::function<void()> function) {
  std::shared_future<void> done;
  const Result result = entry([&](World& world) {
    if (world.has_host()) world.unmodelled("cuLaunchHostFunc");
    const Queue queue = world.queue_of(stream);
    world.info_about(stream);
    world.require_no_capture(queue, "cuLaunchHostFunc");
    world.mock.wait_for_stream(queue.device, queue.stream);
    std::promise<void> ran;
    done = ran.get_future();
    std::thread([earlier = std::exchange(world.host_functions, done), call = std::move(function),
                 ran = std::move(ran)]() mutable {
      if (earlier.valid()) earlier.wait();
      call();
      ran.set_value();
    }).detach();
  });
  if (done.valid()) done.wait_for(kPromptly);
  return result;
}

}  // namespace

Result after_host_functions(Result waited) {
  std::shared_future<void> last;
  std::ignore = entry([&](World& world) { last = world.host_functions; });
  if (last.valid()) last.wait();
  return waited;
}

extern "C" {

Result cuLaunchHostFunc(Stream stream, void (*function)(void*), void* data) {
  if (function == nullptr) return Result::invalid_value;
  return launch_on_host(stream, [=] { function(data); });
}

Result cuStreamAddCallback(Stream stream, void (*function)(Stream, Result, void*), void* data,
                           unsigned flags) {
  if (function == nullptr || flags != 0) return Result::invalid_value;
  return launch_on_host(stream, [=] { function(stream, Result::success, data); });
}

VMMREF_PER_THREAD(cuLaunchHostFunc, _ptsz, 3)
VMMREF_PER_THREAD(cuStreamAddCallback, _ptsz, 4)

}  // extern "C"
}  // namespace vmmref::shim
