// The findings as SARIF 2.1.0, with one result for each cause.
#include <filesystem>

#include "report/check_report.h"
#include "report/json.h"

namespace vmmref {
namespace {

/// Code scanning wants a path from the checkout's root, which is where CI runs the command.
Json artifact_at(const std::filesystem::path& file) {
  std::error_code error;
  const std::filesystem::path path = std::filesystem::absolute(file, error).lexically_normal();
  const std::filesystem::path below = path.lexically_relative(std::filesystem::current_path(error));
  const bool is_outside = below.empty() || *below.begin() == "..";
  std::string uri = is_outside ? "file://" : "";
  for (const unsigned char c : (is_outside ? path : below).string()) {
    const bool is_plain = (c < 0x80 && std::isalnum(c) != 0) ||
                          std::string_view("/-._~").find(char(c)) != std::string_view::npos;
    uri += is_plain ? std::string(1, char(c)) : fmt::format("%{:02X}", c);
  }
  return {{"uri", uri}};
}

/// In a message, brackets would make a link and braces a placeholder.
Json sarif_message(std::string_view text) {
  std::string safe;
  for (const char c : text) {
    if (c == '[' || c == ']' || c == '\\') safe += '\\';
    safe.append(c == '{' || c == '}' ? 2 : 1, c);
  }
  return {{"text", safe}};
}

Json location_of(const Frame& frame) {
  Json location{{"logicalLocations", Json::array({{{"fullyQualifiedName", function_text(frame)},
                                                   {"kind", "function"}}})}};
  if (!frame.file.empty()) {
    location["physicalLocation"] = {{"artifactLocation", artifact_at(frame.file)},
                                    {"region", {{"startLine", frame.line}}}};
  }
  return location;
}

Json result_of(const Cause& cause) {
  const SavedFinding& first = *cause.findings.front();
  Json stacks = Json::array();
  for (const auto& [what, frames] : first.finding.diagnosis.stacks) {
    Json list = Json::array();
    for (const Frame& frame : frames)
      list.push_back({{"location", location_of(frame)}, {"module", frame.module}});
    const Json stack{{"message", sarif_message(what)}, {"frames", list}};
    if (std::find(stacks.begin(), stacks.end(), stack) == stacks.end()) stacks.push_back(stack);
  }
  const Json programs = list_of(cause.findings, [](const SavedFinding* saved) {
    return Json{
        {"physicalLocation", {{"artifactLocation", artifact_at(saved->path)}}},
        {"message", sarif_message(saved->finding.id + ": " + saved->finding.violation.message)}};
  });
  // A result with no file is not shown, so the program stands in for the source.
  Json location = stacks.empty() ? Json::object() : stacks[0]["frames"][0]["location"];
  if (!location.contains("physicalLocation"))
    location["physicalLocation"] = programs[0]["physicalLocation"];
  Json result{{"ruleId", name_of(first.finding.violation.invariant)},
              {"level", cause.needs_fault() ? "warning" : "error"},
              {"message", sarif_message(fmt::format("{} ({}): {}", cause.name(), cause.remark(),
                                                    first.finding.violation.message))},
              {"locations", Json::array({location})},
              {"relatedLocations", programs},
              {"stacks", stacks},
              {"partialFingerprints", {{"cause/v1", cause.name()}}},
              {"suppressions", Json::array()}};
  if (cause.is_accepted()) result["suppressions"].push_back({{"kind", "external"}});
  return result;
}

}  // namespace

std::string check_sarif(const Check& check, std::string_view version) {
  const Json rules = list_of(kInvariantNames, [](std::string_view name) {
    return Json{
        {"id", name},
        {"shortDescription", sarif_message(fmt::format("The allocator violates {}", name))}};
  });
  Json notes = Json::array();
  notes.push_back({{"level", "note"},
                   {"message", sarif_message(scope_text(check.scope) + verdict_text(check))}});
  if (check.incomplete)
    notes.push_back({{"level", "error"}, {"message", sarif_message(*check.incomplete)}});
  const Json run{
      {"tool", {{"driver", {{"name", "vmmref"}, {"version", version}, {"rules", rules}}}}},
      {"invocations", Json::array({{{"executionSuccessful", !check.incomplete},
                                    {"toolExecutionNotifications", notes}}})},
      {"results", list_of(check.causes(), result_of)}};
  return dump({{"$schema", "https://json.schemastore.org/sarif-2.1.0.json"},
               {"version", "2.1.0"},
               {"runs", Json::array({run})}});
}

}  // namespace vmmref
