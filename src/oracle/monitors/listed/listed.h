// The monitors of somebody else's allocator that lists its blocks. The checks themselves are in
// vmmref/block_checks.h.
#pragma once

#include "oracle/monitors/monitor.h"

namespace vmmref {

/// One device's blocks, which tile.
struct Listing {
  block_list::Layout now;
  /// As they were after the step before this one; unset if they were not listed then.
  std::optional<block_list::Layout> before;
};

/// Tells from the driver's ledger where the segments are, for a subject that does not say.
///
/// A segment is a run of blocks within one reservation or one block of cuMemAlloc. It ends where
/// nothing is mapped. Mapped memory between two blocks is part of it, and so is a gap.
class SegmentFinder {
 public:
  explicit SegmentFinder(const MockDriver& mock) : mock_(mock) {}

  std::vector<block_list::Range> find(const std::vector<block_list::Block>& blocks, int device);

 private:
  bool continues(Address end, Address next, int device) const;
  Bytes lost_beside(const block_list::Block& block, bool above);

  const MockDriver& mock_;
  /// Whether a free block has been seen to reach the start of its mapping, and the end.
  std::array<bool, 2> lists_edge_{};
};

/// Judges the steps whose blocks were listed, until it finds its invariant broken.
class ListMonitor : public Monitor {
 public:
  using Monitor::Monitor;
  static bool is_for(const Watched& on) { return !on.app.traits.config; }

  void after(const Step& step) override {
    if (run.listing != nullptr && !run.result.violates(invariant())) judge(step, *run.listing);
  }

 protected:
  virtual void judge(const Step& step, const Listing& listing) = 0;
  void hold_to(const block_list::Verdict& verdict) {
    count_judgement();
    require_no(verdict, {invariant(), verdict ? verdict->cause : ""});
  }
};

}  // namespace vmmref
