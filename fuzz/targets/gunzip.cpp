// The input is a gzip file, and also the contents of one.
#define ZLIB_CONST
#include <zlib.h>

#include "harness.h"
#include "trace/input.h"

namespace vmmref::fuzz {
namespace {

/// Low enough for a small input to reach each limit.
constexpr InputLimits kLimits{.max_bytes = 256 * KiB, .grace_bytes = 64 * KiB, .max_ratio = 256};

std::string gzip(std::string_view contents) {
  constexpr int kSmallWindowWithGzipWrapper = 9 + 16;
  z_stream stream{};
  if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, kSmallWindowWithGzipWrapper, 1,
                   Z_DEFAULT_STRATEGY) != Z_OK) {
    fail("zlib cannot start compressing", "");
  }
  std::string file(2 * contents.size() + 64, '\0');
  stream.next_in = reinterpret_cast<const Bytef*>(contents.data());
  stream.avail_in = static_cast<uInt>(contents.size());
  stream.next_out = reinterpret_cast<Bytef*>(file.data());
  stream.avail_out = static_cast<uInt>(file.size());
  if (deflate(&stream, Z_FINISH) != Z_STREAM_END) fail("zlib cannot finish compressing", "");
  file.resize(stream.total_out);
  deflateEnd(&stream);
  return file;
}

/// A mutation seldom gets past the checksum, so this is how varied good files are tried.
void require_members_join(std::string_view contents) {
  const std::size_t half = contents.size() / 2;
  const std::string file = gzip(contents.substr(0, half)) + gzip(contents.substr(half));
  try {
    if (gunzip_if_needed(file) != contents) fail("two gzip members give other contents", "");
  } catch (const InputError& error) {
    fail("a good gzip file is refused", error.what());
  }
}

}  // namespace

void test_one(std::string_view input) {
  require_members_join(input);
  const std::string output = gunzip_if_needed(std::string(input), kLimits);
  if (!input.starts_with("\x1f\x8b")) {
    if (output != input) fail("a file that is not gzip was changed", "");
  } else if (output.size() > kLimits.max_bytes ||
             output.size() > kLimits.grace_bytes + kLimits.max_ratio * input.size()) {
    fail("the output is beyond the limits", std::to_string(output.size()));
  }
}

}  // namespace vmmref::fuzz
