#include "trace/input.h"

#include <gtest/gtest.h>
#include <unistd.h>
#include <zlib.h>

#include <cstdio>
#include <fstream>

#include "trace/pickle_writer.h"

namespace vmmref::test {
namespace {

std::string gzip(std::string plain) {
  z_stream stream{};
  deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, plain.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(plain.data());
  stream.avail_in = static_cast<uInt>(plain.size());
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = static_cast<uInt>(packed.size());
  EXPECT_EQ(deflate(&stream, Z_FINISH), Z_STREAM_END);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

struct TempFile {
  explicit TempFile(const std::string& bytes) { std::ofstream(path, std::ios::binary) << bytes; }
  ~TempFile() { std::remove(path.c_str()); }

  const std::string path = testing::TempDir() + "vmmref-input-" + std::to_string(getpid());
};

TEST(Input, ReadsPlainAndGzippedFilesAlike) {
  std::string text;
  for (int i = 0; i < 50'000; ++i) text += std::to_string(i) + '\0';
  EXPECT_EQ(read_input(TempFile(text).path), text);
  EXPECT_EQ(read_input(TempFile(gzip(text)).path), text);
}

TEST(Input, ReadsStandardInputForADash) {
  const TempFile file(gzip("piped"));
  ASSERT_NE(std::freopen(file.path.c_str(), "rb", stdin), nullptr);
  EXPECT_EQ(read_input("-"), "piped");
  EXPECT_TRUE(is_refused([] { read_input("-"); }, "standard input: it is empty"));
}

TEST(Input, NamesTheFileAndTheCause) {
  EXPECT_TRUE(is_refused([] { read_input("no\033such"); }, "'no\\x1bsuch': No such file"));
  EXPECT_TRUE(is_refused([] { read_input(VMMREF_SOURCE_DIR); }, "a folder"));
  EXPECT_TRUE(is_refused([] { read_input(TempFile("").path); }, "it is empty"));
  EXPECT_TRUE(is_refused([] { read_input(TempFile(gzip("")).path); }, "it is empty"));
}

TEST(Input, RefusesAFileAboveTheLimit) {
  const TempFile file(std::string(1025, 'x'));
  EXPECT_EQ(read_input(file.path, {.max_bytes = 1025}).size(), 1025U);
  EXPECT_TRUE(is_refused([&] { read_input(file.path, {.max_bytes = KiB}); }, "limit of 1KiB"));
  EXPECT_TRUE(is_refused([] { read_input("/dev/zero", {.max_bytes = MiB}); }, "limit of 1MiB"));
}

TEST(Gunzip, JoinsMembersAndAllowsPadding) {
  EXPECT_EQ(gunzip_if_needed(gzip("one ") + gzip("") + gzip("two") + std::string(9, '\0')),
            "one two");
  EXPECT_TRUE(is_refused([] { gunzip_if_needed(gzip("one") + "junk"); }, "followed by 4 bytes"));
}

TEST(Gunzip, RefusesEveryTruncation) {
  const std::string whole = gzip("some text, and some more text");
  for (std::size_t size = 2; size < whole.size(); ++size) {
    EXPECT_TRUE(is_refused([&] { gunzip_if_needed(whole.substr(0, size)); }, "truncated")) << size;
  }
}

TEST(Gunzip, RefusesAWrongChecksum) {
  std::string packed = gzip("some text");
  packed[packed.size() - 8] ^= 1;
  EXPECT_TRUE(is_refused([&] { gunzip_if_needed(packed); }, "corrupt"));
}

TEST(Gunzip, StopsABombBySizeAndByRatio) {
  const std::string bomb = gzip(std::string(4 * MiB, '\0'));
  EXPECT_EQ(gunzip_if_needed(bomb).size(), 4 * MiB);
  EXPECT_TRUE(is_refused([&] { gunzip_if_needed(bomb, {.max_bytes = MiB}); }, "limit of 1MiB"));
  EXPECT_TRUE(is_refused([&] { gunzip_if_needed(bomb, {.grace_bytes = MiB}); }, "256-fold"));
}

}  // namespace
}  // namespace vmmref::test
