// The findings as one page. It has no script, and is well-formed XML too.
#include "report/check_report.h"
#include "report/markup.h"
#include "report/replay_report.h"

namespace vmmref {
namespace {

constexpr std::string_view kCheckStyle = R"(
h2,h3{font-family:ui-monospace,monospace}h3{font-weight:400}
pre{font:.85rem/1.4 ui-monospace,monospace;margin:.3rem 0;padding:.5rem .7rem;overflow:auto;
max-height:30rem;border:1px solid var(--rule);border-radius:4px}
ol{margin:.2rem 0 .6rem;padding-left:2.2rem}summary{cursor:pointer}a{color:inherit}
)";

std::string stack_html(const Stack& stack) {
  std::string html = fmt::format("<p>{} at:</p>\n<ol start=\"0\">\n", escape_markup(stack.what));
  for (const Frame& frame : stack.frames) {
    html += fmt::format("<li><code>{}</code> <span class=\"faint\">{}</span></li>\n",
                        escape_markup(function_text(frame)), escape_markup(place_text(frame)));
  }
  return html + "</ol>\n";
}

std::string finding_html(const SavedFinding& saved, bool is_first) {
  const Finding& finding = saved.finding;
  std::string html = fmt::format(
      "<details{}><summary><code>{}</code>{}: {}</summary>\n<p>At {}. Saved as "
      "<code>{}</code>.</p>\n",
      is_first && !saved.accepted ? " open=\"open\"" : "", escape_markup(finding.id),
      saved.accepted ? " (accepted)" : "", escape_markup(finding.violation.message),
      escape_markup(where(finding.program, finding.violation)), escape_markup(saved.path));
  for (const Stack& stack : finding.diagnosis.stacks) html += stack_html(stack);
  return html + fmt::format("<pre>{}</pre></details>\n",
                            escape_markup(asides_text(finding) + to_text(finding.program)));
}

}  // namespace

std::string check_html(const Check& check) {
  const std::vector<Cause> causes = check.causes();
  std::string index;
  std::string sections;
  for (const Cause& cause : causes) {
    const auto number = &cause - causes.data() + 1;
    const std::string name = escape_markup(cause.name());
    const std::string remark = cause.remark();
    index += fmt::format("<tr><td><a href=\"#cause-{}\"><code>{}</code></a></td><td>{}</td></tr>\n",
                         number, name, remark);
    sections += fmt::format("<h2 id=\"cause-{}\">{}</h2>\n<p class=\"faint\">{}</p>\n", number,
                            name, remark);
    for (const SavedFinding* saved : cause.findings)
      sections += finding_html(*saved, saved == cause.findings.front());
  }
  const std::string body = fmt::format(
      "<h1>{}</h1>\n<p>{}</p>\n{}<table>\n{}</table>\n{}<h2>What was checked</h2>\n<pre>{}</pre>\n",
      escape_markup(check.title), escape_markup(verdict_text(check)),
      check.incomplete ? "<p>This is no pass: " + escape_markup(*check.incomplete) + ".</p>\n" : "",
      index, sections, escape_markup(scope_text(check.scope)));
  return html_page("vmmref check " + check.title, kCheckStyle, body);
}

}  // namespace vmmref
