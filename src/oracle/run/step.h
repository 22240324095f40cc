// What the interpreter tells the monitors.
#pragma once

#include <algorithm>
#include <set>

#include "vmmref/oracle_subject.h"

namespace vmmref {

/// A block as the application knows it.
struct Owned {
  std::string name;
  /// In the program's terms, and in the subject's.
  op::Probe asked;
  Request request;
  Grant grant{};
  Address address = 0;
  /// Set once its pattern has been queued.
  Tag tag{};
  /// The pattern ends here while a block that has grown is yet to be written again.
  Bytes most_tagged_bytes = ~Bytes{0};
  std::uint64_t pins = 0;
  std::set<Stream> other_streams{};
  /// Freed by the program, but beneath a newer block of a subject that frees last in, first out.
  bool is_due = false;
  /// The subject's numbers for its private pool, and for the graph in whose capture it was made.
  int pool = 0;
  int graph = 0;
  bool is_asleep = false;
  /// It may move and calls overlap, so the application neither knows where it is nor touches it.
  bool is_afloat = false;
  /// Where another process has it, or 0.
  Address imported = 0;

  Address end() const { return address + request.bytes; }
};

/// An operation that may overlap others.
struct Stint {
  std::size_t op_index = 0;
  int thread = 0;
  /// The scheduler's stamps; 0 while it is unfinished.
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
  /// Whether its thread stopped in the middle of it.
  bool was_split = false;

  // The rest is filled in by monitors/orders.cpp.
  /// By a fault or the OOM callback, which another order would meet elsewhere.
  bool is_disturbed = false;
  bool moved_memory = false;
  bool is_request = false;
  bool was_served = false;
  bool is_in_doubt = false;
  std::uint64_t overslept_at = 0;
  std::uint64_t step = 0;
};

inline constexpr const char* kReturnedNull = "it returned null";

inline bool is_oom(const Status& status) {
  return status.code() == Status::Code::out_of_memory ||
         status.code() == Status::Code::out_of_addresses;
}

/// For the end of a message about a refusal: what was thrown, if anything.
inline std::string reason_for(const Status& refusal) {
  const std::string& text = refusal.message();
  return text.empty() || text == kReturnedNull ? "" : ". It had failed with: " + text;
}

/// One call to the subject, or the part of it up to a free by another thread.
struct Step {
  enum class Kind {
    open,
    allocate,
    free,
    retire,
    compact,
    trim,
    dry_run,
    reset_peaks,
    other,
    resize,
    sleep,
    wake,
    import
  };
  /// They are part of the ids of crashes and hangs, so they never change.
  static constexpr std::array kKindNames{"set-up", "alloc",   "free",        "retire", "compact",
                                         "trim",   "dry-run", "reset-peaks", "call",   "resize",
                                         "sleep",  "wake",    "import"};

  Kind kind = Kind::other;
  Request request{};
  /// The block that is asked for, resized or freed.
  Owned* block = nullptr;
  /// For a dry run: how many requests it is about, and the answer.
  std::size_t batch = 0;
  std::optional<bool> fits{};
  Status status{};
  /// What the call threw, if it did.
  std::optional<std::string> thrown{};
  /// The request has failed so far, but the call has not returned; or this is the rest of that.
  bool interrupted = false;
  bool resumed = false;
  bool was_lost = false;
  std::vector<CallRecord> calls{};
  /// Whether one of them was made to fail.
  bool faulted = false;
  std::vector<Note> notes{};
  /// How often it waited on the clock.
  std::uint64_t waits = 0;
  /// As the subject reported them, and in how many reports.
  std::vector<Move> moves{};
  std::uint64_t move_reports = 0;
  /// The blocks that are new or at a new address, each with the old one or 0.
  std::vector<std::pair<const Owned*, Address>> arrived{};
  /// The blocks that it may have harmed.
  std::vector<const Owned*> suspects{};

  /// It calls nothing, and lets the monitors look at a device after calls have overlapped.
  bool is_review = false;
  /// As in threads::Thread.
  std::uint64_t overslept_at = 0;

  int device() const { return request.device; }
  std::uint64_t count(Call call) const {
    return std::ranges::count(calls, call, &CallRecord::call);
  }
  bool is_request() const { return kind == Kind::allocate && !interrupted && request.bytes != 0; }
  bool placed() const { return is_request() && status.ok(); }
  bool refused() const { return is_request() && !status.ok(); }
  bool resized() const { return kind == Kind::resize && status.ok(); }
  bool moved() const { return arrived.size() > (placed() || resized() ? 1 : 0); }
  bool eventful() const {
    return !status.ok() || is_review || interrupted || faulted || !moves.empty();
  }
};

}  // namespace vmmref
