// Matchers for GoogleTest's EXPECT_THAT, which is in <gmock/gmock.h>. Their failure messages name
// the invariant. The matchers of an Outcome need vmmref::oracle; that of a mock only vmmref::mock.
#pragma once

#include <algorithm>
#include <ostream>

#include "vmmref/mock_driver.h"
#include "vmmref/oracle.h"

namespace vmmref {

struct InvariantsMatcher {
  using is_gtest_matcher = void;

  /// GoogleTest prints the outcome, which is all the explanation there is.
  bool MatchAndExplain(const oracle::Outcome& outcome, std::ostream* /*why*/) const {
    return outcome.violations.empty() && outcome.unmet.empty();
  }
  void DescribeTo(std::ostream* out) const { *out << "all invariants hold"; }
  void DescribeNegationTo(std::ostream* out) const { *out << "some invariant is broken"; }
};

struct LeakMatcher {
  using is_gtest_matcher = void;

  bool MatchAndExplain(const oracle::Outcome& outcome, std::ostream* why) const {
    const auto is_leak = [](const oracle::Problem& found) { return found.invariant == "no-leak"; };
    if (std::any_of(outcome.violations.begin(), outcome.violations.end(), is_leak)) return false;
    if (!outcome.leaks_checked && why != nullptr) {
      *why << "but no-leak was not checked: that takes a whole run, of a subject that can trim, "
              "after which no memory has an excuse to stay held";
    }
    return outcome.leaks_checked;
  }

  bool MatchAndExplain(const MockDriver& mock, std::ostream* why) const {
    bool clean = true;
    for (int device = 0; device < mock.config().devices; ++device) {
      const Ledger held = mock.ledger(device);
      if (held.held_bytes == 0 && held.address_bytes == 0 && held.events == 0) continue;
      clean = false;
      if (why == nullptr) continue;
      *why << "\n  no-leak: device " << device << " still holds " << held.held_bytes
           << " bytes of memory, " << held.address_bytes << " of addresses and " << held.events
           << " events";
    }
    return clean;
  }

  void DescribeTo(std::ostream* out) const { *out << "nothing leaked"; }
  void DescribeNegationTo(std::ostream* out) const { *out << "something leaked"; }
};

/// For the result of oracle::run or oracle::inspect: no violation, and every `expect` line met.
[[nodiscard]] inline InvariantsMatcher AllInvariantsHold() { return {}; }

/// For the result of oracle::run: `no-leak` was checked, and holds.
/// For a MockDriver: no device holds memory, addresses or events. Destroy the allocator first.
[[nodiscard]] inline LeakMatcher NothingLeaked() { return {}; }

/// Or else GoogleTest would print the object's bytes.
inline void PrintTo(const MockDriver& /*mock*/, std::ostream* out) { *out << "a mock driver"; }

}  // namespace vmmref
