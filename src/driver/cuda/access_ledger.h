#pragma once

#include <map>
#include <mutex>
#include <span>

#include "driver/cuda/api.h"

namespace vmmref::cuda {

/// The addresses that one device is known to reach. Asking the driver about each page of a batch
/// takes longer than moving it, so a page is asked about when it gets access, which is dear anyway.
/// Thread-safe. The device's context must be current, except in forget().
class AccessLedger {
 public:
  explicit AccessLedger(const Api& api) : api_(api) {}

  /// After access was set.
  void learn(Address address, Bytes bytes);
  /// Before an unmap.
  void forget(Address address, Bytes bytes);
  /// Whether all sources and targets are accessible. The driver is asked about what is not known.
  Result check(std::span<const Copy> batch);

 private:
  /// From a run's end to its beginning. No two overlap.
  using Runs = std::map<Address, Address>;

  /// Adds the range's mappings to `runs`, up to the first that is missing or not accessible.
  Result ask(Address address, Bytes bytes, Runs& runs) const;

  const Api& api_;
  std::mutex mutex_;
  Runs known_;
};

}  // namespace vmmref::cuda
