#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "driver/cuda/plain_calls.h"

namespace vmmref::plugin {

/// libcuda, for an allocator that lives in a framework's process and has only pinned blocks. It
/// cannot move, and so takes no memory and loads no module. It keeps clear of graph captures and of
/// streams that may be gone, and lets the devices in use reach each other's memory.
class GuestDriver final : public cuda::PlainCalls<Driver> {
 public:
  /// Throws NoGpu.
  GuestDriver();

  /// Whether work queued on the stream now goes into a graph.
  bool is_capturing(int device, Stream stream);
  /// The stream may be destroyed without notice, so the whole device is waited for in its place.
  void distrust(Stream stream);
  /// A name under which the allocators of other devices can be given this device's stream.
  Stream name_abroad(int device, Stream stream);
  /// The device that has memory mapped there, or -1.
  int device_at(Address address);

  int device_count() override { return static_cast<int>(devices_.size()); }
  Result open(int device, DeviceInfo& info) override;
  /// As NCCL makes its own, so that it can register a tensor with a network card or a peer.
  Result create(int device, Bytes bytes, Memory& memory) override;
  Result map(int device, Address address, Bytes bytes, Bytes offset, Memory memory) override;
  Result unmap(int device, Address address, Bytes bytes) override;
  Result set_access(int device, Address address, Bytes bytes) override;
  Result record_event(int device, Event event, Stream stream) override;
  Result query_event(int device, Event event) override;
  Result destroy_event(int device, Event event) override;
  Result synchronize_stream(int device, Stream stream) override;
  Result move(int /*device*/, std::span<const Copy> /*batch*/) override {
    return Result::not_supported;
  }

 private:
  struct Gpu {
    /// Retained for the life of the process.
    std::atomic<cuda::Context> context = cuda::Context::none;
    /// Guards the rest, and is held while mappings change.
    std::mutex mutex;
    std::map<Address, Bytes> mappings;
    /// The device itself, then its peers.
    std::vector<cuda::Access> access;
    std::optional<cuda::MemoryProperties> properties;
  };
  template <class Handle>
  using OnDevice = std::pair<int, Handle>;

  Result in_context(int device, const std::function<Result()>& body) override;
  Result let_in(int owner, int peer);
  Result refuse_if_capturing(Stream stream);
  bool is_distrusted(Stream stream);
  OnDevice<Stream> home_of(int device, Stream stream);
  /// Takes the event's twin away, if it has one.
  std::optional<OnDevice<Event>> take_twin(Event event);

  const cuda::Entry<Stream, int*> capture_status_{"cuStreamIsCapturing"};
  const cuda::Entry<int*> exchange_capture_mode_{"cuThreadExchangeStreamCaptureMode"};
  const cuda::Entry<int*, int, int> can_access_peer_{"cuDeviceCanAccessPeer"};
  std::deque<Gpu> devices_;
  std::mutex opening_;
  /// Guards the rest.
  std::mutex streams_mutex_;
  std::set<Stream> distrusted_;
  /// The name of each is the complement of its index.
  std::vector<OnDevice<Stream>> abroad_;
  /// An event can be recorded only on its own device's streams, so on others a twin stands for it.
  std::map<Event, OnDevice<Event>> twins_;
};

}  // namespace vmmref::plugin
