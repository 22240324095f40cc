#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "vmmref/config.h"
#include "vmmref/driver.h"
#include "vmmref/fault.h"
#include "vmmref/stats.h"

namespace vmmref {

/// Whatever changes the books takes its host memory first, so that std::bad_alloc changes nothing.
template <class T>
void make_room(std::vector<T>& items, std::size_t more) {
  if (items.size() + more > items.capacity()) items.reserve(2 * items.size() + more);
}

/// How a step inside the allocator ended.
struct [[nodiscard]] Outcome {
  enum class Kind { done, device_full, over_limit, no_addresses, driver_error };
  Kind kind = Kind::done;
  /// The driver call that failed, if one did.
  Call call = Call::any;
  Result result = Result::success;

  explicit operator bool() const { return kind == Kind::done; }
  /// Whether making room might cure it.
  bool is_shortage() const { return kind != Kind::done && kind != Kind::driver_error; }
};

/// What the parts of one device's allocator share.
struct Context {
  Driver* driver = nullptr;
  int device = 0;
  Config config{};
  DeviceInfo info{};
  std::optional<Bytes> limit_bytes{};
  Stats stats{};
  /// The first call that gave a sticky code.
  std::optional<Outcome> loss{};
  /// Set in a dry run, which only pretends to call the driver. Only the driver knows what it has
  /// left, so this has the true heap acquire as much memory as the pretended one would.
  std::function<Outcome(Bytes)> obtain{};

  template <class Function, class... Arguments>
  Outcome call(Call name, Function function, Arguments&&... arguments) {
    return obtain ? Outcome{} : check(name, (driver->*function)(device, arguments...));
  }

  /// Every driver result passes through here, so that no sticky code goes unseen.
  Outcome check(Call call, Result result) {
    if (result == Result::success) return {};
    Outcome failure{Outcome::Kind::driver_error, call, result};
    if (is_sticky(result) && !loss) loss = failure;
    if (result != Result::out_of_memory) return failure;
    if (call == Call::reserve) failure.kind = Outcome::Kind::no_addresses;
    if (call == Call::create || call == Call::map || call == Call::set_access ||
        call == Call::allocate) {
      failure.kind = Outcome::Kind::device_full;
    }
    return failure;
  }

  /// Whether this many bytes could be reserved at once. Every attempt asks first, so none succeeds
  /// once the device is known to be lost: the driver's calls on virtual memory would not say so.
  Outcome allows(Bytes reserved_bytes) const {
    if (loss) return *loss;
    const bool limit_binds = limit_bytes && *limit_bytes < info.total_bytes;
    if (limit_binds && reserved_bytes > *limit_bytes) return {Outcome::Kind::over_limit};
    if (reserved_bytes > info.total_bytes) return {Outcome::Kind::device_full};
    return {};
  }
};

}  // namespace vmmref
