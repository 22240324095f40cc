#include "shim/cuda/standalone.h"

#include <cstdio>
#include <utility>

namespace vmmref::shim {
namespace {

MockConfig config_for(const Recording& recording) {
  MockConfig config;
  config.devices = static_cast<int>(recording.setting(kDevicesVariable, 1, 1, kMostDevices));
  config.capacity_bytes =
      recording.setting(kCapacityVariable, config.capacity_bytes, 0, 1024 * TiB);
  return config;
}

}  // namespace

Standalone::Standalone() : mock_(config_for(recording_)) {
  for (const Fault& fault : recording_.faults()) mock_.inject(fault);
  mock_.observe([this](const CallRecord& call) { calls_.push_back(call); });
}

void Standalone::update_record() {
  mock_.take_disturbed();
  for (const Note& note : mock_.take_notes()) {
    if (record_ == nullptr) {
      std::fprintf(stderr, "vmmref: %s\n", note.text.c_str());
    } else {
      (note.kind == Note::Kind::race ? record_->races : record_->misuse).add(note.text);
    }
  }
  for (const CallRecord& call : std::exchange(calls_, {})) {
    recording_.see(call.call, call.injected);
    if (record_ == nullptr || !call.injected) continue;
    const std::optional<Located> block = mock_.locate(call.address);
    record_->add_stuck(call.call,
                       call.call == Call::release         ? mock_.size_of(call.memory)
                       : call.call == Call::free && block ? block->mapping.bytes
                                                          : call.bytes,
                       block ? block->range.end - block->range.begin : 0);
  }
  for (int device = 0; record_ != nullptr && device < mock_.device_count(); ++device)
    record_->ledgers.at(device) = mock_.ledger(device);
  if (record_ != nullptr) record_->sort_held_bytes();
}

std::unique_ptr<World> Standalone::make_world() {
  auto world = std::make_unique<World>(Host{&mock_});
  world->on_unmodelled = [this](const std::string& what) {
    if (unmodelled_.insert(what).second)
      std::fprintf(stderr, "vmmref: a limit of the stand-ins, which do not model %s\n",
                   what.c_str());
    if (record_ != nullptr) record_->unmodelled.add(what);
  };
  world->on_excused = [this](const std::string& what) {
    if (record_ != nullptr) record_->excused.add(what);
  };
  // Outside `vmmref run` the caller may be a subject's static initialiser, whose host has called
  // cuInit.
  world->initialised = !is_under_run();
  for (ContextState& context : world->contexts) context = {.device = context.device};
  return world;
}

void Standalone::add_kernel() {
  if (record_ != nullptr) ++record_->kernels;
}

std::string Standalone::unfinished_business() const {
  if (!unmodelled_.empty()) return *unmodelled_.begin();
  bool holds = mock_.calls(Call::create_stream) > mock_.calls(Call::destroy_stream);
  for (int device = 0; device < mock_.config().devices; ++device) {
    const Ledger ledger = mock_.ledger(device);
    holds |= ledger.held_bytes != 0 || ledger.address_bytes != 0 || ledger.events != 0;
  }
  return holds ? "memory, streams or events that a library acquires while it is loaded" : "";
}

}  // namespace vmmref::shim
