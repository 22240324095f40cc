#include "oracle/search/diagnosis.h"

#include <cstring>
#include <filesystem>

#include "oracle/search/evidence.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

/// With no template arguments, parameters, return type or lambdas.
std::string qualified_name(std::string_view function) {
  std::string name;
  int depth = 0;
  for (const char c : function.substr(0, function.find("operator"))) {
    depth += std::string_view("<([{").find(c) != std::string_view::npos ? 1 : 0;
    if (depth == 0) name += c;
    depth -= depth > 0 && std::string_view(">)]}").find(c) != std::string_view::npos ? 1 : 0;
  }
  for (const std::string_view tail : {" const", "::::"}) {
    for (std::size_t at = name.find(tail); at != std::string::npos; at = name.find(tail))
      name.erase(at, tail == "::::" ? 2 : tail.size());
  }
  name.erase(name.find_last_not_of(": &") + 1);
  name.erase(0, name.rfind(' ') + 1);
  return name.erase(0, name.find_first_not_of(":*&"));
}

/// The standard library, or what of CUDA's runtime has been compiled or linked in.
bool is_standard_library(const Frame& frame) {
  const std::string name = qualified_name(frame.function);
  return name.starts_with("std::") || name.starts_with("__g") ||
         frame.file.find("/include/c++/") != std::string::npos ||
         name.starts_with("libcudart_static") || (name.starts_with("cu") && call_counting(name));
}

/// Whether its name says that it only reports what has gone wrong in its caller.
bool is_reporter(const Frame& frame) {
  const std::string name = short_name(frame);
  std::string words = "_";
  for (const unsigned char c : name.substr(name.find_last_of(":.") + 1))
    words += std::isupper(c) != 0 ? std::string{'_', char(c)} : std::string(1, char(c));
  words = lower_case(words + "_");
  return std::ranges::any_of(std::array{"_check_", "_assert_", "_require_", "_fail_", "_abort_",
                                        "_die_", "_panic_", "_fatal_", "_throw_", "_terminate_"},
                             [&](const char* word) { return words.find(word) != words.npos; });
}

/// Whether the one may be what the other comes from, if they show together.
bool explains(const Violation& root, const Violation& sign) {
  using enum Invariant;
  const auto sign_is = [&](std::initializer_list<Invariant> list) {
    return std::ranges::count(list, sign.invariant) != 0;
  };
  switch (root.invariant) {
    case disjoint:
      return root.way.empty() && sign_is({ordered});
    case failure_atomic:
      return root.way == "harm" && sign_is({accessible, contents});
    case honest_oom:
      return root.way == "retry" && sign.way == "trim";
    case no_leak:
      return sign_is({honest_oom, waste});
    case coalesced:
      return sign_is({best_fit, oom_report, honest_oom, waste});
    case handles:
    case tiling:
    case free_index:
    case oom_report:
      // Wrong books lead to wrong blocks, and to wrong answers about them.
      return (root.invariant == handles && sign_is({no_leak, stats})) ||
             sign.way == "cuMemcpyDtoDAsync" ||
             (root.invariant != sign.invariant &&
              sign_is({coalesced, free_index, handles, best_fit, disjoint, accessible, contents,
                       ordered, oom_report, honest_oom, waste})) ||
             (root.invariant == free_index && sign_is({tiling}));
    default:
      return false;
  }
}

/// A run's violations are in the order in which they were raised.
const Violation* root_of(const RunResult& run, const Violation& violation) {
  for (const Violation& other : run.violations) {
    const bool is_before =
        other.step < violation.step || (other.step == violation.step && &other < &violation);
    if (is_before && explains(other, violation)) return root_of(run, other);
  }
  return &violation;
}

/// The invariant, and the way in which it broke where one fault seldom breaks it in several.
std::string what_broke(const Violation& violation) {
  using enum Invariant;
  const Invariant broken = violation.invariant;
  std::string what(name_of(broken));
  const bool way_matters = broken == honest_oom || broken == stats || broken == terminates ||
                           broken == legal_calls || broken == failure_atomic;
  if (way_matters && !violation.way.empty()) what += "." + violation.way;
  // How it died, without the exported function through which it got there.
  for (const char* death : {"-exit-", "-abort-", "-signal-", "-null-"}) {
    const std::size_t at = violation.signature.find(death);
    if (at == std::string::npos) continue;
    // Nor the number that tells apart crashes which look alike, as that depends on their order.
    const std::size_t end = violation.signature.find('-', at + std::strlen(death));
    what += "." + violation.signature.substr(0, end).substr(at + 1);
  }
  return what;
}

/// A leak, and a write to freed host memory, are noticed long after the code to blame has run.
bool lies_at_origin(const Violation& violation, const Evidence& evidence) {
  return violation.invariant == Invariant::no_leak ||
         (violation.invariant == Invariant::terminates && evidence.origin);
}

class Diagnostician {
 public:
  Diagnostician(const RunResult& run, const Symbolizer& symbolize)
      : run_(run), symbolize_(symbolize) {}

  /// Whatever follows from a call that was made to fail is the fault of the code that made it.
  std::string cause_of(const Clue& injected) const {
    const std::string_view call = acquires(injected.call)     ? "acquiring"
                                  : gives_back(injected.call) ? "giving-back"
                                                              : name_of(injected.call);
    return fmt::format("{}-fails@{}", call, culprit(injected));
  }

