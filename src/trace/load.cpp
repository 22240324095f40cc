#include "trace/load.h"

#include <fmt/core.h>

#include <new>
#include <utility>

#include "program/text_file.h"
#include "trace/document/json.h"
#include "trace/document/pickle.h"
#include "trace/input.h"
#include "trace/message/log_reader.h"
#include "trace/table/paddle_table.h"
#include "trace/table/rmm_log.h"
#include "trace/table/table.h"
#include "trace/torch/torch_plot.h"
#include "trace/torch/torch_profile.h"
#include "trace/torch/torch_snapshot.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

Loaded from_traces(std::string format, std::vector<Trace> traces) {
  Loaded loaded{std::move(format), {}, std::move(traces.front())};
  traces.erase(traces.begin());
  std::erase_if(traces, [](const Trace& trace) { return trace.failures.empty(); });
  loaded.other_traces = std::move(traces);
  return loaded;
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

constexpr std::string_view kFormats =
    "a program, which starts with 'vmmref-program 1'; a PyTorch memory snapshot, as a pickle, as "
    "JSON or in the page of trace_plot; the JSON of PyTorch's profiler; RMM's log, with the "
    "columns Action, Pointer and Size; and Paddle's allocation table, with the columns "
    "Is_Allocate, Seq_ID and Req_Size";

enum class FileFormat : std::uint8_t { program, pickle, json, plot, rmm_log, paddle_table, text };

std::string head_as_text(std::string_view bytes, std::size_t most_bytes = table::kHeadBytes) {
  std::string head(bytes.substr(0, most_bytes));
  mark_utf16(head);
  return normalize_text(head);
}

/// Looks only at the start. Refuses what is in no known format, unless it is text and may be.
FileFormat format_of(std::string_view bytes, bool may_be_text = false) {
  if (looks_like_pickle(bytes)) return FileFormat::pickle;
  const std::string head = head_as_text(bytes);
  if (looks_like_json(head)) return FileFormat::json;
  const FirstStatement first = first_statement(head);
  if (lower_case(first.text).starts_with("vmmref-program")) return FileFormat::program;
  if (looks_like_torch_plot(head)) return FileFormat::plot;
  if (looks_like_rmm_log(head)) return FileFormat::rmm_log;
  if (looks_like_paddle_table(head)) return FileFormat::paddle_table;
  if (first.text.empty()) return may_be_text ? FileFormat::text : FileFormat::program;
  std::string_view other = other_format(bytes);
  if (other.empty() && may_be_text) return FileFormat::text;
  if (other.empty() && first.text.find('\0') != std::string_view::npos)
    other = "binary data in no known format";
  throw InputError(fmt::format(
      "{}. vmmref reads, gzipped or not: {}",
      other.empty()
          ? fmt::format("line {}: no known format starts with {}", first.line, quote(first.text))
          : fmt::format("it is {}", other),
      kFormats));
}

/// A log may be JSON too, or start as if it were.
bool may_be_log(std::string_view bytes) {
  const FileFormat format = format_of(bytes, true);
  if (format != FileFormat::json) return format == FileFormat::text;
  const std::string head = head_as_text(bytes, MiB);
  const auto has = [&](const char* key) { return head.find(key) != std::string::npos; };
  return !has("\"device_traces\"") && !has("\"traceEvents\"") && !has("\"allocator_settings\"") &&
         !(has("\"blocks\"") && has("\"address\""));
}

/// Gives the reader its pieces as UTF-8. `head` is the start of them.
Sink log_sink(LogReader& reader, std::string_view head, const ReadProgress& progress) {
  std::string mark(head.substr(0, 4));
  mark_utf16(mark);
  mark.resize(mark.starts_with("\xff\xfe") || mark.starts_with("\xfe\xff") ? 2 : 0);
  return [&reader, mark, held = mark, ticker = ProgressTicker(progress, 0),
          done = Bytes{0}](std::string_view piece) mutable {
    ticker.tick(done += piece.size());
    if (mark.empty()) return reader.add(piece);
    held += piece;
    reader.add(normalize_text(held));
    held = mark + held.substr(held.size() / 2 * 2);
  };
}

Loaded load_any(std::string bytes, std::optional<int> device, SettingsOf settings,
                const ReadProgress& progress) try {
  FileFormat format = format_of(bytes);
  if (format != FileFormat::pickle) mark_utf16(bytes);
  if (format == FileFormat::plot) {
    bytes = pickle_in_torch_plot(normalize_text(bytes));
    format = FileFormat::pickle;
  }
  if (format == FileFormat::pickle || format == FileFormat::json) {
    const Document document = format == FileFormat::pickle
                                  ? read_pickle(std::exchange(bytes, {}), progress)
                                  : read_json(json_text(std::exchange(bytes, {})), progress);
    return format == FileFormat::json && is_torch_profile(document)
               ? from_traces("PyTorch profile", import_torch_profile(document, device))
               : from_traces("PyTorch snapshot", import_torch_snapshot(document, device));
  }
  if (device.value_or(0) != 0) {
    throw InputError(fmt::format(
        "--device picks one of a trace's devices, and {}",
        format == FileFormat::program ? "a program names its own" : "this table has only one"));
  }
  if (format == FileFormat::program) return {"program", parse_program(bytes, settings)};
  bytes = normalize_text(bytes);
  if (format == FileFormat::rmm_log) return {"RMM log", {}, import_rmm_log(bytes, progress)};
  return {"Paddle table", {}, import_paddle_table(bytes, progress)};
} catch (const std::bad_alloc&) {
  throw InputError("its data does not fit in this machine's memory");
}

std::string name_of_input(const std::string& path) {
  return path == "-" ? "standard input" : printable(path);
}

Loaded naming(const std::string& path, const auto& load) try {
  return load();
} catch (const NoOomMessage&) {
  throw;
} catch (const InputError& error) {
  throw InputError(name_of_input(path) + ": " + error.what());
}

}  // namespace

