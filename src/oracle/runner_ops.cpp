// What each of a program's operations does.
#include <algorithm>

#include "oracle/runner.h"

namespace vmmref {
namespace {

using Kind = Step::Kind;

/// How long the work of a `use` keeps a real GPU busy.
constexpr std::chrono::microseconds kUseTime{200};

Request on_device(int device) { return {0, Stream::legacy, device}; }

}  // namespace

int Runner::pool(int device, PoolId id) {
  if (id == 0 || !traits_.abilities.pools) return 0;
  int& number = devices_.at(device).pools[id];
  if (number == 0) number = ++last_pool_;
  return number;
}

void Runner::run(const op::Alloc& op) {
  const Request request{op.bytes, stream(op.device, op.stream), op.device};
  const Before before = before_request();
  const int in_pool = pool(op.device, op.pool);
  Owned& block = blocks_[op.block] = {block_name(program_, op.block), request, {}};
  block.pool = in_pool;
  const Status status = allocate(block, op.movable);
  if (status.ok()) {
    requested_.add(op.bytes);
    last_.address = block.address;
    if (traits_.limits.lifo) stack_.push_back(op.block);
  } else {
    blocks_.erase(op.block);
  }
  check_prediction(status);
  note_request({op.bytes, op.device, op.stream}, in_pool, status, before);
}

void Runner::run(const op::Probe& op) {
  const Request request{op.bytes, stream(op.device, op.stream), op.device};
  const Before before = before_request();
  note_request(op, 0, probe(request), before);
}

void Runner::run(const op::ReleasePool& op) {
  const auto entry = devices_.at(op.device).pools.extract(op.pool);
  if (entry.empty()) return;
  last_ = {call({Kind::other, on_device(op.device)},
                [&] { return subject_->release_pool(entry.mapped(), op.device); }),
           op.device, 0, last_.address};
}

void Runner::run(const op::Free& op) {
  const Owned* owned = block(op.block);
  if (owned == nullptr) return;
  last_ = {{}, owned->request.device, 0, last_.address};
  if (op.when == op::Free::When::now) return free_by_id(op.block);
  ++deferred_frees_;
  if (op.when == op::Free::When::on_oom) return on_oom_.push_back(op.block);
  mock_.clock().after(std::chrono::milliseconds(op.delay_ms),
                      [this, id = op.block] { interrupt({id}, nullptr); });
}

void Runner::run(const op::Use& op) {
  const auto found = blocks_.find(op.block);
  if (found == blocks_.end() || found->second.request.bytes == 0) return;
  Owned& block = found->second;
  const int device = block.request.device;
  const Stream on = op.stream ? stream(device, *op.stream) : block.request.stream;
  if (op.stream && traits_.abilities.record_stream) {
    if (on != block.request.stream) block.other_streams.insert(on);
    const Address inside = block.address + op.offset;
    const Status status = call({Kind::other, on_device(device)},
                               [&] { return subject_->record_stream(inside, on, device); });
    if (!status.ok()) return;
  } else if (on != block.request.stream) {
    return;
  }
  queue(driver_.use(device, block.address, block.request.bytes, kUseTime, on));
}

void Runner::run(const op::Pin& op) {
  const auto found = blocks_.find(op.block);
  if (found == blocks_.end() || !traits_.config || found->second.grant.handle == 0) return;
  Owned& block = found->second;
  if (!op.pin && block.pins == 0) return;
  block.pins = op.pin ? block.pins + 1 : block.pins - 1;
  const int device = block.request.device;
  (void)call({Kind::other, on_device(device)},
             [&] { return subject_->pin(block.grant, device, op.pin); });
}

void Runner::run(const op::OnStream& op) {
  if (op.action == op::OnStream::Action::retire) return retire(op);
  const Stream on = stream(op.device, op.stream);
  if (op.action == op::OnStream::Action::finish) return mock_.finish_work(op.device, on);
  const OwnCalls own(mock_);
  queue(driver_.synchronize_stream(op.device, on));
}

void Runner::retire(const op::OnStream& op) {
  const Stream old = stream(op.device, op.stream);
  bool retired = false;
  last_.device = op.device;
  last_.status = call({Kind::retire, on_device(op.device)}, [&] {
    const std::optional<Status> status = subject_->retire_stream(old, op.device);
    retired = status && status->ok();
    for (auto& [id, block] : blocks_) {
      if (!retired || block.request.device != op.device) continue;
      if (block.request.stream == old) block.request.stream = Stream::legacy;
      block.other_streams.erase(old);
      block.other_streams.erase(block.request.stream);
    }
    return status.value_or(Status{});
  });
  if (!retired || old == Stream::legacy) return;
  const OwnCalls own(mock_);
  devices_.at(op.device).streams.at(op.stream) = Stream::legacy;
  queue(driver_.destroy_stream(op.device, old));
}

void Runner::maintain(op::Maintain::Action action, int device, std::optional<int> current) {
  using Action = op::Maintain::Action;
  Status status;
  if (action == Action::trim) {
    status = call({Kind::trim, on_device(device)},
                  [&] { return subject_->trim_from(device, current.value_or(device)); });
  } else if (action == Action::reset_peaks) {
    status = call({Kind::reset_peaks, on_device(device)}, [&] {
      subject_->reset_peaks(device);
      return Status{};
    });
  } else if (status = open(device); status.ok()) {
    status = call({Kind::compact, on_device(device)}, [&] { return subject_->compact(device); });
  }
  if (!status.ok()) last_ = {status, device, 0, last_.address};
}

void Runner::run(const op::Maintain& op) {
  last_ = {{}, op.device.value_or(last_.device), 0, last_.address};
  if (op.action == op::Maintain::Action::reset_peaks && !op.device)
    requested_.peak = requested_.current;
  for (int device = 0; device < config_.devices; ++device) {
    if (op.device.value_or(device) == device) maintain(op.action, device, op.current);
  }
}

void Runner::run(const op::DryRun& /*op*/) {
  std::vector<PlannedRequest> batch;
  for (const Op& next : ahead_) {
    const auto* alloc = std::get_if<op::Alloc>(&next);
    if (alloc == nullptr || (!batch.empty() && alloc->device != batch[0].request.device)) break;
    batch.push_back(
        {{alloc->bytes, stream(alloc->device, alloc->stream), alloc->device}, alloc->movable});
  }
  if (batch.empty()) return;
  const int device = batch[0].request.device;
  if (!open(device).ok()) return;

  // Another process that wants more than is left takes whatever the batch gives back on its way.
  const bool contested =
      devices_.at(device).occupied_bytes != 0 && mock_.creatable_bytes(device) == 0;
  prediction_ = {batch.size(), false, true, mock_.faults_fired()};
  std::optional<Expected<bool>> answer;
  (void)call({Kind::dry_run, on_device(device)}, [&] {
    answer = subject_->fits(batch);
    return answer ? answer->status() : Status{};
  });
  if (!answer || !answer->ok() || contested || deferred_frees_ != 0) return prediction_.reset();
  prediction_->fits = answer->value();
}

void Runner::check_prediction(const Status& status) {
  if (!prediction_) return;
  prediction_->all_fitted &= status.ok();
  if (--prediction_->remaining != 0) return;
  const Prediction done = *std::exchange(prediction_, std::nullopt);
  require(done.fits == done.all_fitted || mock_.faults_fired() != done.faults_before,
          Invariant::dry_run, "the dry run said that the batch would {}, and it {}",
          done.fits ? "fit" : "not fit", done.all_fitted ? "did" : "did not");
}

void Runner::run(const op::Fail& op) { mock_.inject(op); }

void Runner::run(const op::Heal& /*op*/) { mock_.heal(); }

void Runner::run(const op::Occupy& op) {
  devices_.at(op.device).occupied_bytes = op.bytes;
  mock_.occupy(op.device, op.bytes);
}

}  // namespace vmmref
