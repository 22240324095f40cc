// The interpreter's set-up, and how a call to the subject becomes a step.
#include "oracle/run/interpreter.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include <utility>

#include "driver/mirror/mirror_driver.h"
#include "program/operations.h"

namespace vmmref {
namespace {

MockConfig mock_config(const Program& program, Testbed* gpu) {
  MockConfig config = program.driver;
  config.devices = device_count(program);
  config.capacity_bytes = capacity_of(program);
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
  if (program.claims != Claims{})
    traits.claims = parse_claims(to_text(program.claims), traits.claims);
  if (!traits.config) {
    traits.alignment_bytes = traits.limits.alignment_bytes.value_or(traits.alignment_bytes);
  }
  if (has_threads(program) && !traits.claims.threads && !traits.config) {
    throw InputError(
        "the program has threads, and the subject does not claim them; add --claims threads");
  }
  if (traits.limits.one_device && device_count(program) > 1) {
    throw InputError("the program uses several devices, and the subject is limited to one");
  }
  return traits;
}

}  // namespace

bool host_is_short() {
  constexpr std::size_t kBytes = 64 * MiB;
  void* trial = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return trial == MAP_FAILED || munmap(trial, kBytes) != 0;
}

Interpreter::Interpreter(const Program& program, const SubjectFactory& factory, Testbed* gpu,
                         bool thorough, Listener& listener)
    : program_(program),
      listener_(listener),
      thorough_(thorough),
      mock(mock_config(program, gpu)),
      mirror_(gpu != nullptr ? std::make_unique<MirrorDriver>(*gpu, mock) : nullptr),
      driver(mirror_ ? *mirror_ : static_cast<Testbed&>(mock)),
      is_threaded(has_threads(program)),
      scheduler(make_scheduler()),
      subject(make_subject(factory)),
      traits(traits_under(program, *subject)),
      devices(static_cast<std::size_t>(mock.config().devices)) {
  if (is_threaded && !traits.is_hosted && !threads::Scheduler::reaches_own_code()) {
    throw InputError(
        "threads cannot be scheduled in a program that has a sanitizer's runtime linked in; use "
        "-shared-libsan");
  }
  mock.observe([this](const CallRecord& record) {
    const std::lock_guard lock(calls_mutex_);
    calls_.push_back(record);
    listener_.called(record);
  });
}

Interpreter::~Interpreter() {
  mock.observe({});
  mock.heal();
  mock.limit_calls(~std::uint64_t{0});
  end_subject();
}

Callbacks Interpreter::callbacks() {
  Callbacks callbacks;
  callbacks.on_moves = [this](std::span<const Move> moves) {
    current_->moves.insert(current_->moves.end(), moves.begin(), moves.end());
    ++current_->move_reports;
  };
  for (const Op& op : program_.ops) {
    const auto* free = std::get_if<op::Free>(&op);
    if (free == nullptr || free->when != op::Free::When::on_oom) continue;
    // One block a call, so that the callback is called again for as long as it helps.
    callbacks.on_oom = [this](const OomReport& report) {
      const auto id = on_oom_.empty() ? std::nullopt : std::optional(on_oom_.front());
      if (id) on_oom_.erase(on_oom_.begin());
      as_application([&] { interrupt(id, &report); });
    };
  }
  return callbacks;
}

Stream Interpreter::stream(int device, StreamId id) {
  if (traits.limits.one_stream) return Stream::legacy;
  std::vector<Stream>& streams = devices.at(device).streams;
  if (streams.size() <= id) streams.resize(id + 1, Stream::legacy);
  if (id != 0 && streams[id] == Stream::legacy) {
    // On a lost device there is no stream to be had, and nothing runs on the legacy one either.
    const OwnCalls own(mock);
    (void)driver.create_stream(device, StreamKind::non_blocking, streams[id]);
  }
  return streams[id];
}

std::vector<Op> Interpreter::waits_due() const {
  std::vector<Op> waits;
  for (int device = 0; device < std::ssize(devices); ++device) {
    const std::vector<Stream>& streams = devices[device].streams;
    for (StreamId id = 0; id < streams.size(); ++id) {
      if ((id == 0 || streams[id] != Stream::legacy) && !mock.is_finished(device, streams[id]))
        waits.emplace_back(op::OnStream{op::OnStream::Action::sync, device, id});
    }
  }
  return waits;
}

void Interpreter::begin(Step& step) {
  step.was_lost = mock.is_lost(step.device());
  step.waits = mock.clock().waits();
  listener_.begin(step);
}

void Interpreter::collect(Step& step) {
  const auto append = [](auto& list, auto& more) {
    list.empty() ? list.swap(more) : (void)list.insert(list.end(), more.begin(), more.end());
    more.clear();
  };
  std::vector<Note> notes = mock.take_notes();
  append(step.notes, notes);
  const std::lock_guard lock(calls_mutex_);
  append(step.calls, calls_);
}

void Interpreter::end(Step& step) {
  step.waits = mock.clock().waits() - step.waits;
  collect(step);
  for (const CallRecord& call : step.calls) step.faulted |= call.injected;
  if (step.thrown) return listener_.end(step);
  const std::vector<AddressRange> disturbed = mock.take_disturbed();
  const bool eventful = step.eventful();
  if (movable_ != 0 && (eventful || thorough_ || !disturbed.empty())) follow_moves(step);
  if (step.placed() || step.resized()) {
    Owned& block = *step.block;
    block.address = block.grant.address;
    block.is_afloat = is_overlapped && block.grant.handle != 0;
    if (!block.is_afloat)
      step.arrived.emplace_back(by_address.emplace(block.address, &block)->second, 0);
    movable_ += block.grant.handle != 0 ? 1 : 0;
    devices.at(step.device()).live_bytes += block.request.bytes;
  }
  const auto suspect = [&](const Owned& block) { step.suspects.push_back(&block); };
  for (const auto& [block, from] : step.arrived) suspect(*block);
  for (const AddressRange& range : disturbed) for_each_in(range, suspect);
  if ((eventful || step.kind == Step::Kind::wake) && step.status.ok())
    for_each_in({0, ~Address{0}}, suspect);
  listener_.end(step);
}

void Interpreter::follow_moves(Step& step) {
  std::vector<Owned*> moved;
  std::erase_if(by_address, [&](const auto& entry) {
    Owned& block = *entry.second;
    if (block.grant.handle != 0)
      block.address = subject->address_of(block.grant, block.request.device);
    if (block.address == entry.first) return false;
    step.arrived.emplace_back(moved.emplace_back(&block), entry.first);
    return true;
  });
  for (Owned* block : moved) by_address.emplace(block->address, block);
}

Status Interpreter::call_subject(Step& step, const std::function<Status()>& action) {
  const auto lend = [](Step& from, Step& to) {
    const auto pass = [&](auto list) { (to.*list = std::move(from.*list)).clear(); };
    pass(&Step::calls), pass(&Step::arrived), pass(&Step::suspects);
  };
  lend(spare_, step);
  Step* const outer = std::exchange(current_, &step);
  begin(step);
  try {
    step.status = scheduler ? call_scheduled(step, action) : action();
  } catch (const std::bad_alloc& error) {
    if (traits.config || host_is_short()) throw;
    step.thrown = error.what();
  } catch (const InputError&) {
    throw;
  } catch (const std::exception& error) {
    step.thrown = error.what();
  }
  current_ = outer;
  end(step);
  lend(step, spare_);
  return std::move(step.status);
}

Status Interpreter::ask(Step::Kind kind, std::string_view name, int device,
                        const std::function<bool(void*)>& action) {
  // Any of these may need memory, so it does not count as a request for none.
  return call({kind, {1, Stream::legacy, device}}, [&] {
    bool is_done = false;
    Status status =
        subject->call_function(name, device, [&](void* function) { is_done = action(function); });
    if (status.code() == Status::Code::invalid_argument)
      throw InputError("the subject is incomplete: " + status.message());
    if (status.ok() && !is_done)
      status = {Status::Code::driver_error, fmt::format("{} said that it failed", name)};
    const threads::Ours ours;
    const std::lock_guard lock(calls_mutex_);
    const bool ran_out = std::ranges::any_of(calls_, [](const CallRecord& each) {
      return each.result == Result::out_of_memory && !each.injected;
    });
    return !status.ok() && ran_out ? Status{Status::Code::out_of_memory, status.message()} : status;
  });
}

void Interpreter::require_no_gpu(const char* verb) const {
  if (mirror_) throw InputError(fmt::format("`{}` cannot be replayed with --driver cuda", verb));
}

void Interpreter::interrupt(std::optional<BlockId> id, const OomReport* report) {
  Step* const request = current_;
  if (request != nullptr) {
    request->interrupted = true;
    if (report != nullptr) {
      const bool addresses = report->cause == OomReport::Cause::address_space;
      request->status = {addresses ? Status::Code::out_of_addresses : Status::Code::out_of_memory,
                         "", *report};
    }
    end(*request);
  }
  if (id) free_by_id(*id);
  deferred_frees -= id ? 1 : 0;
  if (request == nullptr) return;
  *request = {.kind = request->kind, .request = request->request, .block = request->block};
  request->resumed = true;
  begin(*request);
}

void Interpreter::queue(Result launched) {
  Step step{.notes = mock.take_notes()};
  if (launched != Result::success && !is_sticky(launched))
    step.status = {Status::Code::driver_error, name_of(launched)};
  listener_.worked(step);
}

}  // namespace vmmref
