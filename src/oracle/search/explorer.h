// Makes and runs the programs of a search, in rounds. A round follows from the seed, its number and
// the lessons alone, so any process can run it.
#pragma once

#include "oracle/search/sweep.h"

namespace vmmref {

/// What a search has learned about its subject.
struct Lessons {
  /// These hold until the subject has shown that it sleeps, fills a pool, or cannot be reset.
  std::chrono::milliseconds patience = std::chrono::seconds(2);
  bool hasty = true;
  bool reuse_process = true;
  /// Set once a plain free has raced, which would end every program before it could show more.
  bool frees_race = false;
  /// The inquiries that monitors have asked for, which take turns with none.
  std::vector<std::optional<Invariant>> inquiries{std::nullopt};

  bool operator==(const Lessons&) const = default;
};

struct Explorer {
  /// Rounds count from 1. Each of these returns whether it came to its end.
  bool run_round(std::uint64_t round, const SweepVisitor& visit) const;
  /// Sweeps this program in pairs, once for each inquiry, also those that `visit` adds.
  bool sweep_whole(const Program& program, const SweepVisitor& visit) const;

  Executor execute;
  std::uint64_t seed;
  const Profile& profile;
  const Lessons& lessons;
};

}  // namespace vmmref
