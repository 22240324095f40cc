// One process under `vmmref run --driver cuda`: it counts calls, fails some, and keeps the books.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "driver/mock/faults.h"
#include "shim/gpu/books.h"
#include "shim/recording.h"

namespace vmmref::shim {

/// A function of NVIDIA's driver, or null.
void* real_symbol(const char* name);

template <class... Arguments>
Result call_real(void* function, Arguments... arguments) {
  if (function == nullptr) return kNotFound;
  return reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...);
}

/// NVIDIA's function of this name, looked up once.
#define VMMREF_REAL(name)                             \
  [] {                                                \
    static void* const function = real_symbol(#name); \
    return function;                                  \
  }()

/// The current context, and its device or else the first.
Place current_place();

class Watch {
 public:
  /// What a call is about, as far as it matters before it is made.
  struct Subject {
    /// The address or handle that it gives back.
    std::uint64_t key = 0;
    Bytes bytes = 0;
    int device = 0;
  };

  /// Never destroyed, because a program's static destructors still call CUDA.
  static Watch& of_process();

  /// Runs `real` unless the call is to fail, and `enter` if that succeeds.
  Result counted(Call call, const Subject& subject, const std::function<Result()>& real,
                 const std::function<void(Books&)>& enter = {});
  void with_books(const std::function<void(Books&)>& action);
  /// Makes the figures those of a device of --capacity. Either may be null.
  void cap(int device, Bytes* free_bytes, Bytes* total_bytes);
  /// NVIDIA's runtime releases its contexts then, which excuses nothing.
  bool is_exiting() const { return is_exiting_; }

 private:
  Watch();
  Result admit(Call call, const Subject& subject);
  Bytes room_bytes(int device) const;

  std::mutex mutex_;
  Recording recording_{"cuda"};
  RunRecord& record_;
  Books books_{record_};
  mock::Faults faults_;
  Bytes capacity_bytes_;
  bool hears_of_exit_ = false;
  std::atomic<bool> is_exiting_ = false;
};

}  // namespace vmmref::shim
