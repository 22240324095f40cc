// What `vmmref replay` prints; and `vmmref compare`, of several replays.
#pragma once

#include <string>

#include "oracle/run/result.h"
#include "trace/load.h"

namespace vmmref {

struct Replay {
  std::string path;
  const Loaded& input;
  std::string subject;
  std::string driver;
  RunResult result;
};

std::string replay_text(const Replay& replay);
std::string replay_json(const Replay& replay);

struct Comparison {
  struct Row {
    std::string subject;
    std::string config;
    RunResult result;
  };

  std::string path;
  /// The reference comes first.
  std::vector<Row> rows;

  const RunResult& reference() const { return rows.at(0).result; }
};

std::string comparison_text(const Comparison& comparison);
std::string comparison_json(const Comparison& comparison);

/// "line 7 (alloc c 5MiB)", or what else tells the user where an operation is.
std::string where(const Program& program, std::size_t op_index);
/// The same, and names the operation if it is one that a check added.
std::string where(const Program& program, const Violation& violation);

/// Each figure summed over the devices.
Stats total(const std::vector<Stats>& devices);

}  // namespace vmmref
