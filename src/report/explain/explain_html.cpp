// The page around the charts. It has no script, and is well-formed XML too.
#include <fmt/core.h>

#include <algorithm>

#include "report/explain/explain_charts.h"
#include "report/explain/explain_report.h"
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
pre{font:.85rem ui-monospace,monospace;white-space:pre-wrap;margin:.3rem 0;padding:.5rem .7rem;border:1px solid var(--rule);border-radius:4px}
.advice{padding-left:1.4rem}.advice pre{user-select:all}.advice li{margin-bottom:.7rem}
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

/// The first column is text, and the others are figures. Nothing if there is no row.
std::string table_section(std::string_view heading, const std::vector<std::string>& columns,
                          const std::vector<std::vector<std::string>>& rows) {
  const auto row = [](std::string_view tag, const std::vector<std::string>& cells) {
    std::string html = "<tr>";
    for (const std::string& cell : cells)
      html += fmt::format("<{0}{1}>{2}</{0}>", tag, &cell == cells.data() ? "" : " class=\"n\"",
                          escape_markup(printable(cell)));
    return html + "</tr>\n";
  };
  std::string html = fmt::format("<h2>{}</h2><table>{}", escape_markup(heading),
                                 columns.empty() ? "" : row("th", columns));
  for (const std::vector<std::string>& cells : rows) html += row("td", cells);
  return rows.empty() ? "" : html + "</table>\n";
}

std::string advice_section(const Explanation& of) {
  std::string items;
  for (const auto& [paste, why, tested] : of.advice) {
    items += fmt::format("<li><pre>{}</pre><b>{}</b> {}</li>\n", escape_markup(paste),
                         tested_text(tested), escape_markup(why));
  }
  return (items.empty()
              ? ""
              : "<h2>What to do, the best first</h2>\n<ol class=\"advice\">" + items + "</ol>\n") +
         bullets("faint", of.will_not_help);
}

std::string stack_section(const Explanation& of) {
  if (!of.request || of.request->stack.empty()) return "";
  std::string frames;
  for (const std::string& frame : of.request->stack) {
    const std::string text = escape_markup(printable(frame));
    frames += frame == of.request->site ? "<b>" + text + "</b>\n" : text + "\n";
  }
  return "<h2>The request's stack, innermost first</h2>\n<pre>" + frames + "</pre>\n";
}

std::string books_section(const Explanation& of) {
  std::vector<std::vector<std::string>> rows;
  for (const auto& [what, bytes] : of.books.rows())
    rows.push_back({std::string(what), rounded_size_text(bytes)});
  if (!rows.empty())
    rows.push_back({std::string(sum_text(of.books)), rounded_size_text(of.books.sum())});
  return table_section("Where the memory was " + of.moment, {}, rows);
}

std::string change_sections(const Explanation& of) {
  std::vector<std::vector<std::string>> growth, difference;
  growth.reserve(of.growth.size());
  difference.reserve(of.difference.size());
  for (const auto& [label, steps, per_step, bytes, via, enlarges] : of.growth)
    growth.push_back({line_text(label, via), std::to_string(steps), rounded_size_text(per_step),
                      rounded_size_text(bytes)});
  for (const auto& [label, before, after] : of.difference)
    difference.push_back({label, rounded_size_text(before), rounded_size_text(after)});
  return table_section("What grows", {"Group", "Steps", "Each step", "By now"}, growth) +
         table_section("Live bytes that differ between the two traces",
                       {"Group", "First", "Second"}, difference);
}

std::string group_section(std::string_view heading, const std::vector<Explanation::Group>& groups) {
  std::vector<std::vector<std::string>> rows;
  rows.reserve(groups.size());
  for (const Explanation::Group& group : groups) {
    rows.push_back({line_text(group.label, group.via), std::to_string(group.blocks),
                    rounded_size_text(group.bytes), rounded_size_text(group.pinned_bytes)});
  }
  return table_section(heading, {"Group", "Blocks", "Live", "Pins"}, rows);
}

std::string other_oom_section(const Explanation& of) {
  constexpr std::size_t kMostRows = 20;
  std::vector<std::vector<std::string>> rows;
  for (const Explanation::Oom* oom : most_telling(of.other_ooms, kMostRows)) {
    rows.push_back({place_text(*oom, of), oom->survived ? "caught" : "perhaps fatal",
                    oom->knows_request ? rounded_size_text(oom->request_bytes) : "",
                    oom->knows_live ? rounded_size_text(oom->live_bytes) : ""});
  }
  const std::size_t count = of.other_ooms.size();
  return table_section(
      "Other OOMs" +
          (count > kMostRows ? fmt::format(": the last {} of {}", kMostRows, count) : ""),
      {"Where", "Outcome", "Request", "Live"}, rows);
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
      R"(<p class="faint"><span class="verdict">{}</span> {} ({})</p>
<h1>{}</h1>
<p><b>{}</b></p>
)",
      name_of(of.verdict), escape_markup(of.path), escape_markup(source_text(of)),
      escape_markup(of.headline), outcome_text(of));
  page += bullets("reasons", of.reasons) + bullets("warnings faint", of.warnings);
  page += advice_section(of) + stack_section(of) + books_section(of) + change_sections(of);
  if (!of.timeline.empty()) page += "<h2>Memory over time</h2>\n" + timeline_chart(of);
  page += map_section(of) + what_if_section(of);
  page += group_section("Small blocks that pin free memory", of.pinning);
  page += group_section("The largest live blocks", of.largest);
  return html_page(fmt::format("{}: {}", name_of(of.verdict), of.path), kPageStyle,
                   page + other_oom_section(of));
}

}  // namespace vmmref
