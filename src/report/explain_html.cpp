// The page around the charts. It has no script, and is well-formed XML too.
#include <fmt/core.h>

#include <algorithm>

#include "report/explain_charts.h"
#include "report/explain_report.h"
#include "report/markup.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

constexpr std::string_view kPageStyle = R"(
.verdict{background:var(--ink);color:var(--paper);border-radius:4px;padding:.1rem .5rem;
margin-right:.5rem;font-weight:600}
.warnings{border-left:4px solid var(--hole);padding-left:1.6rem}
.legend span{display:inline-block;margin-right:1rem}
i{display:inline-block;width:.8rem;height:.8rem;margin-right:.35rem;vertical-align:-1px;
background:var(--colour)}
i.limit{height:0;width:1.2rem;border-top:2px dashed var(--ink);vertical-align:3px}
i.pin{clip-path:polygon(0 0,100% 0,50% 100%)}i.edge{width:1px}
svg{display:block;overflow:visible}svg.map,.plot>svg{width:100%}
rect,path{fill:var(--colour)}
.live{--colour:var(--live)}.hole,.reserved{--colour:var(--hole)}.idle{--colour:var(--idle)}
.request{--colour:var(--request)}.pin,.edge{--colour:var(--ink)}
.map rect.live,.map rect.hole,.map rect.idle{stroke:var(--paper);stroke-opacity:.35}
.map rect.hole,.map rect.idle{stroke-opacity:.8}.map rect.many{stroke:none}
.many,.edge{shape-rendering:crispEdges}
.map rect:hover{opacity:.7}.pin path{stroke:var(--paper);stroke-width:.6}
.plot{margin:1.6rem 5px 0 3.8rem}.plot>svg{height:13rem}
.axis{display:flex;justify-content:space-between;margin:.2rem 5px 0 3.8rem}
text{fill:var(--faint);font-size:12px}text.strong{fill:var(--ink);font-weight:600}
.grid{stroke:var(--rule)}line.limit{stroke:var(--ink);stroke-width:1.5;stroke-dasharray:6 4}
.moment{stroke:var(--ink)}.oom line{stroke:var(--request)}.oom .asked{stroke-width:8}
table{width:100%;border-collapse:collapse}
th,td{padding:.25rem .6rem .25rem 0;text-align:left;border-bottom:1px solid var(--rule)}
.n{text-align:right;white-space:nowrap;font-variant-numeric:tabular-nums}
@media(min-width:42rem){td.n{width:6.5rem}}
code{font:.85rem ui-monospace,monospace}
.if{display:grid;grid-template-columns:minmax(0,5fr) minmax(0,4fr) 5rem 8.5rem;gap:0 .7rem;
align-items:center;border-bottom:1px solid var(--rule)}
.if svg{width:100%;height:1.9rem}
@media(max-width:42rem){.if{grid-template-columns:minmax(0,1fr) 4.4rem 7.8rem;gap:0 .4rem;font-size:.85rem}
.if>:first-child{grid-column:1/-1;padding-top:.3rem}}
)";

std::string bullets(std::string_view style, const std::vector<std::string>& sentences) {
  std::string items;
  for (const std::string& sentence : sentences)
    items += "<li>" + escape_markup(sentence) + "</li>\n";
  return items.empty() ? "" : fmt::format("<ul class=\"{}\">\n{}</ul>\n", style, items);
}

std::string what_if_row(const Explanation::WhatIf& what_if, std::optional<Bytes> capacity_bytes,
                        Bytes scale_bytes) {
  const Bytes needed = what_if.capacity_bytes.value_or(0);
  const Bytes had = capacity_bytes.value_or(needed);
  const auto bar = [&](std::string_view style, Bytes bytes) {
    return fmt::format(R"(<rect class="{}" y="25%" height="50%" width="{:.2f}%"/>)", style,
                       percent_of(bytes, scale_bytes));
  };
  std::string shapes = bar("request", needed) + bar("live", std::min(needed, had));
  std::string outcome = what_if.capacity_bytes ? "" : "no size tried works";
  if (capacity_bytes) {
    shapes += fmt::format(R"(<line class="limit" x1="{0:.2f}%" x2="{0:.2f}%" y2="100%"/>)",
                          percent_of(had, scale_bytes));
  }
  if (capacity_bytes && what_if.capacity_bytes) {
    outcome = needed > had ? "<b>" + rounded_size_text(needed - had) + " short</b>"
                           : rounded_size_text(had - needed) + " spare";
  }
  return fmt::format(R"(<div class="if"><span><b>{}</b> {}</span><svg aria-hidden="true">{}</svg>)"
                     R"(<span class="n">{}</span><span class="n">{}</span></div>)"
                     "\n",
                     escape_markup(what_if.allocator), escape_markup(what_if.setting), shapes,
                     what_if.capacity_bytes ? rounded_size_text(needed) : "", outcome);
}

