// Reads a program's text form.
#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "program/invariant.h"
#include "program/statement.h"
#include "program/text_file.h"
#include "program/words.h"
#include "vmmref/config.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

template <class Enum, std::size_t N>
std::optional<Enum> find_word(const std::array<std::string_view, N>& words, std::string_view word) {
  const auto* found = std::find(words.begin(), words.end(), lower_case(word));
  if (found == words.end()) return std::nullopt;
  return static_cast<Enum>(found - words.begin());
}

template <class Words>
[[noreturn]] void refuse(std::string_view what, std::string_view word, const Words& known) {
  throw InputError(
      fmt::format("unknown {} {}; use one of: {}", what, quote(word), fmt::join(known, ", ")));
}

/// Finds which of `count` enumerators has this name, in any letter case.
template <class Enum>
Enum enumerator_named(std::string_view what, std::string_view word, int count) {
  std::vector<std::string_view> names;
  for (int i = 0; i < count; ++i) {
    names.push_back(name_of(static_cast<Enum>(i)));
    if (lower_case(names.back()) == lower_case(word)) return static_cast<Enum>(i);
  }
  refuse(what, word, names);
}

std::optional<int> device_option(Statement& line, std::string_view key = "device") {
  const auto device = line.count_option(key, kMaxDevices - 1);
  return device ? std::optional(static_cast<int>(*device)) : std::nullopt;
}

std::optional<StreamId> stream_option(Statement& line) {
  const auto stream = line.count_option("stream", kMaxStreams - 1);
  return stream ? std::optional(static_cast<StreamId>(*stream)) : std::nullopt;
}

Result parse_code(const std::string& text) {
  const auto number = parse_count(text);
  const auto code = number && *number < 1000 ? static_cast<Result>(*number) : result_named(text);
  if (code && *code != Result::success) return *code;
  throw InputError(quote(text) +
                   " is not an error code; write its number, or a name such as CUDA_ERROR_UNKNOWN");
}

op::Fail parse_fail(Statement& line) {
  op::Fail fail{enumerator_named<Call>("driver call", line.word("the driver call"), kCallCount)};
  std::string_view count = line.word("which call is to fail (1 for the next)");
  fail.persistent = count.ends_with('+');
  count.remove_suffix(fail.persistent ? 1 : 0);
  fail.nth = parse_count(count).value_or(0);
  if (fail.nth == 0)
    throw InputError("calls are counted from 1, as in 2 or 2+, not " + quote(count));
  if (const auto code = line.option("code")) fail.code = parse_code(*code);
  return fail;
}

op::ReleasePool parse_release(Statement& line) {
  const std::string_view word = line.word("the pool's number");
  const std::uint64_t pool = parse_count(word).value_or(0);
  if (pool == 0 || pool > kMaxPools) {
    throw InputError(
        fmt::format("pools are numbered from 1 to {}, not {}", kMaxPools, quote(word)));
  }
  return {static_cast<PoolId>(pool), device_option(line).value_or(0)};
}

op::Expect parse_expect(Statement& line) {
  using Outcome = op::Expect::Outcome;
  const std::string_view word = line.word("what to expect");
  const auto outcome = find_word<Outcome>(kOutcomeWords, word);
  if (!outcome) refuse("outcome", word, kOutcomeWords);
  op::Expect expect{*outcome};
  if (outcome == Outcome::violation) {
    expect.name = name_of(enumerator_named<Invariant>("invariant", line.word("the invariant"),
                                                      kInvariantNames.size()));
    return expect;
  }
  if (const auto cause = outcome == Outcome::oom ? line.option("cause") : std::nullopt) {
    expect.name = name_of(enumerator_named<OomReport::Cause>("cause", *cause, 4));
  }
  for (std::size_t i = 0; i < kFigureWords.size(); ++i) {
    const auto figure = static_cast<op::Expect::Figure>(i);
    const auto value = is_size(figure) ? line.size_option(kFigureWords[i])
                                       : line.count_option(kFigureWords[i], ~std::uint64_t{0});
    if (value) expect.claims.push_back({figure, *value});
  }
  return expect;
}

class Parser {
 public:
  explicit Parser(SettingsOf settings) : settings_(settings) {}

