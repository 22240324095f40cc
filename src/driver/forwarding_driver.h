#pragma once

#include "vmmref/driver.h"

namespace vmmref {

/// Passes every call on. A subclass overrides those that it wants to watch or to change.
class ForwardingDriver : public Driver {
 public:
  explicit ForwardingDriver(Driver& next) : next_(next) {}

  int device_count() override { return next_.device_count(); }
  Clock& clock() override { return next_.clock(); }
  Result open(int d, DeviceInfo& info) override { return next_.open(d, info); }
  Result free_bytes(int d, Bytes& bytes) override { return next_.free_bytes(d, bytes); }
  Result reserve(int d, Bytes bytes, Bytes alignment, Address hint, Address& base) override {
    return next_.reserve(d, bytes, alignment, hint, base);
  }
  Result free_addresses(int d, Address base, Bytes bytes) override {
    return next_.free_addresses(d, base, bytes);
  }
  Result create(int d, Bytes bytes, Memory& memory) override {
    return next_.create(d, bytes, memory);
  }
  Result release(int d, Memory memory) override { return next_.release(d, memory); }
  Result map(int d, Address at, Bytes bytes, Bytes offset, Memory memory) override {
    return next_.map(d, at, bytes, offset, memory);
  }
  Result unmap(int d, Address at, Bytes bytes) override { return next_.unmap(d, at, bytes); }
  Result set_access(int d, Address at, Bytes bytes) override {
    return next_.set_access(d, at, bytes);
  }
  Result allocate(int d, Bytes bytes, Address& at) override { return next_.allocate(d, bytes, at); }
  Result free(int d, Address at) override { return next_.free(d, at); }
  Result create_event(int d, Event& event) override { return next_.create_event(d, event); }
  Result destroy_event(int d, Event event) override { return next_.destroy_event(d, event); }
  Result record_event(int d, Event event, Stream s) override {
    return next_.record_event(d, event, s);
  }
  Result query_event(int d, Event event) override { return next_.query_event(d, event); }
  Result synchronize_stream(int d, Stream s) override { return next_.synchronize_stream(d, s); }
  Result synchronize_device(int d) override { return next_.synchronize_device(d); }
  Result move(int d, std::span<const Copy> batch) override { return next_.move(d, batch); }

 protected:
  Driver& next_;
};

}  // namespace vmmref
