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
  if (bytes.starts_with("\x1f\x8b")) return "gzipped twice; decompress it first";
  if (bytes.starts_with("\xd0\xcf\x11\xe0")) return "an Office document; save the table as CSV";
  if (bytes.starts_with("version https://git-lfs")) return "a Git LFS pointer; run git lfs pull";
  if (bytes.size() > 262 && bytes.substr(257, 5) == "ustar")
    return "a tar archive; unpack it first";
  return {};
}

[[noreturn]] void refuse_format(std::string_view bytes, const FirstStatement& first) {
  const std::string_view other = other_format(bytes);
  throw InputError(fmt::format(
      "{}. vmmref reads, gzipped or not: a program, which starts with 'vmmref-program 1'; a "
      "PyTorch "
      "memory snapshot, as a pickle or JSON; RMM's log, with the columns Action, Pointer and Size; "
      "and Paddle's allocation table, with the columns Is_Allocate, Seq_ID and Req_Size",
      other.empty()
          ? fmt::format("line {}: no known format starts with {}", first.line, quote(first.text))
          : fmt::format("it is {}", other)));
}

Loaded load_any(std::string bytes, std::optional<int> device, SettingsOf settings,
                const ReadProgress& progress) {
  const auto from_snapshot = [&](const Document& document) {
    return from_trace("PyTorch snapshot", import_torch_snapshot(document, device));
  };
  const auto from_table = [&](std::string format, auto import) {
    if (device.value_or(0) != 0) {
      throw InputError("--device picks one of a snapshot's devices, and this table has only one");
    }
    bytes = normalize_text(bytes);
    return from_trace(std::move(format), import(bytes, progress));
  };

  if (looks_like_pickle(bytes)) {
    const Document document = read_pickle(std::exchange(bytes, {}), progress);
    return from_snapshot(document);
  }
  mark_utf16(bytes);
  const std::string head = normalize_text(std::string_view(bytes).substr(0, table::kHeadBytes));
  if (looks_like_json(head)) {
    const Document document = read_json(json_text(std::move(bytes)), progress);
    return from_snapshot(document);
  }
  const FirstStatement first = first_statement(head);
  if (!lower_case(first.text).starts_with("vmmref-program")) {
    if (looks_like_rmm_log(head)) return from_table("RMM log", import_rmm_log);
    if (looks_like_paddle_table(head)) return from_table("Paddle table", import_paddle_table);
    if (!first.text.empty()) refuse_format(bytes, first);
  }
  Program program = parse_program(bytes, settings);
  if (device.value_or(0) != 0) {
    throw InputError("--device picks one of a trace's devices, and a program names its own");
  }
  return {"program", std::move(program)};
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
  std::string bytes = read_input(path);
  try {
    return load_bytes(std::move(bytes), device, settings, progress);
  } catch (const InputError& error) {
    throw InputError((path == "-" ? "standard input" : printable(path)) + ": " + error.what());
  }
}

}  // namespace vmmref
