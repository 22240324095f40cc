#pragma once

#include <functional>

#include "driver/cuda/api.h"

namespace vmmref::cuda {

/// The functions of a Driver that are one call to libcuda each. Arguments go through unchecked, so
/// the answers are CUDA's own. `Interface` is Driver, or a class derived from it.
template <class Interface>
class PlainCalls : public Interface {
 public:
  Clock& clock() override { return clock_; }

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
    const MemoryProperties properties{.location = {.device = device}};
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
    return call(device, [&] { return api_.unmap(address, bytes); });
  }

  Result allocate(int device, Bytes bytes, Address& address) override {
    return acquire(device, address, [&](Address* made) { return api_.allocate(made, bytes); });
  }

  Result free(int device, Address address) override {
    return call(device, [&] { return api_.free(address); });
  }

  Result create_event(int device, Event& event) override {
    return acquire(device, event,
                   [&](Event* made) { return api_.event_create(made, kEventDisableTiming); });
  }

  Result destroy_event(int device, Event event) override {
    return call(device, [&] { return api_.event_destroy(event); });
  }

  Result query_event(int device, Event event) override {
    return call(device, [&] { return api_.event_query(event); });
  }

  Result synchronize_device(int device) override {
    return call(device, [&] { return api_.context_synchronize(); });
  }

 protected:
  /// Runs `body` with the device's primary context current.
  virtual Result in_context(int device, const std::function<Result()>& body) = 0;

  /// By reference, so that no host memory is needed.
  template <class Body>
  Result call(int device, const Body& body) {
    return in_context(device, std::cref(body));
  }

  /// A refused call must leave `out` as it was, which libcuda does not promise.
  template <class Value, class Body>
  Result acquire(int device, Value& out, const Body& body) {
    Value made{};
    const Result result = call(device, [&] { return body(&made); });
    if (!failed(result)) out = made;
    return result;
  }

  const Api api_{};

 private:
  Clock clock_;
};

}  // namespace vmmref::cuda