Loaded load_bytes(std::string bytes, std::optional<int> device, SettingsOf settings,
                  const ReadProgress& progress) {
  Loaded loaded = load_any(std::move(bytes), device, settings, progress);
  if (loaded.trace) loaded.program = to_program(*loaded.trace);
  return loaded;
}

Loaded load_file(const std::string& path, std::optional<int> device, SettingsOf settings,
                 const ReadProgress& progress) {
  std::string bytes =
      read_input(path, {}, [](std::string_view head) { return format_of(head), Sink{}; });
  return naming(path, [&] { return load_bytes(std::move(bytes), device, settings, progress); });
}

Loaded load_file_or_log(const std::string& path, std::optional<int> device,
                        const ReadProgress& progress) {
  LogReader reader;
  const auto take_log = [&](std::string_view head) {
    return may_be_log(head) ? log_sink(reader, head, progress) : Sink{};
  };
  std::string bytes = read_input(path, {}, take_log);
  return naming(path, [&] {
    // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): it loses track of std::function.
    if (const Sink sink = bytes.empty() ? Sink{} : take_log(bytes)) sink(bytes);
    MessageLog log = std::move(reader).finish();
    std::erase_if(log.messages, [&](const OomMessage& each) {
      return device && each.device.value_or(*device) != device;
    });
    if (!log.messages.empty()) return Loaded{.format = "log", .program = {}, .log = std::move(log)};
    if (!bytes.empty() && format_of(bytes, true) != FileFormat::text)
      return load_any(std::move(bytes), device, SettingsOf::any_subject, progress);
    throw NoOomMessage(fmt::format(
        "{}: it has no OOM message{} of PyTorch, Paddle, TensorFlow, JAX, RMM or CuPy, and is in "
        "no other known format. Those are, gzipped or not: {}",
        name_of_input(path), device ? fmt::format(" for device {}", *device) : "", kFormats));
  });
}

}  // namespace vmmref
