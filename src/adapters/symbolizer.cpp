#include "adapters/symbolizer.h"

#include <map>
#include <memory>
#include <set>

#include "adapters/subprocess.h"
#include "program/text_file.h"

namespace vmmref {
namespace {

/// By offset: the function there, after those that are inlined into it.
using Answers = std::map<std::uint64_t, std::vector<Frame>>;

/// Each address is followed by pairs of lines: a function, then FILE:LINE and perhaps a remark.
void read_answers(std::string_view output, Answers& answers) {
  std::vector<Frame>* frames = nullptr;
  while (!output.empty()) {
    const std::string line(take_line(output));
    if (line.starts_with("0x")) {
      frames = &answers[std::strtoull(line.c_str(), nullptr, 16)];
      frames->clear();
    } else if (frames != nullptr && line.find("addr2line: ") == std::string::npos) {
      const std::string place(take_line(output));
      const std::size_t colon = std::min(place.rfind(':'), place.size());
      const auto number =
          std::strtol(place.c_str() + std::min(colon + 1, place.size()), nullptr, 10);
      frames->push_back({line == "??" ? "" : line, number != 0 ? place.substr(0, colon) : "",
                         static_cast<int>(number)});
    }
  }
}

class Addr2line {
 public:
  std::vector<Frame> frames_of(const RawStack& stack, const std::vector<std::string>& modules) {
    const std::span<const CodeAddress> addresses = std::span(stack.frames).first(stack.depth);
    std::map<std::string, std::set<std::uint64_t>> wanted;
    for (const CodeAddress address : addresses) {
      const std::uint64_t start = address.function_offset;
      if (modules.at(address.module).starts_with(kPythonMark)) continue;
      wanted[modules.at(address.module)].insert({address.offset, start, start - 1});
    }
    for (const auto& [module, offsets] : wanted) ask(module, offsets);
    std::vector<Frame> frames;
    for (const CodeAddress address : addresses) {
      const std::string& module = modules.at(address.module);
      if (module.starts_with(kPythonMark)) {
        const std::size_t mark = module.find(kPythonMark, 1);
        frames.push_back(
            {module.substr(1, mark - 1), module.substr(mark + 1), int(address.offset)});
        continue;
      }
      for (Frame frame : frames_at(address, known_[module])) {
        frame.module = module;
        frame.offset = address.offset;
        frame.function_offset = address.function_offset;
        frames.push_back(std::move(frame));
      }
    }
    return frames;
  }

 private:
  void ask(const std::string& module, const std::set<std::uint64_t>& offsets) {
    Answers& answers = known_[module];
    std::vector<std::string> words;
    for (const std::uint64_t offset : offsets) {
      // An inlined function with internal linkage is named after its caller, the first time only.
      if (answers.try_emplace(offset).second)
        words.insert(words.end(), 2, fmt::format("{:#x}", offset));
    }
    if (words.empty() || is_missing_) return;
    const std::optional<std::filesystem::path> program = find_program("addr2line");
    is_missing_ = !program;
    if (!program)
      return fmt::print(stderr, "note: install binutils, whose addr2line names functions\n");
    words.insert(words.begin(), {*program, "-afiC", "-e", module});
    read_answers(run_to_end(words, {"LC_ALL=C", "LD_PRELOAD="}).output, answers);
  }

  /// A stripped function gets the name of the exported one before it, which would mislead.
  static std::vector<Frame> frames_at(CodeAddress address, Answers& answers) {
    const std::vector<Frame>& frames = answers[address.offset];
    const std::vector<Frame>& first = answers[address.function_offset];
    const std::vector<Frame>& before = answers[address.function_offset - 1];
    const bool is_borrowed = !frames.empty() && frames.back().file.empty() && !first.empty() &&
                             !before.empty() && first.back().function == before.back().function;
    return frames.empty() || is_borrowed ? std::vector<Frame>(1) : frames;
  }

  std::map<std::string, Answers> known_;
  bool is_missing_ = false;
};

}  // namespace

Symbolizer addr2line_symbolizer() {
  return [tool = std::make_shared<Addr2line>()](const RawStack& stack, const auto& modules) {
    return tool->frames_of(stack, modules);
  };
}

}  // namespace vmmref
