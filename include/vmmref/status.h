// How a call to the allocator ended.
#pragma once

#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "vmmref/oom_report.h"

namespace vmmref {

class [[nodiscard]] Status {
 public:
  enum class Code {
    ok,
    out_of_memory,
    out_of_addresses,
    /// The caller's mistake. Nothing has changed.
    invalid_argument,
    /// A driver call failed. Live blocks are unharmed, and the call may be made again.
    driver_error,
    /// The device's contents are gone. Freeing still works; nothing else on that device does.
    device_lost,
    /// Only from Allocator::validate: the allocator's books contradict each other.
    corrupt,
  };

  Status() = default;
  // NOLINTNEXTLINE(performance-unnecessary-value-param): `message` is moved.
  Status(Code code, std::string message, std::optional<OomReport> report = {})
      : failure_(std::make_shared<const Failure>(Failure{code, std::move(message), report})) {}

  bool ok() const { return failure_ == nullptr; }
  Code code() const { return ok() ? Code::ok : failure_->code; }
  std::string message() const { return ok() ? "ok" : failure_->message; }
  /// Not null exactly when the code is out_of_memory or out_of_addresses.
  const OomReport* report() const {
    return !ok() && failure_->report ? &*failure_->report : nullptr;
  }

 private:
  struct Failure {
    Code code;
    std::string message;
    std::optional<OomReport> report;
  };
  std::shared_ptr<const Failure> failure_;
};

/// A value, or the reason that there is none.
template <class T>
class [[nodiscard]] Expected {
 public:
  Expected(T value) : value_(std::move(value)) {}
  Expected(Status failure) : status_(std::move(failure)) {}

  bool ok() const { return status_.ok(); }
  const Status& status() const { return status_; }
  /// Throws std::runtime_error with the status's message if there is no value.
  T value() const { return Expected(*this).take(); }
  /// The same, without a copy.
  T take() && {
    if (!ok()) throw std::runtime_error(status_.message());
    return std::move(value_);
  }

 private:
  T value_{};
  Status status_;
};

}  // namespace vmmref
