#include "program/binary/binary.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "every_statement.h"
#include "program/generate/generator.h"

namespace vmmref {
namespace {

using namespace std::string_literals;

/// FNV-1a of the text of 3,000 programs, each read from the prefix and then random bytes.
std::uint64_t digest_of_random_inputs(const std::string& prefix) {
  SeededChoices choices(1);
  std::uint64_t digest = 0xcbf29ce484222325;
  for (int input = 0; input < 3000; ++input) {
    std::string bytes = prefix;
    for (std::uint64_t left = choices.below(200); left != 0; --left) {
      // Escapes and small values are where a reader has its special cases.
      const std::uint64_t byte = choices.below(320);
      bytes += static_cast<char>(byte < 256 ? byte : byte < 264 ? 0xff : byte % 2);
    }
    for (const char c : to_text(from_binary(bytes))) {
      digest = (digest ^ static_cast<unsigned char>(c)) * 0x100000001b3;
    }
  }
  return digest;
}

TEST(ProgramBinary, LeavesOutWhatHasNoCode) {
  const Program program = parse_program("vmmref-program 1\nconfigure a:1\ntrim");
  EXPECT_EQ(from_binary(to_binary(program)).ops, std::vector<Op>{op::Maintain{}});
}

TEST(ProgramBinary, KeepsEverythingButNamesExpectationsAndLimits) {
  const Program program = parse_program(kEverything);
  Program kept = without_expectations(program);
  kept.limits = {};
  EXPECT_EQ(to_text(from_binary(to_binary(program))), to_text(kept));
}

TEST(ProgramBinary, InputsWithoutTheMarkerKeepTheirReleasedMeaning) {
  EXPECT_EQ(
      to_text(from_binary("\x02\x08\x00\x01\x0c\x01\x23\x0a\x00\x01\x0d\x05\x02\x01\x00\x02\x00"s)),
      "vmmref-program 1\ncapacity 8MiB\ndriver descending\nconfig small_pool_threshold:1MiB\n"
      "alloc b0 1572865 movable stream=1\nfail cuMemCreate 2+\nfree b0\n");
  // Computed with the last release that had no marker.
  EXPECT_EQ(digest_of_random_inputs(""), 0xbd11dafef48ce332U);
}

TEST(ProgramBinary, MarkedInputsKeepTheirMeaningWhenCodesAreAdded) {
  const std::string marker = "vmmref-binary\x13\x17";
  EXPECT_EQ(to_text(from_binary(marker + "\x00\x08\x00\x00"
                                         "\x80\x02\x00\x00\x00\x00\x01"
                                         "\x82\x02\x00\x00\x00\x01"
                                         "\x89\x00\x00"
                                         "\x91"
                                         "\x92\x03\x01"s)),
            "vmmref-program 1\ncapacity 8MiB\nalloc b0 2MiB pool=1\nprobe 2MiB pool=1\n"
            "release-pool 1\nsettle\nrepeat 3 last=2\n");
  EXPECT_EQ(digest_of_random_inputs(marker), 0x2bbcc68925566725U);
}

TEST(ProgramBinary, BytesPickOnlyAmongTheCodesThatTheMarkerCounts) {
  const std::string body = "\x00\x08\x00\x00\x91"s;
  EXPECT_EQ(from_binary("vmmref-binary\x12\x17" + body).ops, std::vector<Op>{op::Settle{}});
  EXPECT_EQ(from_binary("vmmref-binary\x11\x17" + body).ops, std::vector<Op>{op::Alloc{}});
}

TEST(ProgramBinary, AnInputOfALaterVersionIsNotMisread) {
  const std::string body = "\x00\x08\x00\x00\x91"s;
  EXPECT_TRUE(from_binary("vmmref-binary\x7f\x17" + body).ops.empty());
  EXPECT_TRUE(from_binary("vmmref-binary\x13\x7f" + body).ops.empty());
}

TEST(ProgramBinary, TheFuzzersMarkedSeedsHaveWhatUnmarkedOnesCannot) {
  std::set<std::string_view> verbs;
  for (const auto& seed :
       std::filesystem::directory_iterator(VMMREF_SOURCE_DIR "/fuzz/corpus/allocator")) {
    std::ostringstream bytes;
    bytes << std::ifstream(seed.path(), std::ios::binary).rdbuf();
    for (const Op& op : from_binary(bytes.str()).ops) verbs.insert(declaration_of(op).verb);
  }
  for (const char* verb : {"release-pool", "settle", "repeat"})
    EXPECT_EQ(verbs.count(verb), 1U) << verb;
}

}  // namespace
}  // namespace vmmref
