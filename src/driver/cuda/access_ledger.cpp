#include "driver/cuda/access_ledger.h"

#include <algorithm>

namespace vmmref::cuda {
namespace {

/// The end of the run that holds `at`, or else `at`.
Address end_of_run(const std::map<Address, Address>& runs, Address at) {
  const auto run = runs.upper_bound(at);
  return run != runs.end() && run->second <= at ? run->first : at;
}

void add_run(std::map<Address, Address>& runs, Address begin, Address end) {
  for (auto run = runs.lower_bound(begin); run != runs.end() && run->second <= end;) {
    begin = std::min(begin, run->second);
    end = std::max(end, run->first);
    run = runs.erase(run);
  }
  runs[end] = begin;
}

}  // namespace

Result AccessLedger::ask(Address address, Bytes bytes, Runs& runs) const {
  if (address + bytes < address) return Result::invalid_value;
  for (Address at = address; (at = end_of_run(runs, at)) < address + bytes;) {
    Address base = 0;
    Bytes mapped_bytes = 0;
    int access = 0;
    Result result = api_.address_range(&base, &mapped_bytes, at);
    if (!failed(result)) result = api_.pointer_attribute(&access, kPointerAccessFlags, at);
    if (is_sticky(result)) return result;
    if (failed(result) || access != kReadWrite || at - base >= mapped_bytes) {
      return Result::invalid_value;
    }
    add_run(runs, base, base + mapped_bytes);
  }
  return Result::success;
}

void AccessLedger::learn(Address address, Bytes bytes) {
  const std::lock_guard lock(mutex_);
  ignore(ask(address, bytes, known_));
}

void AccessLedger::forget(Address address, Bytes bytes) {
  const Address end = address + std::min(bytes, ~address);
  const std::lock_guard lock(mutex_);
  for (auto run = known_.upper_bound(address); run != known_.end() && run->second < end;) {
    try {
      if (run->second < address) known_[address] = run->second;
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
      // To forget more is harmless, and a request must not fail after it has taken its block.
    }
    run->second = end;
    run = run->first <= end ? known_.erase(run) : known_.end();
  }
}

Result AccessLedger::check(std::span<const Copy> batch) {
  const std::lock_guard lock(mutex_);
  // Not kept, since we may not hear of the end of memory whose beginning we did not see.
  Runs others;
  for (const Copy& copy : batch) {
    for (const Address address : {copy.to, copy.from}) {
      if (end_of_run(known_, address) - address >= copy.bytes) continue;
      if (const Result result = ask(address, copy.bytes, others); failed(result)) return result;
    }
  }
  return Result::success;
}

}  // namespace vmmref::cuda
