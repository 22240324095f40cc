#include "trace/load.h"

#include <fmt/core.h>

#include <new>
#include <utility>

#include "program/text_file.h"
#include "trace/input.h"
#include "trace/json.h"
#include "trace/paddle_table.h"
#include "trace/pickle.h"
#include "trace/rmm_log.h"
#include "trace/table.h"
#include "trace/torch_snapshot.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

Loaded from_trace(std::string format, Trace trace) {
  Program program = to_program(trace);
  return {std::move(format), std::move(program), std::move(trace)};
}

/// UTF-16 may come without its mark. Our formats start in ASCII, so every other byte is then zero.
void mark_utf16(std::string& bytes) {
  if (bytes.size() < 4) return;
  const auto is_zero = [&](std::size_t i) { return bytes[i] == '\0'; };
  if (is_zero(0) != is_zero(2) || is_zero(1) != is_zero(3) || is_zero(0) == is_zero(1)) return;
  bytes.insert(0, is_zero(0) ? "\xfe\xff" : "\xff\xfe");
}

/// Only UTF-16 is worth a copy of what may be gigabytes.
std::string json_text(std::string bytes) {
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.erase(0, 3);
  if (looks_like_json(bytes)) return bytes;
  return normalize_text(bytes);
}

struct FirstStatement {
  std::size_t line = 0;
  /// Empty if there are only blank lines and comments.
  std::string_view text;
};

FirstStatement first_statement(std::string_view text) {
  FirstStatement first;
  while (!text.empty() && first.text.empty()) {
    const std::string_view line = take_line(text);
    first = {first.line + 1, trim_space(line.substr(0, line.find('#')))};
  }
  return first;
}

std::string_view other_format(std::string_view bytes) {
  if (bytes.starts_with("BZh")) return "compressed with bzip2; decompress it first";
  if (bytes.starts_with("\xfd\x37zXZ")) return "compressed with xz; decompress it first";
  if (bytes.starts_with("\x28\xb5\x2f\xfd")) return "compressed with zstd; decompress it first";
  if (is_gzip(bytes)) return "gzipped twice; decompress it first";
  if (bytes.starts_with("\xd0\xcf\x11\xe0")) return "an Office document; save the table as CSV";
  if (bytes.starts_with("version https://git-lfs")) return "a Git LFS pointer; run git lfs pull";
  if (bytes.size() > 262 && bytes.substr(257, 5) == "ustar")
    return "a tar archive; unpack it first";
  return {};
}

[[noreturn]] void refuse_format(std::string_view bytes, const FirstStatement& first) {
  std::string_view other = other_format(bytes);
  if (other.empty() && first.text.find('\0') != std::string_view::npos) {
    other = "binary data in no known format";
  }
  throw InputError(fmt::format(
      "{}. vmmref reads, gzipped or not: a program, which starts with 'vmmref-program 1'; a "
      "PyTorch "
      "memory snapshot, as a pickle or JSON; RMM's log, with the columns Action, Pointer and Size; "
      "and Paddle's allocation table, with the columns Is_Allocate, Seq_ID and Req_Size",
      other.empty()
          ? fmt::format("line {}: no known format starts with {}", first.line, quote(first.text))
          : fmt::format("it is {}", other)));
}

enum class FileFormat : std::uint8_t { program, pickle, json, rmm_log, paddle_table };

/// Looks only at the start.
FileFormat format_of(std::string_view bytes) {
  if (looks_like_pickle(bytes)) return FileFormat::pickle;
  std::string head(bytes.substr(0, table::kHeadBytes));
  mark_utf16(head);
  head = normalize_text(head);
  if (looks_like_json(head)) return FileFormat::json;
  const FirstStatement first = first_statement(head);
  if (lower_case(first.text).starts_with("vmmref-program")) return FileFormat::program;
  if (looks_like_rmm_log(head)) return FileFormat::rmm_log;
  if (looks_like_paddle_table(head)) return FileFormat::paddle_table;
  if (first.text.empty()) return FileFormat::program;
  refuse_format(bytes, first);
}

Loaded load_any(std::string bytes, std::optional<int> device, SettingsOf settings,
                const ReadProgress& progress) {
  const FileFormat format = format_of(bytes);
  if (format != FileFormat::pickle) mark_utf16(bytes);
  if (format == FileFormat::pickle || format == FileFormat::json) {
    const Document document = format == FileFormat::pickle
                                  ? read_pickle(std::exchange(bytes, {}), progress)
                                  : read_json(json_text(std::exchange(bytes, {})), progress);
    return from_trace("PyTorch snapshot", import_torch_snapshot(document, device));
  }
  if (device.value_or(0) != 0) {
    throw InputError(fmt::format(
        "--device picks one of a trace's devices, and {}",
        format == FileFormat::program ? "a program names its own" : "this table has only one"));
  }
  if (format == FileFormat::program) return {"program", parse_program(bytes, settings)};
  bytes = normalize_text(bytes);
  if (format == FileFormat::rmm_log) return from_trace("RMM log", import_rmm_log(bytes, progress));
  return from_trace("Paddle table", import_paddle_table(bytes, progress));
}

}  // namespace

Loaded load_bytes(std::string bytes, std::optional<int> device, SettingsOf settings,
                  const ReadProgress& progress) {
  try {
    return load_any(std::move(bytes), device, settings, progress);
  } catch (const std::bad_alloc&) {
    throw InputError("its data does not fit in this machine's memory");
  }
}

Loaded load_file(const std::string& path, std::optional<int> device, SettingsOf settings,
                 const ReadProgress& progress) {
  std::string bytes = read_input(path, {}, format_of);
  try {
    return load_bytes(std::move(bytes), device, settings, progress);
  } catch (const InputError& error) {
    throw InputError((path == "-" ? "standard input" : printable(path)) + ": " + error.what());
  }
}

}  // namespace vmmref