std::string what_if_section(const Explanation& of) {
  if (of.what_ifs.empty()) return bullets("faint", of.caveats);
  Bytes scale_bytes = of.capacity_bytes.value_or(0);
  for (const auto& what_if : of.what_ifs) {
    scale_bytes = std::max(scale_bytes, what_if.capacity_bytes.value_or(0));
  }
  std::string html = "<h2>The smallest device that would do</h2>\n";
  if (of.capacity_bytes) {
    html += fmt::format("<p class=\"legend\">{}{}</p>\n",
                        legend_key("limit", "capacity, " + rounded_size_text(*of.capacity_bytes)),
                        legend_key("request", "beyond it"));
  }
  for (const auto& what_if : of.what_ifs)
    html += what_if_row(what_if, of.capacity_bytes, scale_bytes);
  return html + bullets("faint", of.caveats);
}

std::string group_section(std::string_view heading, const std::vector<Explanation::Group>& groups) {
  if (groups.empty()) return "";
  std::string rows;
  for (const Explanation::Group& group : groups) {
    rows += fmt::format(R"(<tr><td><code>{}</code></td><td class="n">{}</td><td class="n">{}</td>)"
                        R"(<td class="n">{}</td></tr>)"
                        "\n",
                        escape_markup(group.label), group.blocks, rounded_size_text(group.bytes),
                        rounded_size_text(group.pinned_bytes));
  }
  return fmt::format(R"(<h2>{}</h2><table><tr><th>Group</th><th class="n">Blocks</th>)"
                     R"(<th class="n">Live</th><th class="n">Pins</th></tr>)"
                     "\n{}</table>\n",
                     heading, rows);
}

std::string other_oom_section(const std::vector<Explanation::Oom>& ooms) {
  constexpr std::size_t kMostRows = 20;
  if (ooms.empty()) return "";
  const std::size_t shown = std::min(ooms.size(), kMostRows);
  std::string rows;
  for (std::size_t i = ooms.size() - shown; i < ooms.size(); ++i) {
    rows += fmt::format(R"(<tr><td>{}</td><td class="n">{}</td><td class="n">{}</td></tr>)"
                        "\n",
                        ooms[i].event, rounded_size_text(ooms[i].request_bytes),
                        rounded_size_text(ooms[i].live_bytes));
  }
  return fmt::format(
      R"(<h2>Other OOMs{}</h2><table><tr><th>Event</th><th class="n">Request</th>)"
      R"(<th class="n">Live</th></tr>)"
      "\n{}</table>\n",
      shown < ooms.size() ? fmt::format(": the last {} of {}", shown, ooms.size()) : "", rows);
}

std::string map_section(const Explanation& of) {
  if (of.layout.segments.empty()) return "";
  const std::string_view note =
      of.layout.is_recorded ? ""
                            : "<p class=\"faint\">The trace has no segments: this is how the "
                              "reference would have held its blocks.</p>\n";
  return fmt::format("<h2>Memory {}, all to one scale</h2>\n{}{}", escape_markup(of.moment), note,
                     address_map(of));
}

}  // namespace

std::string explain_html(const Explanation& explanation) {
  const Explanation& of = explanation;
  std::string page = fmt::format(
      R"(<p class="faint"><span class="verdict">{0}</span> {1} ({2}, device {3}, {4} events)</p>
<h1>{5}</h1>
)",
      name_of(of.verdict), escape_markup(of.path), escape_markup(of.format), of.device, of.events,
      escape_markup(of.headline));
  page += bullets("reasons", of.reasons) + bullets("warnings faint", of.warnings);
  if (!of.timeline.empty()) page += "<h2>Memory over time</h2>\n" + timeline_chart(of);
  page += map_section(of) + what_if_section(of);
  page += group_section("Small blocks that pin free memory", of.pinning);
  page += group_section("The largest live blocks", of.largest);
  return html_page(fmt::format("{}: {}", name_of(of.verdict), of.path), kPageStyle,
                   page + other_oom_section(of.other_ooms));
}

}  // namespace vmmref
