#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "report/explain/explain_charts.h"
#include "report/markup.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

class Timeline {
 public:
  explicit Timeline(const Explanation& explanation) : of_(explanation) {
    Bytes highest = std::max<Bytes>(of_.peak_live_bytes, 1);
    for (const Explanation::Sample& sample : of_.timeline) {
      highest = std::max({highest, sample.live_bytes, sample.reserved_bytes});
      has_reserved_ |= sample.reserved_bytes != 0;
    }
    // Neither a vast device nor an absurd request may flatten the curves.
    const Bytes ceiling = 4 * highest;
    if (of_.capacity_bytes <= ceiling) highest = std::max(highest, of_.capacity_bytes.value_or(0));
    if (of_.request) highest = std::max(highest, std::min(top_of(*of_.request), ceiling));
    top_bytes_ = highest + highest / 16 + 1;
    // Not Explanation::events, which counts the file's records. Samples are evenly spaced.
    const std::size_t last = of_.timeline.empty() ? 0 : of_.timeline.back().first_event;
    end_event_ =
        std::max(last + last / std::max<std::size_t>(of_.timeline.size(), 2) + 1, of_.moment_event);
  }

  std::string markup() const {
    std::string svg = grid();
    svg += R"(<svg viewBox="0 0 100 100" preserveAspectRatio="none">)";
    if (has_reserved_) svg += area("reserved", &Explanation::Sample::reserved_bytes);
    svg += area("live", &Explanation::Sample::live_bytes) + "</svg>\n";
    if (shows_capacity()) {
      svg += fmt::format(R"(<line class="limit" x2="100%" y1="{0:.2f}%" y2="{0:.2f}%"/>)",
                         y(of_.capacity_bytes.value_or(0)));
    }
    return fmt::format(R"(<p class="legend">{}</p>
<div class="plot"><svg role="img" aria-label="Memory over time">
{}{}</svg></div>
<p class="axis"><span>first event</span><span>last event</span></p>
)",
                       legend(), svg, marks());
  }

 private:
  static Bytes top_of(const Explanation::Oom& oom) {
    return oom.live_bytes + std::min(oom.request_bytes, ~Bytes{0} - oom.live_bytes);
  }
  double x(std::size_t event) const { return std::min(percent_of(event, end_event_), 100.0); }
  double y(Bytes bytes) const { return 100 - percent_of(std::min(bytes, top_bytes_), top_bytes_); }
  bool shows_capacity() const { return of_.capacity_bytes && *of_.capacity_bytes <= top_bytes_; }

  std::string legend() const {
    std::string keys =
        legend_key("live", "live, at most " + rounded_size_text(of_.peak_live_bytes));
    if (has_reserved_) keys += legend_key("reserved", "reserved but free");
    if (of_.capacity_bytes) {
      keys += legend_key("limit", "capacity, " + rounded_size_text(*of_.capacity_bytes) +
                                      (shows_capacity() ? "" : ", above the chart"));
    }
    if (of_.request) keys += legend_key("request", "the request, on top of what was live");
    return keys;
  }

  std::string grid() const {
    Bytes step = 1;
    while (top_bytes_ / step > 5) step *= 2;
    std::string lines;
    for (Bytes bytes = 0; bytes <= top_bytes_; bytes += step) {
      lines += fmt::format(R"(<line class="grid" x2="100%" y1="{0:.2f}%" y2="{0:.2f}%"/>)"
                           R"(<text x="-6" y="{0:.2f}%" dy="4" text-anchor="end">{1}</text>)",
                           y(bytes), size_text(bytes));
    }
    return lines;
  }

  std::string area(std::string_view style, Bytes Explanation::Sample::*figure) const {
    std::string path = "M0 100";
    for (const Explanation::Sample& sample : of_.timeline) {
      path += fmt::format("H{:.2f}V{:.1f}", x(sample.first_event), y(sample.*figure));
    }
    return fmt::format(R"(<path class="{}" d="{}H100V100Z"/>)", style, path);
  }

  std::string mark(const Explanation::Oom& oom) const {
    return fmt::format(
        R"(<g class="oom"><title>Event {0}: {1} requested with {2} live</title>)"
        R"(<line x1="{3:.2f}%" x2="{3:.2f}%" y2="100%"/>)"
        R"(<line class="asked" x1="{3:.2f}%" x2="{3:.2f}%" y1="{4:.2f}%" y2="{5:.2f}%"/></g>)"
        "\n",
        oom.event, rounded_size_text(oom.request_bytes), rounded_size_text(oom.live_bytes),
        x(oom.event), y(oom.live_bytes), std::min(y(top_of(oom)), y(oom.live_bytes) - 1));
  }

  std::string marks() const {
    std::string svg;
    std::set<int> columns;
    for (const Explanation::Oom& oom : of_.other_ooms) {
      if (!oom.is_elsewhere && columns.insert(static_cast<int>(5 * x(oom.event))).second)
        svg += mark(oom);
    }
    const double at = x(of_.request ? of_.request->event : of_.moment_event);
    svg += of_.request
               ? mark(*of_.request)
               : fmt::format(R"(<line class="moment" x1="{0:.2f}%" x2="{0:.2f}%" y2="100%"/>)", at);
    return svg +
           fmt::format(R"(<text class="strong" x="{:.2f}%" y="-6" text-anchor="{}">{}</text>)", at,
                       at < 50 ? "start" : "end", escape_markup(of_.moment));
  }

  const Explanation& of_;
  Bytes top_bytes_ = 0;
  std::size_t end_event_ = 1;
  bool has_reserved_ = false;
};

}  // namespace

std::string timeline_chart(const Explanation& explanation) {
  return Timeline(explanation).markup();
}

}  // namespace vmmref
