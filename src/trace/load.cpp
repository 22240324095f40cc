#include "trace/load.h"

#include <utility>

#include "trace/input.h"
#include "trace/pickle.h"
#include "trace/torch_snapshot.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

Loaded from_trace(std::string format, Trace trace) {
  Program program = to_program(trace);
  return {std::move(format), std::move(program), std::move(trace)};
}

}  // namespace

Loaded load_bytes(std::string bytes, std::optional<int> device, SettingsOf settings) {
  if (looks_like_pickle(bytes)) {
    const Document document = read_pickle(std::exchange(bytes, {}));
    return from_trace("PyTorch snapshot", import_torch_snapshot(document, device));
  }
  Program program = parse_program(bytes, settings);
  if (device.value_or(0) != 0) {
    throw InputError("--device picks one of a trace's devices, and a program names its own");
  }
  return {"program", std::move(program)};
}

Loaded load_file(const std::string& path, std::optional<int> device, SettingsOf settings) {
  std::string bytes = read_input(path);
  try {
    return load_bytes(std::move(bytes), device, settings);
  } catch (const InputError& error) {
    throw InputError((path == "-" ? "standard input" : printable(path)) + ": " + error.what());
  }
}

}  // namespace vmmref
