// The pictures of explain_html, as markup that its style sheet colours. Their widths are
// percentages, so that they fit any window while their text keeps its size. However long the trace,
// each has a bounded number of shapes.
#pragma once

#include <string>

#include "explain/explanation.h"

namespace vmmref {

/// Live and reserved bytes by event, with the capacity and the OOMs.
std::string timeline_chart(const Explanation& explanation);
/// The request, the holes by size, and the layout, all to one scale.
std::string address_map(const Explanation& explanation);

inline double percent_of(Bytes part, Bytes whole) {
  return whole == 0 ? 0 : 100 * static_cast<double>(part) / static_cast<double>(whole);
}

/// One entry of a legend. `text` is markup.
inline std::string legend_key(const std::string& style, const std::string& text) {
  return "<span><i class=\"" + style + "\"></i>" + text + "</span> ";
}

}  // namespace vmmref
