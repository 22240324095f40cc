#include "shim/gpu/watch.h"

#include <dlfcn.h>
#include <pthread.h>

#include <cstdlib>
#include <utility>

namespace vmmref::shim {
namespace {

constexpr Bytes kNoCapacity = ~Bytes{0};
std::atomic<Watch*> instance = nullptr;
std::mutex instance_mutex;

}  // namespace

void* real_symbol(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
  return driver != nullptr ? dlsym(driver, name) : nullptr;
}

Place current_place() {
  Place place;
  std::ignore = call_real(VMMREF_REAL(cuCtxGetCurrent), &place.context);
  if (place.context != Context::none)
    std::ignore = call_real(VMMREF_REAL(cuCtxGetDevice), &place.device);
  return place;
}

Watch::Watch()
    : record_(recording_.record() != nullptr ? *recording_.record() : *new RunRecord{}),
      capacity_bytes_(recording_.setting(kCapacityVariable, kNoCapacity, 0, kNoCapacity)) {
  for (const Fault& fault : recording_.faults()) faults_.inject(fault);
  // The record is the parent's.
  pthread_atfork(nullptr, nullptr, [] { instance = nullptr; });
}

Watch& Watch::of_process() {
  if (instance != nullptr) return *instance;
  const std::lock_guard lock(instance_mutex);
  if (instance == nullptr) instance = new Watch;
  return *instance;
}

Bytes Watch::room_bytes(int device) const {
  const bool is_known = device >= 0 && device < kMostDevices;
  return capacity_bytes_ -
         std::min(capacity_bytes_, is_known ? record_.ledgers.at(device).held_bytes : 0);
}

Result Watch::admit(Call call, const Subject& subject) {
  const std::lock_guard lock(mutex_);
  // By now the runtime has its own handler, and so this one will run before that.
  if (acquires(call) && !std::exchange(hears_of_exit_, true))
    std::atexit([] { of_process().is_exiting_ = true; });
  const Result injected = faults_.on_call(call);
  recording_.see(call, injected != Result::success);
  if (injected == Result::success) {
    const bool takes_memory = call == Call::create || call == Call::allocate;
    return takes_memory && subject.bytes > room_bytes(subject.device) ? Result::out_of_memory
                                                                      : Result::success;
  }
  record_.add_stuck(call,
                    call == Call::release ? books_.size_of(Call::create, subject.key)
                    : call == Call::free  ? books_.size_of(Call::allocate, subject.key)
                                          : subject.bytes,
                    books_.reservation_bytes(subject.key));
  return injected;
}

Result Watch::counted(Call call, const Subject& subject, const std::function<Result()>& real,
                      const std::function<void(Books&)>& enter) {
  if (const Result refusal = admit(call, subject); refusal != Result::success) return refusal;
  // Not under the lock: it may wait for work that waits for another thread.
  const Result result = real();
  const std::lock_guard lock(mutex_);
  if (result == Result::success && enter) enter(books_);
  record_.sort_held_bytes();
  if (result == Result::invalid_value || result == Result::invalid_handle)
    record_.misuse.add(std::string(name_of(call)) + ": the driver answers " + name_of(result));
  return result;
}

void Watch::with_books(const std::function<void(Books&)>& action) {
  const std::lock_guard lock(mutex_);
  action(books_);
  record_.sort_held_bytes();
}

void Watch::cap(int device, Bytes* free_bytes, Bytes* total_bytes) {
  const std::lock_guard lock(mutex_);
  if (free_bytes != nullptr) *free_bytes = std::min(*free_bytes, room_bytes(device));
  if (total_bytes != nullptr) *total_bytes = std::min(*total_bytes, capacity_bytes_);
}

}  // namespace vmmref::shim