  Program parse(std::string_view text) {
    bool started = false;
    for (std::uint32_t number = 1; !text.empty(); ++number) {
      std::string_view line = take_line(text);
      line = trim_space(line.substr(0, line.find('#')));
      if (line.empty()) continue;
      try {
        started ? parse_line(line) : parse_magic(line);
      } catch (const InputError& error) {
        throw InputError(fmt::format("line {}: {}", number, error.what()));
      }
      started = true;
      program_.lines.resize(program_.ops.size(), number);
    }
    if (!started)
      throw InputError("there is no program: the text has only blank lines and comments");
    return std::move(program_);
  }

 private:
  struct Named {
    op::Alloc alloc;
    std::uint64_t pins = 0;
    bool freed = false;
    /// The program expects its allocation to fail, so the name is free again.
    bool doomed = false;
  };

  static void parse_magic(std::string_view text) {
    Statement line(text);
    if (lower_case(line.word("")) != kProgramMagic) {
      throw InputError("a program starts with 'vmmref-program 1', not with " + quote(text));
    }
    const std::string_view version = line.word("the format's version");
    if (version != "1") {
      throw InputError("this vmmref reads programs of version 1, not " + quote(version));
    }
    line.finish();
  }

  void parse_line(std::string_view text) {
    const std::string_view first = text.substr(0, text.find_first_of(" \t"));
    const std::string verb = lower_case(first);
    const std::string_view rest = trim_space(text.substr(first.size()));
    const bool is_setting =
        verb == "capacity" || verb == "config" || verb == "driver" || verb == "limits";
    if (is_setting && !program_.ops.empty()) {
      throw InputError(verb + " must come before the first operation" +
                       (verb == "capacity" ? "; to shrink the device later, use occupy" : ""));
    }
    if (verb == "config") return parse_settings(rest);
    if (verb == "limits") {
      program_.limits = parse_limits(rest, program_.limits);
      return;
    }
    Statement line(rest);
    if (verb == "capacity") {
      parse_capacity(line);
    } else if (verb == "driver") {
      parse_driver(line);
    } else {
      program_.ops.push_back(parse_op(verb, line));
    }
    line.finish();
  }

  void parse_settings(std::string_view text) {
    const Status status = parse_config(text).status();
    if (!status.ok() && settings_ == SettingsOf::reference) throw InputError(status.message());
    program_.config += fmt::format("{}{}", program_.config.empty() ? "" : ",", text);
  }

  static Bytes device_size(Bytes bytes) {
    if (bytes <= kMaxCapacityBytes) return bytes;
    throw InputError("a device has at most " + size_text(kMaxCapacityBytes));
  }

  void parse_capacity(Statement& line) {
    if (program_.capacity_bytes) throw InputError("capacity is given twice");
    program_.capacity_bytes = device_size(line.size("the size"));
  }

  void parse_driver(Statement& line) {
    MockConfig& driver = program_.driver;
    driver.unusable_bytes =
        device_size(line.size_option("unusable").value_or(driver.unusable_bytes));
    driver.address_bytes = line.size_option("addresses").value_or(driver.address_bytes);
    if (line.flag("descending")) driver.descending_addresses = true;
    if (line.flag("no-vmm")) driver.has_vmm = false;
  }

  Op parse_op(const std::string& verb, Statement& line) {
    if (verb == "alloc") return parse_alloc(line);
    if (verb == "free") return parse_free(line);
    if (verb == "use") return parse_use(line);
    if (verb == "pin" || verb == "unpin") return parse_pin(line, verb == "pin");
    if (verb == "probe") {
      return op::Probe{line.size("the size"), device_option(line).value_or(0),
                       stream_option(line).value_or(0)};
    }
    if (const auto action = find_word<op::OnStream::Action>(kStreamWords, verb)) {
      return op::OnStream{*action, device_option(line).value_or(0),
                          stream_option(line).value_or(0)};
    }
    if (const auto action = find_word<op::Maintain::Action>(kMaintainWords, verb)) {
      const bool trims = *action == op::Maintain::Action::trim;
      return op::Maintain{*action, device_option(line),
                          trims ? device_option(line, "current") : std::nullopt};
    }
    if (verb == "release-pool") return parse_release(line);
    if (verb == "dry-run") return op::DryRun{};
    if (verb == "fail") return parse_fail(line);
    if (verb == "heal") return op::Heal{};
    if (verb == "occupy") return op::Occupy{line.size("the size"), device_option(line).value_or(0)};
    if (verb == "expect") return note_expectation(parse_expect(line));
    refuse("operation", verb,
           std::array{"alloc", "free", "probe", "use", "pin", "unpin", "finish", "sync", "retire",
                      "trim", "compact", "reset-peaks", "release-pool", "dry-run", "fail", "heal",
                      "occupy", "expect"});
  }

