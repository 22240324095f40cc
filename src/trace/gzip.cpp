#define ZLIB_CONST
#include <fmt/core.h>
#include <zlib.h>

#include <algorithm>
#include <new>
#include <string_view>

#include "trace/input.h"
#include "vmmref/program.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

class Inflater {
 public:
  Inflater() {
    constexpr int kGzipWrapper = 16;
    if (inflateInit2(&stream_, MAX_WBITS + kGzipWrapper) != Z_OK) throw std::bad_alloc();
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream_); }

  /// Takes from the front of `input` and adds at most one chunk to `output`. True at the end of a
  /// member, after which the next call starts another.
  bool step(std::string_view& input, std::string& output) {
    const auto offered = static_cast<uInt>(std::min<Bytes>(input.size(), GiB));
    stream_.next_in = reinterpret_cast<const Bytef*>(input.data());
    stream_.avail_in = offered;
    stream_.next_out = reinterpret_cast<Bytef*>(chunk_.data());
    stream_.avail_out = static_cast<uInt>(chunk_.size());
    check(inflate(&stream_, Z_NO_FLUSH));
    input.remove_prefix(offered - stream_.avail_in);
    output.append(chunk_, 0, chunk_.size() - stream_.avail_out);
    if (status_ != Z_STREAM_END) return false;
    check(inflateReset(&stream_));
    return true;
  }

 private:
  void check(int status) {
    status_ = status;
    if (status == Z_OK || status == Z_STREAM_END) return;
    if (status == Z_MEM_ERROR) throw std::bad_alloc();
    // There is always room for output, so only input can be lacking.
    if (status == Z_BUF_ERROR) throw InputError("the gzip data is truncated");
    throw InputError(fmt::format("the gzip data is corrupt ({})",
                                 stream_.msg != nullptr ? stream_.msg : zError(status)));
  }

  z_stream stream_{};
  int status_ = Z_OK;
  std::string chunk_ = std::string(64 * KiB, '\0');
};

void check_growth(Bytes input_bytes, Bytes output_bytes, const InputLimits& limits) {
  if (output_bytes > limits.max_bytes) {
    throw InputError("the gzip data expands beyond the limit of " + size_text(limits.max_bytes));
  }
  if (output_bytes > limits.grace_bytes + limits.max_ratio * input_bytes) {
    throw InputError(fmt::format(
        "the gzip data expands more than {}-fold, which is the limit; if you trust the file, "
        "decompress it first",
        limits.max_ratio));
  }
}

/// The last member's size modulo 2^32, by its own account: good enough to reserve memory by.
Bytes claimed_bytes(std::string_view gzip) {
  Bytes bytes = 0;
  for (std::size_t i = 1; i <= 4 && i <= gzip.size(); ++i) {
    bytes = bytes << 8 | static_cast<unsigned char>(gzip[gzip.size() - i]);
  }
  return bytes;
}

}  // namespace

bool is_gzip(std::string_view bytes) { return bytes.starts_with("\x1f\x8b"); }

std::string gunzip_if_needed(std::string bytes, const InputLimits& limits,
                             const HeadCheck& check_head) {
  if (!is_gzip(bytes)) return bytes;
  constexpr Bytes kPlausibleRatio = 32;
  std::string output;
  output.reserve(std::min(claimed_bytes(bytes), kPlausibleRatio * bytes.size()));

  Inflater inflater;
  std::string_view rest = bytes;
  for (bool more = true; more;) {
    const bool had_head = output.size() >= MiB;
    more = !inflater.step(rest, output) || is_gzip(rest);
    if (check_head && !had_head && output.size() >= MiB) check_head(output);
    check_growth(bytes.size() - rest.size(), output.size(), limits);
  }
  // gzip itself accepts padding with zeros.
  if (rest.find_first_not_of('\0') != std::string_view::npos) {
    throw InputError(
        fmt::format("the gzip data is followed by {} bytes that are not gzip", rest.size()));
  }
  return output;
}

}  // namespace vmmref