  std::string cause_of(const Violation& violation) const {
    const Evidence evidence = evidence_of(run_, violation);
    if (!evidence.injected.empty()) return cause_of(evidence.injected.back());
    const auto& place = lies_at_origin(violation, evidence) ? evidence.origin : evidence.act;
    // Waste comes of all the requests before the one that is refused.
    if (violation.invariant == Invariant::waste) return "waste@any";
    return what_broke(violation) + "@" + (place ? culprit(*place) : "any");
  }

  std::vector<Stack> stacks_of(const Violation& violation) const {
    const Evidence evidence = evidence_of(run_, violation);
    std::vector<Stack> stacks;
    std::vector<RawStack> shown;
    bool is_caught = false;
    const auto add = [&](const std::optional<Clue>& clue) {
      if (!clue || !symbolize_) return;
      // The last call may be the one that was made to fail.
      if (!is_caught && std::ranges::count(shown, clue->stack) != 0) return;
      shown.push_back(clue->stack);
      stacks.push_back({clue->what, frames_of(*clue)});
    };
    const bool at_origin = lies_at_origin(violation, evidence);
    add(at_origin ? evidence.origin : evidence.act);
    is_caught = !stacks.empty();
    std::ranges::for_each(evidence.others, add);
    constexpr std::ptrdiff_t kMostInjected = 3;
    std::for_each_n(evidence.injected.rbegin(),
                    std::min(std::ssize(evidence.injected), kMostInjected), add);
    for (const auto& hint : {evidence.last_seen, evidence.last_call, evidence.asked}) {
      if (!is_caught) add(hint);
    }
    add(at_origin ? evidence.act : evidence.origin);
    add(evidence.unmapped);
    return stacks;
  }

  std::string culprit(const Clue& clue) const {
    return culprit_among(frames_of(clue), clue.is_failure);
  }

 private:
  /// It starts at the subject's own code, and not in a container's.
  std::vector<Frame> frames_of(const Clue& clue) const {
    std::vector<Frame> frames =
        symbolize_ ? symbolize_(clue.stack, run_.modules) : std::vector<Frame>{};
    const auto own = std::ranges::find_if(frames, [&](const Frame& frame) {
      return !is_standard_library(frame) &&
             !(clue.is_host_free && short_name(frame).find('~') != std::string::npos);
    });
    if (own != frames.end()) frames.erase(frames.begin(), own);
    return frames;
  }

  const RunResult& run_;
  const Symbolizer& symbolize_;
};

}  // namespace

std::string short_name(const Frame& frame) {
  const bool is_python = frame.module.empty() && !frame.file.empty();
  std::string name = is_python ? frame.function.substr(0, frame.function.find(".<"))
                               : qualified_name(frame.function);
  const std::size_t last = name.rfind("::");
  const std::size_t before = last == std::string::npos ? last : name.rfind("::", last - 1);
  if (before != std::string::npos) name.erase(0, before + 2);
  // A part that the compiler has split off or cloned, as "grow.cold" in C.
  if (!is_python) name.erase(std::min(name.find('.'), name.size()));
  if (name.empty()) {
    name = fmt::format("{}+{:#x}", std::filesystem::path(frame.module).filename().string(),
                       frame.function_offset);
  }
  // It must be one word of a file of accepted findings.
  const auto is_odd = [](unsigned char c) {
    return (c >= 0x80 || std::isalnum(c) == 0) &&
           std::string_view("_:~.+-").find(char(c)) == std::string_view::npos;
  };
  std::ranges::replace_if(name, is_odd, '_');
  return name;
}

std::string culprit_among(const std::vector<Frame>& frames, bool skip_reporters) {
  const auto found = std::ranges::find_if(frames, [&](const Frame& frame) {
    const bool is_lambda = frame.function.starts_with("operator()");
    return !is_standard_library(frame) && !is_lambda && !(skip_reporters && is_reporter(frame));
  });
  return frames.empty() ? "any" : short_name(found != frames.end() ? *found : frames.front());
}

Diagnosis diagnose(const RunResult& run, const Violation& violation, const Symbolizer& symbolize) {
  const Diagnostician diagnostician(run, symbolize);
  Diagnosis diagnosis{diagnostician.cause_of(*root_of(run, violation)),
                      diagnostician.stacks_of(violation)};
  const Evidence evidence = evidence_of(run, violation);
  const std::vector<Clue>& injected = evidence.injected;
  if (evidence.act && violation.way.starts_with("cu"))
    diagnosis.caller = diagnostician.culprit(*evidence.act);
  for (std::size_t i = 0; i + 1 < injected.size(); ++i)
    diagnosis.earlier_causes.push_back(diagnostician.cause_of(injected[i]));
  return diagnosis;
}

std::optional<std::string> cause_in_relative(const RunResult& relative, const Violation& violation,
                                             const Symbolizer& symbolize) {
  for (const Violation& other : relative.violations) {
    if (explains(other, violation))
      return Diagnostician(relative, symbolize).cause_of(*root_of(relative, other));
  }
  return std::nullopt;
}

}  // namespace vmmref