  op::Expect note_expectation(op::Expect expect) {
    const auto* alloc =
        program_.ops.empty() ? nullptr : std::get_if<op::Alloc>(&program_.ops.back());
    if (alloc != nullptr && expect.outcome != op::Expect::Outcome::ok) {
      blocks_.at(program_.names[alloc->block]).doomed = true;
    }
    return expect;
  }

  op::Alloc parse_alloc(Statement& line) {
    const std::string name(line.word("the block's name"));
    if (name.size() > 64 || name != printable(name) || name.find('=') != std::string::npos) {
      throw InputError(quote(name) + " cannot name a block: use up to 64 letters and digits");
    }
    const auto earlier = blocks_.find(name);
    if (earlier != blocks_.end() && !earlier->second.freed && !earlier->second.doomed) {
      throw InputError("block " + quote(name) + " is still allocated");
    }
    const op::Alloc alloc{static_cast<BlockId>(program_.names.size()),
                          line.size("the size, after the block's name,"),
                          device_option(line).value_or(0),
                          stream_option(line).value_or(0),
                          line.flag("movable"),
                          static_cast<PoolId>(line.count_option("pool", kMaxPools).value_or(0))};
    if (line.flag("pinned") && alloc.movable)
      throw InputError("a block is movable or pinned, not both");
    program_.names.push_back(name);
    blocks_[name] = {alloc};
    return alloc;
  }

  Named& live_block(Statement& line) {
    const std::string name(line.word("the block's name"));
    const auto found = blocks_.find(name);
    if (found == blocks_.end()) throw InputError("no block is named " + quote(name));
    if (found->second.freed) throw InputError("block " + quote(name) + " has been freed");
    return found->second;
  }

  op::Free parse_free(Statement& line) {
    Named& named = live_block(line);
    named.freed = true;
    op::Free free{named.alloc.block};
    if (const auto after = line.option("after")) {
      const std::string delay = lower_case(*after);
      const auto ms = parse_count(delay.substr(0, delay.size() - 2));
      if (!delay.ends_with("ms") || !ms || *ms > kLongestDelayMs) {
        throw InputError("after must be up to a day in milliseconds, as in 40ms, not " +
                         quote(*after));
      }
      return {free.block, op::Free::When::later, static_cast<std::uint32_t>(*ms)};
    }
    if (line.flag("on-oom")) free.when = op::Free::When::on_oom;
    return free;
  }

  op::Use parse_use(Statement& line) {
    const op::Alloc& alloc = live_block(line).alloc;
    const op::Use use{alloc.block, stream_option(line), line.size_option("offset").value_or(0)};
    if (use.offset != 0 && use.offset >= alloc.bytes) {
      throw InputError("the offset lies outside the block, which has " + size_text(alloc.bytes));
    }
    if (use.offset != 0 && !use.stream) throw InputError("an offset needs a stream to record");
    return use;
  }

  op::Pin parse_pin(Statement& line, bool pin) {
    Named& named = live_block(line);
    if (!named.alloc.movable) throw InputError("only a movable block can be pinned or unpinned");
    if (!pin && named.pins == 0) throw InputError("the block is not pinned");
    named.pins = pin ? named.pins + 1 : named.pins - 1;
    return {named.alloc.block, pin};
  }

  SettingsOf settings_;
  Program program_;
  std::unordered_map<std::string, Named> blocks_;
};

}  // namespace

Program parse_program(std::string_view text, SettingsOf settings) {
  return Parser(settings).parse(normalize_text(text));
}

}  // namespace vmmref
