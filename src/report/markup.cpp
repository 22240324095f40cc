#include "report/markup.h"

#include <fmt/core.h>

#include "program/text_file.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

// Blue, amber and the text's own colour differ in lightness too, so no hue is needed to read it.
constexpr std::string_view kSharedStyle = R"(
:root{color-scheme:light dark;--paper:#fff;--ink:#1b2026;--faint:#59636e;--rule:#dde2e7;
--live:#3f7cb8;--hole:#f5b133;--idle:#fbe6b8;--request:#8c1d5b}
@media(prefers-color-scheme:dark){:root{--paper:#14181d;--ink:#e8ecf0;--faint:#9ba6b1;
--rule:#2e363f;--live:#376a9e;--hole:#e5a52e;--idle:#4f4225;--request:#ffb3dc}}
body{margin:0 auto;max-width:60rem;padding:1.2rem 1rem 3rem;background:var(--paper);
color:var(--ink);font:15px/1.45 system-ui,sans-serif;overflow-wrap:anywhere}
h1{font-size:1.45rem;line-height:1.25;margin:.4rem 0 .6rem}
h2{font-size:1.1rem;margin:1.8rem 0 .5rem;padding-top:.7rem;border-top:1px solid var(--rule)}
h3{font-size:.9rem;margin:.7rem 0 0}
p,ul{margin:.4rem 0}ul{padding-left:1.2rem}
.faint,.legend,.axis,th{color:var(--faint);font-size:.85rem})";

}  // namespace

std::string escape_markup(std::string_view text) {
  std::string safe;
  while (!text.empty()) {
    for (const char c : printable(take_line(text))) {
      const bool special = std::string_view("<>&\"'").find(c) != std::string_view::npos;
      safe += special ? "&#" + std::to_string(c) + ";" : std::string(1, c);
    }
    if (!text.empty()) safe += '\n';
  }
  return safe;
}

std::string html_page(std::string_view title, std::string_view style, std::string_view body) {
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"/>
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'"/>
<meta name="viewport" content="width=device-width, initial-scale=1"/>
<title>{}</title><style>{}{}</style></head><body>
{}</body></html>
)",
                     escape_markup(title), kSharedStyle, style, body);
}

}  // namespace vmmref
