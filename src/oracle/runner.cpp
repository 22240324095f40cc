// The runner's frame, and its calls to the subject.
#include "oracle/runner.h"

#include <algorithm>
#include <utility>

#include "driver/mirror/mirror_driver.h"

namespace vmmref {
namespace {

constexpr std::uint64_t kNoLimit = ~std::uint64_t{0};

MockConfig mock_config(const Program& program, Testbed* gpu) {
  MockConfig config = program.driver;
  config.devices = device_count(program);
  config.capacity_bytes = program.capacity_bytes.value_or(MockConfig{}.capacity_bytes);
  if (gpu == nullptr) return config;
  if (config.devices > gpu->device_count()) {
    throw InputError(fmt::format("the program uses {} devices, and this machine has {}",
                                 config.devices, gpu->device_count()));
  }
  // The mock keeps the books of the run, so it must not have more to give than the GPU has.
  constexpr Bytes kHeadroom = 512 * MiB;
  if (!program.capacity_bytes) config.capacity_bytes = kMaxCapacityBytes;
  for (int device = 0; device < config.devices; ++device) {
    DeviceInfo info;
    Bytes free = 0;
    Result result = gpu->open(device, info);
    if (result == Result::success) result = gpu->free_bytes(device, free);
    if (result != Result::success) {
      throw InputError(fmt::format("GPU {} cannot be opened: {}", device, name_of(result)));
    }
    config.capacity_bytes = std::min(config.capacity_bytes, free - std::min(free, kHeadroom));
  }
  return config;
}

Subject::Traits traits_under(const Program& program, const Subject& subject) {
  Subject::Traits traits = subject.traits();
  if (program.limits != Limits{})
    traits.limits = parse_limits(to_text(program.limits), traits.limits);
  if (!traits.config) {
    traits.alignment_bytes = traits.limits.alignment_bytes.value_or(traits.alignment_bytes);
  }
  if (traits.limits.one_device && device_count(program) > 1) {
    throw InputError("the program uses several devices, and the subject is limited to one");
  }
  return traits;
}

}  // namespace

Runner::Runner(const Program& program, const SubjectFactory& factory, const RunOptions& options)
    : program_(program),
      options_(options),
      config_(mock_config(program, options.gpu)),
      mock_(config_),
      mirror_(options.gpu != nullptr ? std::make_unique<MirrorDriver>(*options.gpu, mock_)
                                     : nullptr),
      driver_(mirror_ ? *mirror_ : static_cast<Testbed&>(mock_)),
      subject_(factory(driver_, program.config, callbacks())),
      traits_(traits_under(program, *subject_)),
      checker_(mock_, driver_, *subject_, traits_, config_, options.thorough),
      devices_(static_cast<std::size_t>(config_.devices)) {
  result_.capacity_bytes = config_.capacity_bytes;
  result_.abilities = traits_.abilities;
  result_.limits = traits_.limits;
  if (options_.last_request) faulted_requests_.push_back(*options_.last_request);
  if (options_.log_calls)
    options_.on_call = [this](const LoggedCall& call) { calls_.push_back(call); };
  if (options_.on_call || !traits_.config) {
    mock_.observe([this](const CallRecord& record) { observe(record); });
  }
}

void Runner::observe(const CallRecord& record) {
  if (options_.on_call) options_.on_call({op_index_, record, result_.operations});
  // Few allocators claim to cope with a cuMemFree that fails, and hardly any driver does that.
  const bool is_held_to_it = traits_.config || traits_.limits.strict;
  if (record.injected && !is_held_to_it && !acquires(record.call) && record.call != Call::copy) {
    checker_.excuse_books();
  }
}

Runner::~Runner() {
  mock_.observe({});
  mock_.heal();
  mock_.limit_calls(kNoLimit);
}

Callbacks Runner::callbacks() {
  Callbacks callbacks;
  callbacks.on_moves = [this](std::span<const Move> moves) {
    current_->moves.insert(current_->moves.end(), moves.begin(), moves.end());
  };
  const auto frees_on_oom = [](const Op& op) {
    return std::holds_alternative<op::Free>(op) &&
           std::get<op::Free>(op).when == op::Free::When::on_oom;
  };
  if (std::any_of(program_.ops.begin(), program_.ops.end(), frees_on_oom)) {
    // One block a call, so that the callback is called again for as long as it helps.
    callbacks.on_oom = [this](const OomReport& report) {
      std::vector<BlockId> ids;
      if (!on_oom_.empty()) ids.push_back(on_oom_.front());
      on_oom_.erase(on_oom_.begin(), on_oom_.begin() + static_cast<std::ptrdiff_t>(ids.size()));
      interrupt(ids, &report);
    };
  }
  return callbacks;
}

bool Runner::step(std::span<const Op> ops) {
  if (checker_.must_stop()) return false;
  ahead_ = ops.subspan(1);
  guarded([&] { std::visit([this](const auto& op) { run(op); }, ops.front()); });
  if (checker_.must_stop()) return false;
  ++op_index_;
  return options_.on_oom != OnOom::stop || result_.ooms == 0;
}

const Owned* Runner::block(BlockId id) const {
  const auto found = blocks_.find(id);
  return found == blocks_.end() ? nullptr : &found->second;
}

Stream Runner::stream(int device, StreamId id) {
  if (traits_.limits.one_stream) return Stream::legacy;
  std::vector<Stream>& streams = devices_.at(device).streams;
  if (streams.size() <= id) streams.resize(id + 1, Stream::legacy);
  if (id != 0 && streams[id] == Stream::legacy) {
    // On a lost device there is no stream to be had, and nothing runs on the legacy one either.
    const OwnCalls own(mock_);
    (void)driver_.create_stream(device, StreamKind::non_blocking, streams[id]);
  }
  return streams[id];
}

Status Runner::call(Step step, const std::function<Status()>& action) {
  // Each climb may map and unmap the whole device a few times, and there is one climb for each
  // request in a dry run and for each free that can interrupt.
  const std::uint64_t pages = config_.capacity_bytes / MockDriver::kGranularityBytes;
  const std::uint64_t climbs = 2 + deferred_frees_ + (prediction_ ? prediction_->remaining : 0);
  mock_.limit_calls((256 + 16 * pages + 8 * blocks_.size() + std::uint64_t{4} * kMaxStreams) *
                    climbs);

  if (options_.on_op) options_.on_op(op_index_);
  Step* const outer = std::exchange(current_, &step);
  checker_.begin(step);
  try {
    step.status = action();
  } catch (const std::exception& error) {
    checker_.add({Invariant::terminates, error.what(), 0, "calls"});
    throw Stopped{};
  }
  current_ = outer;
  ++result_.operations;
  checker_.end(step);
  if (checker_.must_stop()) throw Stopped{};
  if (!step.status.ok() && !is_oom(step.status) && ++result_.errors == 1) {
    result_.first_error = Remark{op_index_, step.status.message()};
  }
  return step.status;
}

Status Runner::open(int device) {
  if (devices_.at(device).opened) return {};
  Status status =
      call({Step::Kind::open, {0, Stream::legacy, device}}, [&] { return subject_->open(device); });
  devices_.at(device).opened = status.ok();
  return status;
}

void Runner::queue(Result launched) {
  checker_.outside().check_notes();
  require(launched == Result::success || is_sticky(launched), Invariant::accessible,
          "work on a live block could not be queued: {}", name_of(launched));
}

Status Runner::allocate(Owned& block, bool movable) {
  const Request& request = block.request;
  if (Status status = open(request.device); !status.ok()) return status;
  Status status = call({Step::Kind::allocate, request, &block}, [&] {
    return block.pool != 0 ? subject_->allocate_in(block.pool, request, block.grant)
                           : subject_->allocate(request, movable, block.grant);
  });
  if (status.ok() && request.bytes != 0) {
    block.tag = Tag{++last_tag_};
    block.filled = true;
    queue(driver_.fill(request.device, block.address, request.bytes, block.tag, request.stream));
  }
  return status;
}

void Runner::free(Owned& block) {
  const Request& request = block.request;
  if (mirror_ && block.filled) {
    queue(driver_.compare(request.device, block.address, request.bytes, block.tag, request.stream));
  }
  if (traits_.limits.sync_before_free) {
    const OwnCalls own(mock_);
    queue(driver_.synchronize_device(request.device));
  }
  checker_.outside().dismiss(block);
  (void)call({Step::Kind::free, request, &block},
             [&] { return subject_->free(block.grant, request); });
}

void Runner::free_by_id(BlockId id) {
  const auto found = blocks_.find(id);
  if (found == blocks_.end() || found->second.is_due) return;
  requested_.current -= found->second.request.bytes;
  if (!traits_.limits.lifo) {
    free(found->second);
    blocks_.erase(found);
    return;
  }
  found->second.is_due = true;
  for (; !stack_.empty() && blocks_.at(stack_.back()).is_due; stack_.pop_back()) {
    free(blocks_.at(stack_.back()));
    blocks_.erase(stack_.back());
  }
}

void Runner::interrupt(const std::vector<BlockId>& ids, const OomReport* report) {
  Step* const request = current_;
  if (request != nullptr) {
    request->interrupted = true;
    if (report != nullptr) {
      const bool addresses = report->cause == OomReport::Cause::address_space;
      request->status = {addresses ? Status::Code::out_of_addresses : Status::Code::out_of_memory,
                         "", *report};
    }
    checker_.end(*request);
    if (checker_.must_stop()) throw Stopped{};
  }
  for (const BlockId id : ids) {
    free_by_id(id);
    --deferred_frees_;
  }
  if (request != nullptr) {
    *request = {request->kind, request->request, request->block};
    request->resumed = true;
    checker_.begin(*request);
  }
}

Status Runner::probe(const Request& request, int pool) {
  Owned block{.name = "probe", .request = request, .grant = {}, .pool = pool};
  Status status = allocate(block, false);
  if (status.ok()) free(block);
  return status;
}

}  // namespace vmmref
