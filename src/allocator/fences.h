#pragma once

#include <map>
#include <vector>

#include "allocator/context.h"
#include "vmmref/snapshot.h"

namespace vmmref {

/// Knows which frees have finished. A free only draws a ticket. The event that proves it finished
/// is recorded later, when memory is wanted, and covers all of the stream's tickets so far.
///
/// Invariant: for each stream, all work queued before free number `finished` has completed.
class Fences {
 public:
  using Progress = Snapshot::Progress;

  /// Draws the ticket for the free of `block`, which concerns each of its streams.
  Ticket note_free(const Block& block);
  bool has_passed(Stream stream, Ticket ticket) const;

  /// Asks, without waiting, how far the streams have come, and says whether any has advanced. A
  /// call that fails only means that nothing is learned.
  bool poll(Context& context);
  /// The streams with unfinished frees, and how far each will have come once it has been waited
  /// for.
  std::vector<Progress> unfinished() const;
  void advance(Progress progress);
  /// Forgets the streams that have no unfinished frees, and destroys their events.
  Outcome forget_idle(Context& context);

  void describe(Snapshot& snapshot) const;

 private:
  struct Line {
    Ticket finished = 0;
    Ticket freed = 0;
    /// What `event` covers. It is not recorded anew until it has fired, or a busy stream would
    /// never be seen to advance.
    Ticket fenced = 0;
    Event event = Event::none;
  };

  static bool fence(Context& context, Stream stream, Line& line);

  std::map<Stream, Line> lines_;
  Ticket last_ticket_ = 0;
};

}  // namespace vmmref
