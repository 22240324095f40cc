#include "shim/cuda/standalone.h"

#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

namespace vmmref::shim {
namespace {

[[noreturn]] void reject_setting(const char* variable) {
  std::fprintf(stderr, "vmmref: the stand-ins for CUDA cannot use this %s\n", variable);
  std::_Exit(2);
}

std::uint64_t setting(const char* variable, std::uint64_t unset, std::uint64_t least,
                      std::uint64_t most) {
  const char* text = std::getenv(variable);
  const std::optional<std::uint64_t> value = text == nullptr ? unset : parse_count(text);
  if (!value || *value < least || *value > most) reject_setting(variable);
  return *value;
}

MockConfig config_from_environment() {
  MockConfig config;
  config.devices = static_cast<int>(setting(kDevicesVariable, 1, 1, kMostDevices));
  config.capacity_bytes = setting(kCapacityVariable, config.capacity_bytes, 0, 1024 * TiB);
  return config;
}

RunRecord* create_record() {
  const char* folder = std::getenv(kRecordsVariable);
  if (folder == nullptr) return nullptr;
  std::string path = std::string(folder) + "/XXXXXX";
  const int file = mkstemp(path.data());
  if (file < 0 || ftruncate(file, sizeof(RunRecord)) != 0) reject_setting(kRecordsVariable);
  // The mapping keeps the lock, which so tells `run` whether this process is still there.
  flock(file, LOCK_EX);
  void* memory = mmap(nullptr, sizeof(RunRecord), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  if (memory == MAP_FAILED) reject_setting(kRecordsVariable);
  madvise(memory, sizeof(RunRecord), MADV_DONTFORK);
  auto* record = static_cast<RunRecord*>(memory);
  record->process = getpid();
  return record;
}

}  // namespace

Standalone::Standalone() : mock_(config_from_environment()), record_(create_record()) {
  const char* faults = std::getenv(kFaultsVariable);
  for (std::string_view rest = faults == nullptr ? "" : faults; !rest.empty();) {
    const std::string_view item = rest.substr(0, rest.find(','));
    const std::optional<Fault> fault = parse_fault(item);
    if (!fault) reject_setting(kFaultsVariable);
    mock_.inject(*fault);
    rest.remove_prefix(std::min(rest.size(), item.size() + 1));
  }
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
  if (record_ == nullptr) return;
  record_->counts = mock_.call_counts();
  for (int device = 0; device < mock_.device_count(); ++device) {
    record_->ledgers.at(device) = mock_.ledger(device);
  }
}

void Standalone::add_unmodelled(const std::string& what) {
  if (unmodelled_.insert(what).second) {
    std::fprintf(stderr, "vmmref: a limit of the stand-ins, which do not model %s\n", what.c_str());
  }
  if (record_ != nullptr) record_->unmodelled.add(what);
}

void Standalone::add_kernel() {
  if (record_ != nullptr) ++record_->kernels;
}

void Standalone::add_excused(std::string_view what) {
  if (record_ != nullptr) record_->excused.add(what);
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
