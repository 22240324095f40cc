// The text of an `expect` line, after its verb.
#include <fmt/core.h>

#include "program/invariant.h"
#include "program/statement.h"
#include "program/words.h"
#include "vmmref/oom_report.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

std::string_view cause_named(std::string_view word) {
  using Cause = OomReport::Cause;
  std::array<std::string_view, 4> names;
  for (std::size_t i = 0; i < names.size(); ++i) names.at(i) = name_of(static_cast<Cause>(i));
  return names.at(one_of("cause", word, names));
}

void read_claims(Statement& line, std::vector<op::Expect::Claim>& claims) {
  for (std::size_t i = 0; i < kFigureWords.size(); ++i) {
    const auto figure = static_cast<op::Expect::Figure>(i);
    for (std::size_t j = 0; j < kRelationWords.size(); ++j) {
      const auto value = is_size(figure) ? line.size_option(kFigureWords[i], kRelationWords[j])
                                         : line.count_option(kFigureWords[i], kRelationWords[j]);
      if (value) claims.push_back({figure, *value, static_cast<op::Expect::Relation>(j)});
    }
  }
}

}  // namespace

void read_expect(Statement& line, Op& op) {
  using Outcome = op::Expect::Outcome;
  auto& expect = std::get<op::Expect>(op);
  expect.outcome =
      static_cast<Outcome>(one_of("outcome", line.word("what to expect"), kOutcomeWords));
  if (expect.outcome == Outcome::violation) {
    expect.name =
        kInvariantNames.at(one_of("invariant", line.word("the invariant"), kInvariantNames));
    return;
  }
  line.join_bounds();
  if (const auto cause = expect.outcome == Outcome::oom ? line.option("cause") : std::nullopt) {
    expect.name = cause_named(*cause);
  }
  read_claims(line, expect.claims);
}

void print_expect(const Op& op, std::string& text) {
  const auto& expect = std::get<op::Expect>(op);
  text += fmt::format(" {}", word_for(kOutcomeWords, expect.outcome));
  if (!expect.name.empty())
    text += (expect.outcome == op::Expect::Outcome::oom ? " cause=" : " ") + expect.name;
  for (const op::Expect::Claim& claim : expect.claims) {
    text += fmt::format(
        " {}{}{}", word_for(kFigureWords, claim.figure), word_for(kRelationWords, claim.relation),
        is_size(claim.figure) ? size_text(claim.value) : std::to_string(claim.value));
  }
}

}  // namespace vmmref
