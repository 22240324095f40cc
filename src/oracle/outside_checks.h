#pragma once

#include "oracle/shadow.h"
#include "vmmref/mock_driver.h"

namespace vmmref {

/// The invariants that hold for any allocator, judged from its answers and from the mock alone.
/// Each function costs in proportion to what the step touched, unless it says otherwise, and throws
/// Violation.
class OutsideChecks {
 public:
  OutsideChecks(MockDriver& mock, Subject& subject, const Subject::Traits& traits, Shadow& shadow);

  /// `legal-calls` and `ordered`.
  void check_notes();
  /// Learns where movable blocks are now: `handles`, and the checks of their new places. Visits
  /// all.
  void follow_moves(const Step& step);
  /// Enters a new block: `disjoint` and `accessible`.
  void admit(Owned& block);
  /// Strikes out a block that is about to be freed, after a last look at its `contents`.
  void dismiss(Owned& block);
  /// `accessible` and `contents` for the blocks in ranges that were unmapped or copied to.
  void check_ranges(const std::vector<AddressRange>& ranges);
  /// The same, and `disjoint`, for every block. After a failure, harm is charged to
  /// `failure-atomic`.
  void check_all_blocks(const Step& step);
  /// `stats`.
  void check_stats(const Step& step);
  /// `failure-atomic`: an error has a cause in this very call.
  void check_status(const Step& step);

 private:
  void enter(Owned& block);
  void check_intact(const Owned& block) const;
  void check_not_aliased(const Owned& block) const;
  const Owned* first_in(Address begin, Address end) const;

  MockDriver& mock_;
  Subject& subject_;
  const Subject::Traits& traits_;
  Shadow& shadow_;
};

}  // namespace vmmref
