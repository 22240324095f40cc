// What `vmmref compare` prints.
#pragma once

#include <string>
#include <vector>

#include "oracle/run/result.h"

namespace vmmref {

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

}  // namespace vmmref
