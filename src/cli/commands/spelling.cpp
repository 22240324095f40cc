#include "cli/commands/spelling.h"

#include <algorithm>
#include <numeric>

#include "vmmref/text.h"

namespace vmmref::cli {
namespace {

/// Levenshtein's.
std::size_t edit_distance(const std::string& from, const std::string& to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = row[i];
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::optional<std::string> nearest_word(const std::string& word,
                                        const std::vector<std::string>& known) {
  const std::string typed = lower_case(word.substr(0, word.find('=')));
  std::optional<std::string> nearest;
  std::size_t least = typed.size() > 4 ? 3 : 2;
  for (const std::string& each : known) {
    const std::size_t distance = typed.size() > 4 && each.starts_with(typed) && each != typed
                                     ? 1
                                     : edit_distance(typed, each);
    if (distance >= least) continue;
    least = distance;
    nearest = each;
  }
  return nearest == word.substr(0, word.find('=')) ? std::nullopt : nearest;
}

}  // namespace vmmref::cli
