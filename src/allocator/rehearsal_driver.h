#pragma once

#include "allocator/backing.h"

namespace vmmref {

/// Stands in for the driver during a dry run on a copy of the pools. Only creation is real, since
/// only the driver knows what it has left: each page is gathered as a spare by the true backing, on
/// whose books it stays until that is tidied. Nothing is pending in a dry run, so no event is used.
class RehearsalDriver final : public Driver {
 public:
  RehearsalDriver(Context& context, Backing& backing) : context_(context), backing_(backing) {}

  Result create(int, Bytes, Memory&) override {
    if (released_ != 0) {
      --released_;
      return Result::success;
    }
    const Outcome outcome = backing_.gather(context_, backing_.spare_count() + 1);
    return outcome.is_shortage() ? Result::out_of_memory : outcome.result;
  }
  Result release(int, Memory) override {
    ++released_;
    return Result::success;
  }
  Result map(int, Address, Bytes, Bytes, Memory) override { return Result::success; }
  Result unmap(int, Address, Bytes) override { return Result::success; }
  Result set_access(int, Address, Bytes) override { return Result::success; }
  Result synchronize_device(int) override { return Result::success; }
  Result move(int, std::span<const Copy>) override { return Result::success; }

  // A dry run has no use for the rest.
  int device_count() override { return context_.driver->device_count(); }
  Clock& clock() override { return context_.driver->clock(); }
  Result open(int, DeviceInfo&) override { return Result::not_supported; }
  Result free_bytes(int, Bytes&) override { return Result::not_supported; }
  Result reserve(int, Bytes, Bytes, Address, Address&) override { return Result::not_supported; }
  Result free_addresses(int, Address, Bytes) override { return Result::not_supported; }
  Result allocate(int, Bytes, Address&) override { return Result::not_supported; }
  Result free(int, Address) override { return Result::not_supported; }
  Result create_event(int, Event&) override { return Result::not_supported; }
  Result destroy_event(int, Event) override { return Result::not_supported; }
  Result record_event(int, Event, Stream) override { return Result::not_supported; }
  Result query_event(int, Event) override { return Result::not_supported; }
  Result synchronize_stream(int, Stream) override { return Result::not_supported; }

 private:
  Context& context_;
  Backing& backing_;
  /// Pages that the dry run has given back in pretence, and can have again.
  std::uint64_t released_ = 0;
};

}  // namespace vmmref
