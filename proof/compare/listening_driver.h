#pragma once

#include <fmt/format.h>

#include <map>
#include <string>

#include "driver/forwarding_driver.h"
#include "vmmref/snapshot.h"

namespace vmmref {

/// Writes down the first device's calls in the terms of model/Driver.v: one for each page that is
/// unmapped, and for each block that is copied.
class ListeningDriver final : public ForwardingDriver {
 public:
  /// Each is a list of words, with a space before each.
  struct Heard {
    std::string calls, answers, fired;
  };
  using ForwardingDriver::ForwardingDriver;

  Result reserve(int d, Bytes bytes, Bytes alignment, Address hint, Address& base) override {
    const Result result = next_.reserve(d, bytes, alignment, hint, base);
    has_left_model |= result == Result::out_of_memory;
    if (d == 0) base_ = base;
    return note(d, "reserve", result);
  }
  Result free_addresses(int d, Address base, Bytes bytes) override {
    return note(d, "unreserve", next_.free_addresses(d, base, bytes));
  }
  Result create(int d, Bytes bytes, Memory& memory) override {
    return note(d, "create", next_.create(d, bytes, memory));
  }
  Result release(int d, Memory memory) override {
    return note(d, "release", next_.release(d, memory));
  }
  Result map(int d, Address at, Bytes bytes, Bytes offset, Memory memory) override {
    return note(d, fmt::format("map:{}", page_of(at)), next_.map(d, at, bytes, offset, memory));
  }
  Result set_access(int d, Address at, Bytes bytes) override {
    return note(d, "set-access", next_.set_access(d, at, bytes));
  }
  Result unmap(int d, Address at, Bytes bytes) override {
    const Result result = next_.unmap(d, at, bytes);
    for (std::uint64_t page = page_of(at + bytes); page-- > page_of(at);) {
      if (note(d, fmt::format("unmap:{}", page), result, page) != Result::success) break;
    }
    return result;
  }
  Result move(int d, std::span<const Copy> batch) override {
    const Result result = next_.move(d, batch);
    for (const auto [from, to, bytes] : batch) {
      const std::string call = fmt::format("copy:{}:{}:{}", from - base_, to - base_, bytes);
      if (note(d, call, result) != Result::success) break;
    }
    return result;
  }
  Result allocate(int d, Bytes bytes, Address& at) override {
    return note(d, fmt::format("allocate:{}", bytes), next_.allocate(d, bytes, at));
  }
  Result free(int d, Address at) override { return note(d, "free", next_.free(d, at)); }
  Result synchronize_stream(int d, Stream stream) override {
    return note(d, "wait", next_.synchronize_stream(d, stream));
  }
  Result synchronize_device(int d) override {
    return note(d, "wait-for-device", next_.synchronize_device(d));
  }
  Result destroy_event(int d, Event event) override {
    const Result result = next_.destroy_event(d, event);
    has_left_model |= d == 0 && result != Result::success;
    return result;
  }
  // The model is told what an event truly vouches for, whatever the allocator makes of it.
  Result record_event(int d, Event event, Stream stream) override {
    const Result result = next_.record_event(d, event, stream);
    if (result == Result::success) recorded_[event] = {stream, frees};
    return result;
  }
  Result query_event(int d, Event event) override {
    const Result result = next_.query_event(d, event);
    const auto [stream, ticket] = recorded_[event];
    if (d == 0 && result == Result::success)
      heard.fired += fmt::format(" {}:{}", fmt::underlying(stream), ticket);
    return result;
  }

  Heard heard{};
  Bytes page_bytes = 1;
  Ticket frees = 0;
  /// The model does not ask for fewer addresses when it is refused, and keeps no events.
  bool has_left_model = false;

 private:
  std::uint64_t page_of(Address address) const { return (address - base_) / page_bytes; }
  Result note(int device, const std::string& call, Result result, std::uint64_t page = 0) {
    if (device != 0) return result;
    const char* answer = result == Result::success         ? "yes"
                         : result == Result::out_of_memory ? "no-memory"
                                                           : "error";
    heard.calls += " " + call;
    heard.answers += fmt::format(" {}:{}", answer, page);
    return result;
  }

  Address base_ = 0;
  std::map<Event, std::pair<Stream, Ticket>> recorded_;
};

}  // namespace vmmref
