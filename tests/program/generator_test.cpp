#include "program/generate/generator.h"

#include <gtest/gtest.h>

#include <algorithm>

namespace vmmref {
namespace {

constexpr int kGenerated = 300;

/// How many programs for this library the predicate holds of.
template <class Predicate>
int programs_where(Profile::Library library, Predicate predicate) {
  library.units = {2 * MiB};
  library.calls = {Call::create};
  SeededChoices choices(3);
  int count = 0;
  for (int i = 0; i < kGenerated; ++i) {
    count += predicate(generate_program(choices, 40, {.library = library})) ? 1 : 0;
  }
  return count;
}

int programs_with(std::string_view verb, const Profile::Library& library) {
  return programs_where(library, [&](const Program& program) {
    return std::ranges::any_of(program.ops,
                               [&](const Op& op) { return declaration_of(op).verb == verb; });
  });
}

TEST(Generator, ASeedAlwaysGivesTheSameWellFormedProgram) {
  SeededChoices first(7);
  SeededChoices second(7);
  for (int i = 0; i < 50; ++i) {
    const Program program = generate_program(first, 40);
    EXPECT_EQ(to_text(program), to_text(generate_program(second, 40)));
    EXPECT_EQ(normalized(program).ops, program.ops);
  }
}

TEST(Generator, LeavesOutWhatALibraryLacks) {
  EXPECT_GT(programs_with("trim", {.lacks = {"pool_alloc"}}), 0);
  EXPECT_EQ(programs_with("trim", {.lacks = {"trim"}}), 0);
  EXPECT_GT(programs_with("release-pool", {.lacks = {"trim"}}), 0);
  EXPECT_EQ(programs_with("release-pool", {.lacks = {"pool_alloc"}}), 0);
  EXPECT_GT(programs_with("compact", {.lacks = {"reset_peaks"}}), 0);
  EXPECT_EQ(programs_with("compact", {.lacks = {"compact"}}), 0);
  EXPECT_GT(programs_with("reset-peaks", {.lacks = {"compact"}}), 0);
  EXPECT_EQ(programs_with("reset-peaks", {.lacks = {"reset_peaks"}}), 0);
}

TEST(Generator, InjectsNoFaultIntoASubjectThatAborts) {
  EXPECT_GT(programs_with("fail", {}), 0);
  EXPECT_EQ(programs_with("fail", {.limits = {.abort_on_oom = true}}), 0);
  EXPECT_EQ(programs_with("fail", {.limits = {.abort_on_error = true}}), 0);
}

TEST(Generator, GivesASubjectThatAbortsOnErrorsRoomInHalfOfItsPrograms) {
  const auto roomy = [](const Program& program) { return program.capacity_bytes >= 1 * GiB; };
  // Any subject meets a large device now and then.
  EXPECT_LT(programs_where({}, roomy), kGenerated / 50);
  EXPECT_EQ(programs_where({.limits = {.abort_on_oom = true}}, roomy), kGenerated);
  EXPECT_NEAR(programs_where({.limits = {.abort_on_error = true}}, roomy), kGenerated * 0.5,
              kGenerated * 0.1);
}

TEST(Generator, AsksForNoBytesOnlyOfASubjectThatAllowsIt) {
  const auto asks_for_nothing = [](const Program& program) {
    return std::ranges::any_of(program.ops, [](const Op& op) {
      const auto* alloc = std::get_if<op::Alloc>(&op);
      return alloc != nullptr && alloc->bytes == 0;
    });
  };
  EXPECT_GT(programs_where({}, asks_for_nothing), 0);
  EXPECT_EQ(programs_where({.limits = {.no_zero_size = true}}, asks_for_nothing), 0);
}

}  // namespace
}  // namespace vmmref
