// What each command but `explain` prints with --json.
#include "report/json.h"
#include "report/check_report.h"
#include "report/replay_report.h"
#include "report/run_report.h"

namespace vmmref {
namespace {

Json located(const Program& program, std::size_t op_index, const std::string& message) {
  Json json{{"message", message}, {"where", where(program, op_index)}, {"operation", op_index + 1}};
  if (op_index < program.lines.size()) json["line"] = program.lines[op_index];
  return json;
}

Json located(const Program& program, const std::optional<Remark>& remark) {
  return remark ? located(program, remark->op_index, remark->message) : Json();
}

/// The fields that every report on programs has.
Json with_scope(Json json, const Scope& scope) {
  json["operations"] = scope.operations;
  json["driver_calls"] = scope.driver_calls;
  json["faults_fired"] = scope.faults_fired;
  json["ooms"] = scope.ooms;
  json["schedules"] = scope.schedules;
  json["judged"] = Json::object();
  for (std::size_t i = 0; i < scope.judged.size(); ++i)
    json["judged"][std::string(kInvariantNames[i])] = scope.judged[i];
  json["skipped"] = list_of(scope.skipped(), "check", "needs");
  json["excused"] = Json::array();
  for (const auto& [call, excused] : scope.excused) {
    json["excused"].push_back({{"call", name_of(call)},
                               {"what", excuse_text(call, excused.most_bytes)},
                               {"most_bytes", excused.most_bytes},
                               {"programs", excused.programs}});
  }
  return json;
}

Json frames_json(const std::vector<Frame>& frames) {
  return list_of(frames, [](const Frame& frame) {
    return Json{{"function", function_text(frame)},
                {"file", null_unless(!frame.file.empty(), frame.file)},
                {"line", null_unless(!frame.file.empty(), frame.line)},
                {"module", frame.module},
                {"offset", frame.offset}};
  });
}

Json finding_json(const SavedFinding& saved) {
  const Finding& finding = saved.finding;
  Json stacks = Json::array();
  for (const auto& [what, frames] : finding.diagnosis.stacks)
    stacks.push_back({{"what", what}, {"frames", frames_json(frames)}});
  return {{"invariant", name_of(finding.violation.invariant)},
          {"message", finding.violation.message},
          {"program", saved.path},
          {"id", finding.id},
          {"cause", finding.diagnosis.cause},
          {"accepted", saved.accepted},
          {"needs_fault", finding.needs_fault()},
          {"recurs", finding.recurs},
          {"length", finding.program.ops.size()},
          {"driver_calls", telling_calls(finding)},
          {"stack", stacks.empty() ? Json::array() : stacks[0]["frames"]},
          {"stacks", stacks}};
}

Json run_object(const RunReport& report) {
  const auto list = [](const Tally& tally) { return list_of(tally, "message", "count"); };
  Json leaks = Json::array();
  for (const Leak& leak : report.leaks) {
    leaks.push_back({{"process", leak.process},
                     {"device", leak.device},
                     {"memory_bytes", leak.ledger.held_bytes},
                     {"address_bytes", leak.ledger.address_bytes},
                     {"events", leak.ledger.events}});
  }
  return {{"passed", report.passed()},
          {"gpu", or_null(report.gpu)},
          {"judged", judged_checks(report)},
          {"skipped", list_of(skipped_in(report), "what", "why")},
          {"excused", list(report.excused)},
          {"exit_status", report.signal == 0 ? Json(report.exit_status) : Json()},
          {"signal", report.signal == 0 ? Json() : Json(report.signal)},
          {"processes", report.processes},
          {"processes_still_running", report.processes_still_running},
          {"driver_calls", report.driver_calls},
          {"judged_calls", report.judged_calls},
          {"kernels_not_run", report.kernels},
          {"misuse", list(report.misuse)},
          {"races", list(report.races)},
          {"leaks", leaks},
          {"unmodelled", list(report.unmodelled)},
          {"faults_not_fired", report.faults_not_fired}};
}

}  // namespace

std::string run_json(const RunReport& report) { return dump(run_object(report)); }

std::string sweep_json(const CommandSweep& sweep) {
  Json groups = Json::array();
  for (const CommandSweep::Group& group : sweep.groups) {
    const auto flag = [&](const ProcessFault& armed) { return flag_of(sweep, armed); };
    groups.push_back({{"cause", group.cause},
                      {"outcome", group.outcome},
                      {"finding", group.is_finding},
                      {"details", group.details},
                      {"stack", frames_json(group.stack)},
                      {"faults", list_of(group.faults, flag)},
                      {"rerun", rerun(sweep, group.faults[0])}});
  }
  const std::string shortfall = sweep.shortfall();
  return dump({{"passed", !sweep.failed() && shortfall.empty()},
               {"incomplete", shortfall.empty() ? Json() : Json(shortfall)},
               {"calls", sweep.calls},
               {"calls_failed", sweep.tried()},
               {"sampled", sweep.tried() < sweep.calls},
               {"budget_seconds", sweep.budget_seconds},
               {"seconds", sweep.seconds},
               {"without_fault", run_object(sweep.plain)},
               {"groups", groups}});
}

std::string replay_json(const Replay& replay) {
  const RunResult& result = replay.result;
  const Program& program = replay.input.program;
  const Stats stats = total(result.stats);
  Json violations = Json::array();
  for (const Violation& violation : result.violations) {
    Json entry{{"invariant", name_of(violation.invariant)},
               {"expected", result.violation_expected}};
    entry.update(located(program, violation.op_index, violation.message));
    entry["where"] = where(program, violation);
    violations.push_back(entry);
  }
  Json unmet = Json::array();
  for (const Remark& remark : result.unmet) unmet.push_back(located(program, remark));
  const Json json{
      {"file", replay.path},
      {"format", replay.input.format},
      {"subject", replay.subject},
      {"driver", replay.driver},
      {"capacity_bytes", result.capacity_bytes},
      {"config", program.config},
      {"peak_requested_bytes", result.peak_requested_bytes},
      {"peak_allocated_bytes", stats.allocated_bytes.peak},
      {"peak_reserved_bytes", stats.reserved_bytes.peak},
      {"allocated_bytes", stats.allocated_bytes.current},
      {"reserved_bytes", stats.reserved_bytes.current},
      {"growths", stats.growths},
      {"remaps", stats.remaps},
      {"remapped_bytes", stats.remapped_bytes},
      {"compactions", stats.compactions},
      {"moved_bytes", stats.moved_bytes},
      {"retries", stats.retries},
      {"first_oom", located(program, result.first_oom)},
      {"last_oom", located(program, result.last_oom)},
      {"errors", result.errors},
      {"first_error", located(program, result.first_error)},
      {"violations", violations},
      {"unmet_expectations", unmet},
      {"warnings", replay.input.trace ? replay.input.trace->warnings : std::vector<std::string>{}},
  };
  return dump(with_scope(json, scope_of(result)));
}

std::string check_json(const Check& check) {
  Json findings = Json::array();
  for (const Cause& cause : check.causes()) {
    for (const SavedFinding* saved : cause.findings) findings.push_back(finding_json(*saved));
  }
  const Json json{{"subject", check.subject},
                  {"title", check.title},
                  {"seed", check.seed},
                  {"seconds", check.seconds},
                  {"incomplete", or_null(check.incomplete)},
                  {"programs", check.scope.programs},
                  {"programs_judged", check.scope.judged_programs()},
                  {"programs_ended_early", check.scope.ended_early},
                  {"findings", findings},
                  {"unmodelled", list_of(check.scope.unmodelled, "what", "programs")}};
  return dump(with_scope(json, check.scope));
}

std::string comparison_json(const Comparison& comparison) {
  Json subjects = Json::array();
  for (const Comparison::Row& row : comparison.rows) {
    const RunResult& result = row.result;
    const Json violations =
        list_of(result.violations, [](const Violation& each) { return name_of(each.invariant); });
    const Json json{{"subject", row.subject},
                    {"config", row.config},
                    {"finished", !result.stopped},
                    {"peak_reserved_bytes", total(result.stats).reserved_bytes.peak},
                    {"avoidable_ooms", avoidable_ooms(result, comparison.reference()).size()},
                    {"violations", violations}};
    subjects.push_back(with_scope(json, scope_of(result)));
  }
  return dump({{"file", comparison.path},
               {"capacity_bytes", comparison.reference().capacity_bytes},
               {"peak_requested_bytes", comparison.reference().peak_requested_bytes},
               {"subjects", subjects}});
}

}  // namespace vmmref
