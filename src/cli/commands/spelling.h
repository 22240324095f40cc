#pragma once

#include <optional>
#include <string>
#include <vector>

namespace vmmref::cli {

/// The known word that this one is most likely a slip for, if any is near.
std::optional<std::string> nearest_word(const std::string& word,
                                        const std::vector<std::string>& known);

}  // namespace vmmref::cli
