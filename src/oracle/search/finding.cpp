#include "oracle/search/finding.h"

namespace vmmref {
namespace {

/// What an operation asks for, which is nothing unless it is a request.
op::Probe request_of(const Op& op) {
  if (const auto* alloc = std::get_if<op::Alloc>(&op)) return {alloc->bytes, 0, 0, alloc->pool};
  return std::holds_alternative<op::Probe>(op) ? std::get<op::Probe>(op) : op::Probe{};
}
/// Each but the first with the "." or "+" that leads it.
std::set<std::string_view> parts_of(std::string_view id) {
  std::set<std::string_view> parts;
  while (!id.empty())
    id.remove_prefix(parts.insert(id.substr(0, id.find_first_of(".+", 1))).first->size());
  return parts;
}

}  // namespace

bool is_huge(const Op& op) { return request_of(op).bytes >= TiB; }
bool is_in_pool(const Op& op) { return request_of(op).pool != 0; }

bool Finding::needs_fault() const { return std::ranges::any_of(program.ops, is_fault); }

bool Finding::replaces(const Finding& old) const {
  if (id == old.id) return diagnosis.cause == old.diagnosis.cause;
  return covers(id, old.id) && diagnosis.caller == old.diagnosis.caller;
}

std::string finding_id(const Violation& violation, const Program& program) {
  std::string id(name_of(violation.invariant));
  if (!violation.way.empty()) id += "." + violation.way;
  if (!violation.signature.empty()) id += "." + violation.signature;
  if (std::ranges::any_of(program.ops, is_in_pool)) id += ".pool";
  if (std::ranges::any_of(program.ops, is_huge)) id += ".huge";
  if (has_threads(program)) id += ".threads";
  std::set<std::string_view> failed;
  for (const Op& op : program.ops) {
    if (const auto* fail = std::get_if<op::Fail>(&op)) failed.insert(name_of(fail->call));
  }
  for (const std::string_view call : failed) id.append("+").append(call);
  return id;
}

bool needs_no_more(std::string_view known, std::string_view id) {
  const std::set<std::string_view> has = parts_of(known);
  const std::set<std::string_view> wants = parts_of(id);
  return std::ranges::includes(wants, has) &&
         std::all_of(wants.begin(), wants.end(), [&](std::string_view part) {
           return has.contains(part) || part.starts_with('+') || part == ".pool" ||
                  part == ".huge" || part == ".threads";
         });
}

bool covers(std::string_view known, std::string_view id) {
  const bool names_a_call = known.starts_with("ordered.cu") ||
                            known.starts_with("legal-calls.cu") ||
                            known.find('+') != std::string_view::npos;
  return names_a_call ? needs_no_more(known, id) : known == id;
}

const std::string& cause_among(const Finding& finding, std::span<const Finding* const> all) {
  const std::string& own = finding.diagnosis.cause;
  const std::string_view place = std::string_view(own).substr(own.find('@'));
  const auto includes_it = [&](const Finding* other) {
    const std::string_view cause = other->diagnosis.cause;
    // The first of two failed calls is mishandled even on its own.
    if (other->needs_fault()) {
      return other->diagnosis.earlier_causes.empty() &&
             std::ranges::count(finding.diagnosis.earlier_causes, cause) != 0;
    }
    // A figure, a choice or a hang that is wrong on a healthy driver is so after a failed call too.
    if (finding.needs_fault()) {
      return needs_no_more(other->id, finding.id) &&
             (cause.starts_with("stats") || cause.starts_with("best-fit") ||
              cause.starts_with("terminates.hang"));
    }
    // A wrong figure has a wrong peak.
    if (own == "stats.peak-allocated@any")
      return cause == "stats.allocated@any" || cause == "stats.sum@any";
    // Whether the driver is asked before a request is refused makes no other fault.
    if (own.starts_with("honest-oom") && place == "@any" && other->diagnosis.names_a_function())
      return cause.starts_with(own.substr(0, own.find('@') + 1));
    // Work that is not waited for spoils contents; and a cache that is never dropped starves a
    // pool.
    return cause.ends_with(place) &&
           ((own.starts_with("contents@") && cause.starts_with("ordered@") && place != "@any") ||
            (finding.id == "honest-oom.fresh.pool" && other->id == "honest-oom.trim"));
  };
  const auto general = std::ranges::find_if(all, includes_it);
  return general != all.end() ? (*general)->diagnosis.cause : own;
}

}  // namespace vmmref
