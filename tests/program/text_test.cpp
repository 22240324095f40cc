#include <gtest/gtest.h>

#include "every_statement.h"
#include "support/settings.h"
#include "vmmref/program.h"

namespace vmmref {
namespace {

TEST(ProgramText, EveryStatementIsPrintedAsItWasRead) {
  const Program program = parse_program(kEverything);
  EXPECT_EQ(to_text(program), kEverything);
  EXPECT_EQ(program.ops[0], Op(op::Alloc{0, 3 * MiB, 1, 1, true}));
  EXPECT_EQ(program.lines[0], 6U);
  EXPECT_EQ(device_count(program), 2);
}

TEST(ProgramText, ABoundMayHaveSpacesAroundItsSign) {
  using Expect = op::Expect;
  const Op expected =
      Expect{.claims = {{Expect::Figure::reserved, 4 * MiB, Expect::Relation::at_most},
                        {Expect::Figure::retries, 1, Expect::Relation::at_least}}};
  for (const std::string claims : {"reserved<=4MiB retries>=1", "retries >= 1 Reserved <= 4 MiB",
                                   "reserved<= 4MiB retries >=1"}) {
    EXPECT_EQ(parse_program("vmmref-program 1\nexpect ok " + claims).ops.at(0), expected) << claims;
  }
}

TEST(ProgramText, EachLimitSetsItsOwnField) {
  EXPECT_EQ(parse_limits("no-zero-size"), Limits{.no_zero_size = true});
  EXPECT_EQ(parse_limits("abort-on-error"), Limits{.abort_on_error = true});
}

TEST(ProgramText, IsReadAsEditorsSaveAndPeopleTypeIt) {
  const std::string clean =
      "vmmref-program 1\ncapacity 8MiB\nalloc a 3MiB movable stream=1\nfree a after=4ms\n";
  std::string utf16 = "\xff\xfe";
  for (const char c : clean) utf16 += {c, '\0'};
  for (const std::string& text :
       {utf16,
        std::string("\xef\xbb\xbf# title\r\n\r\nvmmref-program 1\r\ncapacity 8mb\r\nalloc a 3M "
                    "stream=1 movable\r\nfree a after=4ms"),
        std::string("VMMREF-PROGRAM 1\r  Capacity\t8 MiB # note\rALLOC a 3\xc2\xa0MiB Movable "
                    "Stream = 1\rFree a after=4 ms \r")}) {
    EXPECT_EQ(to_text(parse_program(text)), clean);
  }
}

TEST(ProgramText, ANameIsFreeAgainAfterAFreeOrAnExpectedFailure) {
  const Program program = parse_program(
      "vmmref-program 1\nalloc a 1\nfree a\nalloc a 2\nexpect oom\nalloc a 3\nfree a");
  EXPECT_EQ(program.ops.back(), Op(op::Free{2}));
}

TEST(ProgramText, AnErrorNamesTheLineAndTheCause) {
  const std::pair<const char*, const char*> cases[] = {
      {"allok a 1", "line 2: unknown operation 'allok'; use one of: alloc, free"},
      {"alloc a", "the size, after the block's name, is missing"},
      {"alloc a 3MiBs", "'3MiBs' is not a size"},
      {"alloc a 1 moveable",
       "unexpected 'moveable'; allowed here: device= stream= movable pool= pinned"},
      {"alloc a 1 stream=1 stream=2", "stream is given twice"},
      {"alloc a 1 device=16", "device must be a whole number from 0 to 15"},
      {"alloc a 1\nalloc a 1", "line 3: block 'a' is still allocated"},
      {"alloc a 1\nfree a\nfree a", "line 4: block 'a' has been freed"},
      {"free \x1b[31m", "no block is named '\\x1b[31m'"},
      {"alloc \x1b[31m 1", "cannot name a block"},
      {"alloc a 1\npin a", "only a movable block"},
      {"alloc a 1 movable\nunpin a", "not pinned"},
      {"alloc a 9\nuse a stream=1 offset=9", "outside the block"},
      {"alloc a 1\nfree a after=4", "in milliseconds"},
      {"fail cuMemCreat 1", "unknown driver call 'cuMemCreat'; use one of: any,"},
      {"fail any 0", "counted from 1"},
      {"fail any 1 code=CUDA_SUCCESS", "is not an error code"},
      {"expect violation tidy", "unknown invariant 'tidy'"},
      {"expect ok max_fre=1", "unexpected 'max_fre=1'"},
      {"expect ok reserved<4MiB", "a bound is written with <=, not with a bare <"},
      {"expect ok retries > 1", "a bound is written with >="},
      {"expect ok retries<=1 retries<=2", "retries<= is given twice"},
      {"alloc a 1 stream<=1", "unexpected 'stream<=1'"},
      {"probe 1 pool=1025", "pool must be a whole number from 0 to 1024"},
      {"release-pool 0", "pools are numbered from 1"},
      {"repeat 2", "there is no operation before it"},
      {"trim\nrepeat", "the number of repeats is missing"},
      {"trim\nrepeat 65537", "from 0 to 65536"},
      {"trim\nrepeat 2 last=0", "1 or more"},
      {"trim\nrepeat 2 last=2", "last must be from 1 to 1, the number of operations before it"},
      {"trim\ncapacity 1MiB", "use occupy"},
      {"capacity 3TiB", "at most 2TiB"},
      {"config segment_size_mb:1", "line 2: segment_size_mb must be"},
      {"heal now", "the line should end there"}};
  const auto error_of = [](const std::string& text) -> std::string {
    try {
      parse_program(text);
    } catch (const InputError& error) {
      return error.what();
    }
    return "no error";
  };
  for (const auto& [text, message] : cases) {
    const std::string got = error_of(std::string("vmmref-program 1\n") + text);
    EXPECT_TRUE(mentions(got, message)) << text << " gave " << got;
  }
  EXPECT_TRUE(mentions(error_of("vmmref-program 2"), "version 1, not '2'"));
  EXPECT_TRUE(mentions(error_of("alloc a 1"), "starts with 'vmmref-program 1'"));
  EXPECT_TRUE(mentions(error_of("# only this\n"), "there is no program"));
}

}  // namespace
}  // namespace vmmref
