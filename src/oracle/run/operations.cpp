// What each of a program's operations does.
#include <utility>

#include "oracle/run/interpreter.h"
#include "program/declarations.h"

namespace vmmref {

using Kind = Step::Kind;

Status Interpreter::open(int device) {
  if (devices.at(device).opened) return {};
  Status status = call(Kind::open, device, [&] { return subject->open(device); });
  devices.at(device).opened = status.ok();
  return status;
}

int Interpreter::pool_number(int device, PoolId pool) {
  const auto [entry, is_new] = devices.at(device).pools.try_emplace(pool, last_pool_ + 1);
  last_pool_ += is_new ? 1 : 0;
  return entry->second;
}

Status Interpreter::allocate(Owned& block, bool movable) {
  const auto [bytes, device, stream_id, pool_id] = block.asked;
  Request& request = block.request = {bytes, stream(device, stream_id), device};
  if (capture != nullptr) {
    request.stream = capture->stream;
    block.graph = capture->number;
  }
  if (!traits.abilities.pools || block.graph != 0) block.asked.pool = 0;
  const PoolId scope = innermost_scope(device, thread());
  // To name the pool of an open scope would enter that a second time.
  if (devices.at(device).is_in_scope(block.asked.pool)) block.asked.pool = 0;
  const int pool = block.asked.pool != 0 ? pool_number(device, pool_id) : 0;
  block.pool = pool != 0 || scope == 0 || block.graph != 0 ? pool : pool_number(device, scope);
  Status status = open(device);
  if (status.ok()) {
    status = call({Kind::allocate, request, &block}, [&] {
      return pool != 0 ? subject->allocate_in(pool, request, block.grant)
                       : subject->allocate(request, movable, block.grant);
    });
  }
  last = {status, device, bytes};
  if (status.ok() && bytes != 0 && !block.is_afloat) write(block);
  return status;
}

void Interpreter::write(Owned& block) {
  const auto [bytes, on, device] = block.request;
  block.tag = Tag{++last_tag_};
  block.most_tagged_bytes = bytes;
  queue(driver.fill(device, block.address, bytes, block.tag, on));
  // A graph writes it at each replay, and so may another graph of its pool.
  if (block.graph != 0) block.tag = {};
}

void Interpreter::wait_if_asked(int device) {
  if (!traits.limits.sync_before_free || capture != nullptr) return;
  const OwnCalls own(mock);
  queue(driver.synchronize_device(device));
}

void Interpreter::leave(const Owned& block) {
  if (block.request.bytes == 0) return;
  if (!block.is_afloat) by_address.erase(block.address);
  movable_ -= block.grant.handle != 0 ? 1 : 0;
  devices.at(block.request.device).live_bytes -= block.request.bytes;
}

void Interpreter::free(Owned& block) {
  const Request& request = block.request;
  if (mirror_ && request.bytes != 0) {
    queue(driver.compare(request.device, block.address, request.bytes, block.tag, request.stream));
  }
  unshare(block);
  wait_if_asked(request.device);
  leave(block);
  (void)call({Kind::free, request, &block}, [&] { return subject->free(block.grant, request); });
}

void Interpreter::free_by_id(BlockId id) {
  const auto found = blocks.find(id);
  if (found == blocks.end() || std::exchange(found->second.is_due, true)) return;
  requested.current -= found->second.request.bytes;
  if (!traits.limits.lifo) return free(found->second), (void)blocks.erase(id);
  while (!stack_.empty() && blocks.at(stack_.back()).is_due) {
    free(blocks.at(stack_.back()));
    blocks.erase(stack_.back());
    stack_.pop_back();
  }
}

template <>
void Interpreter::perform(const op::Alloc& op) {
  last = {{}, op.device};
  if (blocks.contains(op.block) || (op.bytes == 0 && traits.limits.no_zero_size)) return;
  const op::Probe asked{op.bytes, op.device, op.stream, op.pool};
  Owned& block = blocks[op.block] = {block_name(program_, op.block), asked, {}};
  if (!allocate(block, op.movable).ok()) return (void)blocks.erase(op.block);
  requested.add(op.bytes);
  last_address = block.address;
  if (traits.limits.lifo) stack_.push_back(op.block);
}

template <>
void Interpreter::perform(const op::Probe& op) {
  last = {{}, op.device};
  Owned block{"probe", op, {}};
  if ((op.bytes != 0 || !traits.limits.no_zero_size) && allocate(block, false).ok()) free(block);
}

template <>
void Interpreter::perform(const op::Free& op, Owned& block) {
  last = {{}, block.request.device};
  if (op.when == op::Free::When::now || (op.when == op::Free::When::later && is_threaded))
    return free_by_id(op.block);
  ++deferred_frees;
  if (op.when == op::Free::When::on_oom) return on_oom_.push_back(op.block);
  mock.clock().after(std::chrono::milliseconds(op.delay_ms),
                     [this, id = op.block] { as_application([&] { interrupt(id, nullptr); }); });
}

template <>
void Interpreter::perform(const op::Resize& op, Owned& block) {
  if (!subject->has_function("resize")) return;
  const Request old = block.request;
  last = {{}, old.device, op.bytes};
  if (block.graph != 0 || block.imported != 0 || old.bytes == 0 || op.bytes == 0 ||
      (traits.limits.lifo && stack_.back() != op.block))
    return;
  wait_if_asked(old.device);
  last.status = call({Kind::resize, {op.bytes, old.stream, old.device}, &block}, [&] {
    Status status = subject->resize(block.grant, old, op.bytes);
    if (!status.ok()) return status;
    leave(block);
    block.most_tagged_bytes = old.bytes;
    block.request.bytes = block.asked.bytes = op.bytes;
    return status;
  });
  if (!last.status.ok()) return;
  requested.current -= old.bytes;
  requested.add(op.bytes);
  const OwnCalls own(mock);
  // The write must not race with the application's own work elsewhere.
  for (const Stream other : block.other_streams)
    queue(driver.synchronize_stream(old.device, other));
  write(block);
}

template <>
void Interpreter::perform(const op::Settle& /*op*/) {
  mock.clock().run();
  for (const BlockId id : std::exchange(on_oom_, {})) interrupt(id, nullptr);
}

template <>
void Interpreter::perform(const op::Use& op, Owned& block) {
  // How long the work keeps a real GPU busy.
  constexpr std::chrono::microseconds kUseTime{200};
  if (block.request.bytes == 0) return;
  // Another thread could move it before the subject has heard of its address.
  if (block.grant.handle != 0 && is_overlapped) return;
  if (block.grant.handle != 0 && scheduler) threads::self->points_to_pause = 0;
  const int device = block.request.device;
  const Stream on = op.stream ? stream(device, *op.stream) : block.request.stream;
  // A graph may touch only its own blocks here, and they are touched only by it.
  const bool is_captured = capture != nullptr && capture->members.contains(on);
  if (block.graph != 0
          ? capture == nullptr || capture->number != block.graph || on == Stream::legacy
          : is_captured)
    return;
  if (op.stream && traits.abilities.record_stream) {
    if (on != block.request.stream) block.other_streams.insert(on);
    const Address at = block.address + std::min(op.offset, block.request.bytes - 1);
    if (!call(Kind::other, device, [&] { return subject->record_stream(at, on, device); }).ok())
      return;
  } else if (on != block.request.stream) {
    return;
  }
  if (block.graph != 0) return use_in_capture(block, on);
  queue(driver.use(device, block.address, block.request.bytes, kUseTime, on));
}

template <>
void Interpreter::perform(const op::Pin& op, Owned& block) {
  if (!traits.config || block.grant.handle == 0 || (!op.pin && block.pins == 0)) return;
  block.pins = op.pin ? block.pins + 1 : block.pins - 1;
  const int device = block.request.device;
  (void)call(Kind::other, device, [&] { return subject->pin(block.grant, device, op.pin); });
}

template <>
void Interpreter::perform(const op::OnStream& op) {
  if (op.action == op::OnStream::Action::retire) return retire(op);
  const Stream on = stream(op.device, op.stream);
  if (op.action == op::OnStream::Action::finish) return mock.finish_work(op.device, on);
  const OwnCalls own(mock);
  queue(driver.synchronize_stream(op.device, on));
}

void Interpreter::retire(const op::OnStream& op) {
  const Stream old = stream(op.device, op.stream);
  if (subject->has_function("retire_stream")) {
    if (old == Stream::legacy ||
        std::ranges::any_of(graphs, [&](auto& each) { return each.second.stream == old; }))
      return;
    const OwnCalls own(mock);
    queue(driver.synchronize_stream(op.device, old));
  }
  bool retired = false;
  last.device = op.device;
  last.status = call(Kind::retire, op.device, [&] {
    const std::optional<Status> status = subject->retire_stream(old, op.device);
    retired = status && status->ok() && old != Stream::legacy;
    for (auto& [id, block] : blocks) {
      if (!retired) continue;
      if (block.request.stream == old) block.request.stream = Stream::legacy;
      block.other_streams.erase(old);
      block.other_streams.erase(block.request.stream);
    }
    return status.value_or(Status{});
  });
  if (!retired) return;
  const OwnCalls own(mock);
  devices.at(op.device).streams.at(op.stream) = Stream::legacy;
  queue(driver.destroy_stream(op.device, old));
}

Status Interpreter::maintain(const op::Maintain& op, int device) {
  if (op.action == op::Maintain::Action::trim) {
    return call(Kind::trim, device,
                [&] { return subject->trim_from(device, op.current.value_or(device)); });
  }
  if (op.action == op::Maintain::Action::reset_peaks) {
    if (!op.device) requested.peak = requested.current;
    return call(Kind::reset_peaks, device, [&] { return subject->reset_peaks(device), Status{}; });
  }
  if (Status status = open(device); !status.ok()) return status;
  return call(Kind::compact, device, [&] { return subject->compact(device); });
}

template <>
void Interpreter::perform(const op::Maintain& op) {
  last = {{}, op.device.value_or(last.device)};
  for (int device = 0; device < std::ssize(devices); ++device) {
    if (op.device.value_or(device) != device) continue;
    if (const Status status = maintain(op, device); !status.ok()) last = {status, device};
  }
}

template <>
void Interpreter::perform(const op::ReleasePool& op) {
  if (devices.at(op.device).is_in_scope(op.pool)) return;
  const auto entry = devices.at(op.device).pools.extract(op.pool);
  if (entry.empty()) return;
  const auto release = [&] { return subject->release_pool(entry.mapped(), op.device); };
  last = {call(Kind::other, op.device, release), op.device};
}

template <>
void Interpreter::perform(const op::DryRun& /*op*/) {
  std::vector<PlannedRequest> batch;
  for (const Op& next : ahead_) {
    const auto* alloc = std::get_if<op::Alloc>(&next);
    if (alloc == nullptr || (!batch.empty() && alloc->device != batch[0].request.device)) break;
    batch.push_back(
        {{alloc->bytes, stream(alloc->device, alloc->stream), alloc->device}, alloc->movable});
  }
  if (batch.empty() || !open(batch[0].request.device).ok()) return;
  (void)call({Kind::dry_run, {.device = batch[0].request.device}, nullptr, batch.size()}, [&] {
    const std::optional<Expected<bool>> answer = subject->fits(batch);
    if (answer && answer->ok()) current_->fits = answer->value();
    return answer ? answer->status() : Status{};
  });
}

template <>
void Interpreter::perform(const op::Occupy& op) {
  mock.occupy(op.device, devices.at(op.device).occupied_bytes = op.bytes);
}

template <>
void Interpreter::perform(const op::Fail& op) {
  mock.inject(op);
}
template <>
void Interpreter::perform(const op::Heal& /*op*/) {
  mock.heal();
}
template <>
void Interpreter::perform(const op::ReadStats& op) {
  (void)call(Kind::other, op.device, [&] {
    try {
      subject->stats(op.device);
      subject->peak_bytes(op.device);
    } catch (const std::runtime_error&) {  // The monitors ask again, and judge that.
    }
    if (!traits.config) return Status{};
    Snapshot state;
    subject->take_snapshot(state, op.device);
    return subject->validate(op.device);
  });
}

// These are about the run, and so are the runner's.
template <>
void Interpreter::perform(const op::Expect& /*op*/) {}
template <>
void Interpreter::perform(const op::Repeat& /*op*/) {}
template <>
void Interpreter::perform(const op::Thread& /*op*/) {}

bool Interpreter::is_barred(const Op& op) const {
  const bool is_asleep = std::ranges::any_of(devices, &Device::is_asleep);
  if (capture == nullptr && !is_asleep) return false;
  const Declaration& declared = declaration_of(op);
  if ((declared.during & (is_asleep ? kInSleep : kInCapture)) == 0) return true;
  if (!std::holds_alternative<op::Alloc>(op) && !std::holds_alternative<op::Probe>(op))
    return false;
  // In a capture's global mode, its thread may ask for no memory but the graph's.
  const std::vector<Stream>& streams = devices.at(capture->device).streams;
  const std::uint64_t id = declared.field(Field::Type::stream)->get(op).value();
  return declared.field(Field::Type::device)->get(op) != capture->device ||
         (id != 0 && (id >= streams.size() || streams[id] != capture->stream));
}

void Interpreter::run(std::span<const Op> ops) {
  if (is_barred(ops.front())) return;
  ahead_ = ops.subspan(1);
  const auto dispatch = [this]<class Typed>(const Typed& op) {
    if constexpr (!requires { op.block; } || std::is_same_v<Typed, op::Alloc>) {
      this->perform(op);
    } else if (const auto found = blocks.find(op.block); found != blocks.end()) {
      this->perform(op, found->second);
    }
  };
  std::visit(dispatch, ops.front());
}

}  // namespace vmmref
