#include <fmt/format.h>

#include "report/explain_report.h"
#include "report/markup.h"
#include "vmmref/text.h"

namespace vmmref {

std::string explain_html(const Explanation& explanation) {
  std::string page = fmt::format(
      "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\"/><title>{}</title></head>"
      "<body>\n<h1>{}</h1>\n",
      escape_markup(explanation.path), escape_markup(explanation.headline));
  for (const std::string& reason : explanation.reasons) {
    page += "<p>" + escape_markup(reason) + "</p>\n";
  }
  for (const Explanation::WhatIf& what_if : explanation.what_ifs) {
    page += fmt::format(
        "<p>{}, {}: {}</p>\n", escape_markup(what_if.allocator), escape_markup(what_if.setting),
        what_if.capacity_bytes ? rounded_size_text(*what_if.capacity_bytes) : "no size tried");
  }
  return page + "</body></html>\n";
}

}  // namespace vmmref
