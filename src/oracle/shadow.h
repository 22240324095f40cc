#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "vmmref/oracle_subject.h"
#include "vmmref/testbed.h"

namespace vmmref {

/// A block as the application knows it.
struct Owned {
  std::string name;
  Request request;
  Grant grant;
  Address address = 0;
  Tag tag{};
  std::uint64_t pins = 0;
  std::set<Stream> other_streams{};
  /// Whether its pattern has been queued.
  bool filled = false;
  /// The subject's number for its private pool, or 0.
  int pool = 0;
  /// Freed by the program, but beneath a newer block of a subject that frees last in, first out.
  bool is_due = false;

  Address end() const { return address + request.bytes; }
};

/// The checkers' own record of what is live. It learns only from the calls and their answers.
struct Shadow {
  /// The blocks of at least one byte. The runner owns them.
  std::map<Address, Owned*> by_address;
  /// How many of them may move.
  std::size_t movable = 0;
  /// By device: requested bytes as the shadow counts them; allocated and reserved as last seen,
  /// with the highest values seen between calls.
  std::vector<Stats> stats;
  /// How many moves have been seen.
  std::uint64_t moves = 0;
  /// A call that gives memory back, or waits, has failed, and the subject has not promised to keep
  /// its books right after that.
  bool books_excused = false;
};

/// One call to the subject, or the part of it up to a free by another thread, as the checkers see
/// it.
struct Step {
  enum class Kind { open, allocate, free, retire, compact, trim, dry_run, reset_peaks, other };
  /// How many driver calls of some kinds it made, and how many met a fault.
  struct Calls {
    std::uint64_t all = 0;
    std::uint64_t creates = 0;
    std::uint64_t waits = 0;
    std::uint64_t faults = 0;
  };

  Kind kind = Kind::other;
  Request request{};
  /// The block that is asked for or freed.
  Owned* block = nullptr;
  Status status{};
  /// The request has failed so far, but the call has not returned.
  bool interrupted = false;
  /// It is the rest of an interrupted call.
  bool resumed = false;
  bool was_lost = false;
  Calls calls{};
  /// As the subject reported them.
  std::vector<Move> moves{};

  int device() const { return request.device; }
  bool faulted() const { return calls.faults != 0; }
  bool placed() const {
    return kind == Kind::allocate && status.ok() && !interrupted && request.bytes != 0;
  }
};

inline bool is_oom(const Status& status) {
  return status.code() == Status::Code::out_of_memory ||
         status.code() == Status::Code::out_of_addresses;
}

}  // namespace vmmref
