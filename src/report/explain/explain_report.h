// What `vmmref explain` prints and saves.
#pragma once

#include <string>

#include "explain/explanation.h"

namespace vmmref {

std::string explain_text(const Explanation& explanation);
std::string explain_json(const Explanation& explanation);
/// One page that needs nothing else.
std::string explain_html(const Explanation& explanation);

// The words that the text and the page share. They may hold text from the user's file.
std::string outcome_text(const Explanation& of);
std::string source_text(const Explanation& of);
std::string place_text(const Explanation::Oom& oom, const Explanation& of);
inline std::string line_text(const std::string& label, const std::string& via) {
  return via.empty() ? label : label + ", from " + via;
}
std::string_view tested_text(bool tested);
std::string_view sum_text(const Books& books);
/// The last few, and the fatal ones last of all.
std::vector<const Explanation::Oom*> most_telling(const std::vector<Explanation::Oom>& ooms,
                                                  std::size_t count);

}  // namespace vmmref
