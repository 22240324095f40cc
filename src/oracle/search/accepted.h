// The findings that a project has accepted, so that its CI fails only on new ones.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "oracle/search/finding.h"

namespace vmmref {

class Accepted {
 public:
  Accepted() = default;
  /// Reads the text form (docs/reports.md). Throws InputError, which names the line.
  explicit Accepted(std::string_view text);

  /// For an id or a cause.
  bool has(const std::string& id) const;
  /// Goes by its cause and its id, and by the ids that it had before crashes and hangs were told
  /// apart, and before a fault was found to be needless.
  bool has(const Finding& finding) const;
  void add(const Finding& finding);
  /// The bytes that were read, and a line in their style for each finding added.
  const std::string& text() const { return text_; }

 private:
  std::string text_ = "vmmref-accepted 1\n";
  std::vector<std::string> patterns_;
};

}  // namespace vmmref
