#define ZLIB_CONST
#include "trace/gzip.h"

#include <fmt/core.h>
#include <zlib.h>

#include <algorithm>
#include <new>

#include "vmmref/program.h"
#include "vmmref/text.h"

namespace vmmref {

struct Gunzip::State {
  void check_growth() const {
    if (output_bytes > limits.max_bytes)
      throw InputError("the gzip data expands beyond the limit of " + size_text(limits.max_bytes));
    if (output_bytes <= limits.grace_bytes + limits.max_ratio * input_bytes) return;
    throw InputError(fmt::format(
        "the gzip data expands more than {}-fold, which is the limit; if you trust the file, "
        "decompress it first",
        limits.max_ratio));
  }

  /// Takes from the front of `input`, and gives out at most one chunk. True if that was full.
  bool step(std::string_view& input) {
    const auto offered = static_cast<uInt>(std::min<Bytes>(input.size(), GiB));
    stream.next_in = reinterpret_cast<const Bytef*>(input.data());
    stream.avail_in = offered;
    stream.next_out = reinterpret_cast<Bytef*>(chunk.data());
    stream.avail_out = static_cast<uInt>(chunk.size());
    const int status = inflate(&stream, Z_NO_FLUSH);
    if (status == Z_MEM_ERROR) throw std::bad_alloc();
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR) {
      throw InputError(fmt::format("the gzip data is corrupt ({})",
                                   stream.msg != nullptr ? stream.msg : zError(status)));
    }
    input.remove_prefix(offered - stream.avail_in);
    input_bytes += offered - stream.avail_in;
    output_bytes += chunk.size() - stream.avail_out;
    output(std::string_view(chunk).substr(0, chunk.size() - stream.avail_out));
    check_growth();
    is_in_member = status != Z_STREAM_END;
    if (!is_in_member) inflateReset(&stream);
    return is_in_member && stream.avail_out == 0;
  }

  const InputLimits& limits;
  Sink output;
  z_stream stream{};
  std::string chunk = std::string(64 * KiB, '\0');
  bool is_in_member = true;
  Bytes input_bytes = 0, output_bytes = 0, trailing_bytes = 0;
  bool has_junk = false;
};

Gunzip::Gunzip(const InputLimits& limits, Sink output)
    : state_(new State{limits, std::move(output)}) {
  constexpr int kGzipWrapper = 16;
  if (inflateInit2(&state_->stream, MAX_WBITS + kGzipWrapper) != Z_OK) throw std::bad_alloc();
}

Gunzip::~Gunzip() { inflateEnd(&state_->stream); }

void Gunzip::add(std::string_view input) {
  State& state = *state_;
  for (bool has_more = false; has_more || !input.empty(); has_more = state.step(input)) {
    if (state.is_in_member || (state.trailing_bytes == 0 && input.front() == '\x1f')) continue;
    // gzip itself accepts padding with zeros.
    state.has_junk |= input.find_first_not_of('\0') != std::string_view::npos;
    state.trailing_bytes += input.size();
    return;
  }
}

void Gunzip::finish() const {
  if (state_->is_in_member) throw InputError("the gzip data is truncated");
  if (!state_->has_junk) return;
  throw InputError(fmt::format("the gzip data is followed by {} bytes that are not gzip",
                               state_->trailing_bytes));
}

bool is_gzip(std::string_view bytes) { return bytes.starts_with("\x1f\x8b"); }

std::string gunzip_if_needed(std::string bytes, const InputLimits& limits) {
  if (!is_gzip(bytes)) return bytes;
  std::string output;
  Gunzip gunzip(limits, [&](std::string_view piece) { output += piece; });
  gunzip.add(bytes);
  gunzip.finish();
  return output;
}

}  // namespace vmmref
