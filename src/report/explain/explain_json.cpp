#include "report/explain/explain_report.h"
#include "report/json.h"

namespace vmmref {
namespace {

Json oom_json(const Explanation::Oom& oom) {
  return {{"request_bytes", null_unless(oom.knows_request, oom.request_bytes)},
          {"live_bytes", null_unless(oom.knows_live, oom.live_bytes)},
          {"stream", null_unless(!oom.line, oom.stream)},
          {"device_free_bytes", or_null(oom.device_free_bytes)},
          {"survived", oom.survived},
          {"device", oom.device},
          {"rank", or_null(oom.rank)},
          {"file", oom.file},
          {"line", or_null(oom.line)},
          {"site", null_unless(!oom.site.empty(), oom.site)},
          {"stack", oom.stack}};
}

Json group_json(const Explanation::Group& group) {
  Json json{{"label", group.label},
            {"blocks", group.blocks},
            {"bytes", group.bytes},
            {"pinned_bytes", group.pinned_bytes}};
  if (!group.via.empty()) json["via"] = group.via;
  return json;
}

Json row_json(const Books::Row& row) { return {{"what", row.what}, {"bytes", row.bytes}}; }

Json advice_json(const Explanation::Advice& advice) {
  return {{"text", advice.text}, {"tested", advice.tested}, {"why", advice.why}};
}

Json growth_json(const Explanation::Growth& growth) {
  return {{"label", growth.label},
          {"steps", growth.steps},
          {"bytes_per_step", growth.bytes_per_step},
          {"bytes", growth.bytes},
          {"via", null_unless(!growth.via.empty(), growth.via)}};
}

Json change_json(const Explanation::Change& change) {
  return {{"label", change.label},
          {"before_bytes", change.before_bytes},
          {"after_bytes", change.after_bytes}};
}

Json what_if_json(const Explanation::WhatIf& row) {
  return {{"allocator", row.allocator},
          {"setting", row.setting},
          {"capacity_bytes", or_null(row.capacity_bytes)}};
}

}  // namespace

std::string explain_json(const Explanation& explanation) {
  const Explanation& of = explanation;
  const Books& books = of.books;
  return dump({{"verdict", name_of(of.verdict)},
               {"causes", list_of(of.causes, [](OomCause cause) { return name_of(cause); })},
               {"survived", of.request && of.request->survived},
               {"headline", of.headline},
               {"reasons", of.reasons},
               {"advice", list_of(of.advice, advice_json)},
               {"will_not_help", of.will_not_help},
               {"file", of.path},
               {"format", of.format},
               {"device", of.device},
               {"events", of.events},
               {"request", of.request ? oom_json(*of.request) : Json()},
               {"other_ooms", list_of(of.other_ooms, oom_json)},
               {"capacity_bytes", or_null(of.capacity_bytes)},
               {"step_peak_bytes", or_null(of.step_peak_bytes)},
               {"peak_requested_bytes", null_unless(of.has_trace, of.peak_live_bytes)},
               {"moment", of.moment},
               {"live_bytes", or_null(books.live)},
               {"reserved_bytes", null_unless(books.knows_cache, books.reserved())},
               {"largest_free_bytes", or_null(books.largest_free)},
               {"device_bytes", null_unless(books.whole.has_value(), books.sum())},
               {"memory", list_of(books.rows(), row_json)},
               {"pinning", list_of(of.pinning, group_json)},
               {"largest", list_of(of.largest, group_json)},
               {"growth", list_of(of.growth, growth_json)},
               {"difference", list_of(of.difference, change_json)},
               {"min_capacity_bytes", null_unless(of.has_trace, of.min_capacity_bytes)},
               {"what_ifs", list_of(of.what_ifs, what_if_json)},
               {"recurs_under_torch", or_null(of.recurs)},
               {"caveats", of.caveats},
               {"warnings", of.warnings}});
}

}  // namespace vmmref
