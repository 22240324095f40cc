// The Testbed interface over libcuda. Arguments go through unchecked, so the answers are CUDA's
// own.
#include "vmmref/cuda_driver.h"

#include <deque>

#include "driver/cuda/api.h"
#include "driver/cuda/device.h"

namespace vmmref {
namespace {

class CudaDriver final : public Testbed {
 public:
  CudaDriver() {
    const int count = cuda::start(api_);
    for (int ordinal = 0; ordinal < count; ++ordinal) devices_.emplace_back(api_, ordinal);
  }

  int device_count() override { return static_cast<int>(devices_.size()); }
  Clock& clock() override { return clock_; }

  Result open(int device, DeviceInfo& info) override {
    return call(device, [&] {
      info = devices_[device].info();
      return Result::success;
    });
  }

  Result free_bytes(int device, Bytes& bytes) override {
    Bytes total_bytes = 0;
    return call(device, [&] { return api_.memory_info(&bytes, &total_bytes); });
  }

  Result reserve(int device, Bytes bytes, Bytes alignment, Address hint, Address& base) override {
    return acquire(device, base,
                   [&](Address* made) { return api_.reserve(made, bytes, alignment, hint, 0); });
  }

  Result free_addresses(int device, Address base, Bytes bytes) override {
    return call(device, [&] { return api_.free_addresses(base, bytes); });
  }

  Result create(int device, Bytes bytes, Memory& memory) override {
    const cuda::MemoryProperties properties{.location = {.device = device}};
    return acquire(device, memory,
                   [&](Memory* made) { return api_.create(made, bytes, &properties, 0); });
  }

  Result release(int device, Memory memory) override {
    return call(device, [&] { return api_.release(memory); });
  }

  Result map(int device, Address address, Bytes bytes, Bytes offset, Memory memory) override {
    return call(device, [&] { return api_.map(address, bytes, offset, memory, 0); });
  }

  Result unmap(int device, Address address, Bytes bytes) override {
    for (cuda::Device& each : devices_) each.access().forget(address, bytes);
    return call(device, [&] { return api_.unmap(address, bytes); });
  }

  Result set_access(int device, Address address, Bytes bytes) override {
    const cuda::Access access{.location = {.device = device}};
    return call(device, [&] {
      const Result result = api_.set_access(address, bytes, &access, 1);
      if (!cuda::failed(result)) devices_[device].access().learn(address, bytes);
      return result;
    });
  }

  Result allocate(int device, Bytes bytes, Address& address) override {
    return acquire(device, address, [&](Address* made) { return api_.allocate(made, bytes); });
  }

  Result free(int device, Address address) override {
    return call(device, [&] { return api_.free(address); });
  }

  Result create_event(int device, Event& event) override {
    return acquire(device, event,
                   [&](Event* made) { return api_.event_create(made, cuda::kEventDisableTiming); });
  }

  Result destroy_event(int device, Event event) override {
    return call(device, [&] { return api_.event_destroy(event); });
  }

  Result record_event(int device, Event event, Stream stream) override {
    return call(device, [&] { return api_.event_record(event, stream); });
  }

  Result query_event(int device, Event event) override {
    return call(device, [&] { return api_.event_query(event); });
  }

  Result synchronize_stream(int device, Stream stream) override {
    return call(device, [&] { return api_.stream_synchronize(stream); });
  }

  Result synchronize_device(int device) override {
    return call(device, [&] { return api_.context_synchronize(); });
  }

  Result move(int device, std::span<const Copy> batch) override {
    return call(device, [&] { return devices_[device].move(batch); });
  }

  Result create_stream(int device, StreamKind kind, Stream& stream) override {
    const unsigned flags = kind == StreamKind::non_blocking ? cuda::kStreamNonBlocking : 0;
    return acquire(device, stream, [&](Stream* made) {
      // Loading may wait for the device, so it is done before there is work to wait for.
      const Result result = devices_[device].kernels().load();
      return cuda::failed(result) ? result : api_.stream_create(made, flags);
    });
  }

  Result destroy_stream(int device, Stream stream) override {
    return call(device, [&] { return api_.stream_destroy(stream); });
  }

  Result wait_event(int device, Stream stream, Event event) override {
    return call(device, [&] { return api_.stream_wait(stream, event, 0); });
  }

  Result synchronize_event(int device, Event event) override {
    return call(device, [&] { return api_.event_synchronize(event); });
  }

  Result copy(int device, const Copy& copy, Stream stream) override {
    return call(device, [&] { return api_.copy(copy.to, copy.from, copy.bytes, stream); });
  }

  Result fill(int device, Address address, Bytes bytes, Tag tag, Stream stream) override {
    return call(device,
                [&] { return devices_[device].kernels().fill(address, bytes, tag, stream); });
  }

  Result compare(int device, Address address, Bytes bytes, Tag tag, Stream stream) override {
    return call(device,
                [&] { return devices_[device].kernels().compare(address, bytes, tag, stream); });
  }

  Result take_wrong_bytes(int device, Bytes& bytes) override {
    return call(device, [&] { return devices_[device].kernels().take_wrong_bytes(bytes); });
  }

  Result use(int device, Address address, Bytes bytes, std::chrono::microseconds time,
             Stream stream) override {
    return call(device,
                [&] { return devices_[device].kernels().use(address, bytes, time, stream); });
  }

 private:
  template <class Body>
  Result call(int device, Body&& body) {
    if (device < 0 || device >= device_count()) return Result::invalid_device;
    return devices_[device].call(body);
  }

  /// A refused call must leave `out` as it was, which libcuda does not promise.
  template <class Value, class Body>
  Result acquire(int device, Value& out, Body&& body) {
    Value made{};
    const Result result = call(device, [&] { return body(&made); });
    if (!cuda::failed(result)) out = made;
    return result;
  }

  const cuda::Api api_{};
  Clock clock_;
  /// A deque, because a Device cannot move.
  std::deque<cuda::Device> devices_;
};

}  // namespace

std::unique_ptr<Testbed> load_cuda_driver() { return std::make_unique<CudaDriver>(); }

}  // namespace vmmref
