// The Testbed interface over libcuda.
#include "vmmref/cuda_driver.h"

#include <deque>

#include "driver/cuda/device.h"
#include "driver/cuda/plain_calls.h"

namespace vmmref {
namespace {

class CudaDriver final : public cuda::PlainCalls<Testbed> {
 public:
  CudaDriver() {
    const int count = cuda::start(api_);
    for (int ordinal = 0; ordinal < count; ++ordinal) devices_.emplace_back(api_, ordinal);
  }

  int device_count() override { return static_cast<int>(devices_.size()); }

  Result open(int device, DeviceInfo& info) override {
    return call(device, [&] {
      info = devices_[device].info();
      return Result::success;
    });
  }

  Result unmap(int device, Address address, Bytes bytes) override {
    for (cuda::Device& each : devices_) each.access().forget(address, bytes);
    return PlainCalls::unmap(device, address, bytes);
  }

  Result set_access(int device, Address address, Bytes bytes) override {
    const cuda::Access access{.location = {.device = device}};
    return call(device, [&] {
      const Result result = api_.set_access(address, bytes, &access, 1);
      if (!cuda::failed(result)) devices_[device].access().learn(address, bytes);
      return result;
    });
  }

  Result record_event(int device, Event event, Stream stream) override {
    return call(device, [&] { return api_.event_record(event, stream); });
  }

  Result synchronize_stream(int device, Stream stream) override {
    return call(device, [&] { return api_.stream_synchronize(stream); });
  }

  Result move(int device, std::span<const Copy> batch) override {
    return move_while(device, batch, {});
  }

  Result move_while(int device, std::span<const Copy> batch,
                    const std::function<void()>& meanwhile) override {
    return call(device, [&] { return devices_[device].move(batch, meanwhile); });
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
  Result in_context(int device, const std::function<Result()>& body) override {
    if (device < 0 || device >= device_count()) return Result::invalid_device;
    return devices_[device].call(body);
  }

  /// A deque, because a Device cannot move.
  std::deque<cuda::Device> devices_;
};

}  // namespace

std::unique_ptr<Testbed> load_cuda_driver() { return std::make_unique<CudaDriver>(); }

}  // namespace vmmref
