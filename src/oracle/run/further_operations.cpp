// Sleep, sharing, peers, pool scopes and settings.
#include "oracle/run/interpreter.h"

namespace vmmref {
namespace {

/// More would take too much of the host's memory, or too many descriptors.
constexpr Bytes kMostBytesForHost = 256 * MiB;
constexpr std::size_t kMostHandleBytes = 64 * KiB;

}  // namespace

void Interpreter::perform(const op::Sleep& op) {
  if (!subject->has_function("sleep") || !subject->has_function("wake")) return;
  Device& device = devices.at(op.device);
  std::vector<Owned*> own;
  for (const auto& [address, block] : by_address) {
    if (block->request.device == op.device) own.push_back(block);
  }
  const auto set_asleep = [&](bool is_asleep) {
    device.is_asleep = is_asleep;
    for (Owned* block : own) {
      block->is_asleep = is_asleep;
      if (is_asleep && !traits.claims.sleep_keeps_contents) block->tag = {};
    }
  };
  const bool wakes = op.action == op::Sleep::Action::wake;
  const bool was_asleep = device.is_asleep;
  if (!wakes) {
    if (std::ranges::any_of(own, &Owned::imported) ||
        (traits.claims.sleep_keeps_contents && device.live_bytes > kMostBytesForHost))
      return;
    for (int each = 0; each < std::ssize(devices); ++each) {
      const OwnCalls calls(mock);
      queue(driver.synchronize_device(each));
    }
    set_asleep(true);
  }
  last = {ask(wakes ? Step::Kind::wake : Step::Kind::sleep, wakes ? "wake" : "sleep", op.device,
              [&](void* function) {
                if (reinterpret_cast<int (*)(int)>(function)(op.device) != 0) return false;
                if (wakes) set_asleep(false);
                return true;
              }),
          op.device};
  if (!last.status.ok() || !wakes || !was_asleep) return;
  for (Owned* block : own) {
    if (block->tag == Tag{} && block->graph == 0) write(*block);
  }
}

void Interpreter::perform(const op::Share& op, Owned& block) {
  if (!subject->has_function("share_export")) return;
  const Bytes bytes = block.request.bytes;
  const int device = block.request.device;
  if (op.action == op::Share::Action::unshare) return unshare(block);
  if (block.imported != 0 || block.graph != 0 || block.grant.handle != 0 || bytes == 0 ||
      bytes > kMostBytesForHost)
    return;
  require_no_gpu("share");
  std::string handle(kMostHandleBytes, 0);
  std::size_t size = 0;
  const auto to_export = [&](void* function) {
    using Export = std::size_t (*)(Address, Bytes, int, char*, std::size_t);
    size = reinterpret_cast<Export>(function)(block.address, bytes, device, handle.data(),
                                              handle.size());
    return size <= handle.size();
  };
  last = {ask(Step::Kind::other, "share_export", device, to_export), device};
  if (!last.status.ok() || size == 0) return;
  importing = &block;
  last.status = ask(Step::Kind::import, "share_import", device, [&](void* function) {
    using Import = Address (*)(const char*, std::size_t, Bytes, int);
    return (block.imported =
                reinterpret_cast<Import>(function)(handle.data(), size, bytes, device)) != 0;
  });
  importing = nullptr;
}

void Interpreter::unshare(Owned& block) {
  if (block.imported == 0) return;
  const int device = block.request.device;
  (void)tell("share_close", device, std::exchange(block.imported, 0), block.request.bytes, device);
}

void Interpreter::perform(const op::EnablePeer& op) {
  if (!has_peers() || op.device == op.peer || devices.at(op.peer).users.contains(op.device)) return;
  require_no_gpu("enable-peer");
  if (subject->has_function("enable_peer") &&
      !tell("enable_peer", op.device, op.device, op.peer).ok())
    return;
  mock.set_peer_access(op.device, op.peer, true);
  devices.at(op.peer).users.insert(op.device);
}

void Interpreter::perform(const op::PeerUse& op, Owned& block) {
  if (traits.limits.one_stream || block.request.bytes == 0 || block.graph != 0) return;
  perform(op::EnablePeer{op.device, block.request.device});
  if (!devices.at(block.request.device).users.contains(op.device)) return;
  const Stream on = stream(op.device, op.stream);
  if (traits.abilities.record_stream) {
    block.other_streams.insert(on);
    const auto record = [&] { return subject->record_stream(block.address, on, op.device); };
    if (!call(Step::Kind::other, block.request.device, record).ok()) return;
  }
  // The kernel would only die, and lose its device.
  if (!mock.is_accessible(op.device, block.address, block.request.bytes))
    return queue(Result::invalid_value);
  queue(mock.use(op.device, block.address, block.request.bytes, {}, on));
  const OwnCalls own(mock);
  if (!traits.abilities.record_stream) queue(mock.synchronize_stream(op.device, on));
}

void Interpreter::perform(const op::OnPool& op) {
  Device& device = devices.at(op.device);
  const bool lends = op.action == op::OnPool::Action::lend;
  if (!subject->has_function(lends ? "pool_lend" : "pool_begin") ||
      (lends ? device.pools.contains(op.pool) : device.is_in_scope(op.pool)))
    return;
  const int pool = pool_number(op.device, op.pool);
  if (lends) lent_pools.insert(pool);
  if (tell(lends ? "pool_lend" : "pool_begin", op.device, pool, op.device).ok() && !lends)
    device.scopes.push_back({op.pool, thread()});
}

void Interpreter::perform(const op::LeavePool& op) {
  Device& device = devices.at(op.device);
  const Scope scope{innermost_scope(op.device, thread()), thread()};
  if (std::erase(device.scopes, scope) == 0) return;
  (void)tell("pool_end", op.device, device.pools.at(scope.pool), op.device);
}

void Interpreter::perform(const op::Configure& op) {
  if (!subject->has_function("configure")) return;
  settings_given.push_back(op.settings);
  last = {call(Step::Kind::other, 0, [&] {
    return subject->call_function("configure", 0, [&](void* function) {
      reinterpret_cast<int (*)(const char*)>(function)(op.settings.c_str());
    });
  })};
}

}  // namespace vmmref
