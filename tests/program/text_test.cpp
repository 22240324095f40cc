#include <gtest/gtest.h>

#include "program/binary.h"
#include "program/generator.h"
#include "support/settings.h"

namespace vmmref {
namespace {

constexpr std::string_view kEverything = R"(vmmref-program 1
capacity 8MiB
driver unusable=3MiB addresses=1GiB descending no-vmm
config native_compact:True,limit:7MiB
alloc a 3MiB movable stream=1 device=1
probe 1000 stream=2
use a
use a stream=0 offset=77
pin a
unpin a
finish stream=1 device=1
sync stream=0
retire stream=3
trim
compact device=1
reset-peaks
dry-run
alloc b 18446744073709551615
expect oom cause=device-full max_free=1.5MiB retries=0
fail cuMemCreate 1+
fail any 300 code=CUDA_ERROR_ILLEGAL_ADDRESS
fail cuMemMap 2 code=46
heal
occupy 2MiB device=1
free a after=40ms
free b on-oom
expect violation free-index
)";

TEST(ProgramText, EveryStatementIsPrintedAsItWasRead) {
  const Program program = parse_program(kEverything);
  EXPECT_EQ(to_text(program), kEverything);
  EXPECT_EQ(program.ops[0], Op(op::Alloc{0, 3 * MiB, 1, 1, true}));
  EXPECT_EQ(program.lines[0], 5U);
  EXPECT_EQ(device_count(program), 2);
}

TEST(ProgramBinary, KeepsEverythingButNamesAndExpectations) {
  Program program = normalized(parse_program(kEverything));
  std::erase_if(program.ops, [](const Op& op) { return std::holds_alternative<op::Expect>(op); });
  EXPECT_EQ(to_text(from_binary(to_binary(program))), to_text(program));
}

TEST(ProgramBinary, HasAFixedLayout) {
  // Stored corpora depend on it.
  using namespace std::string_view_literals;
  EXPECT_EQ(to_text(from_binary(
                "\x02\x08\x00\x01\x0c\x01\x23\x0a\x00\x01\x0d\x05\x02\x01\x00\x02\x00"sv)),
            "vmmref-program 1\ncapacity 8MiB\ndriver descending\nconfig small_pool_threshold:1MiB\n"
            "alloc b0 1572865 movable stream=1\nfail cuMemCreate 2+\nfree b0\n");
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

TEST(Generator, ASeedAlwaysGivesTheSameWellFormedProgram) {
  SeededChoices first(7);
  SeededChoices second(7);
  for (int i = 0; i < 50; ++i) {
    const Program program = generate_program(first, 40);
    EXPECT_EQ(to_text(program), to_text(generate_program(second, 40)));
    EXPECT_EQ(normalized(program).ops, program.ops);
  }
}

}  // namespace
}  // namespace vmmref
