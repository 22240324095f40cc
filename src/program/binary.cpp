#include "program/binary.h"

#include <algorithm>

#include "program/live_blocks.h"
#include "program/overloaded.h"
#include "program/settings.h"
#include "program/wire.h"
#include "vmmref/config.h"

namespace vmmref {
namespace {

using wire::Reader;
using wire::Writer;

/// An operation starts with a byte whose low five bits pick one of these. The rest mean alloc.
enum Code : unsigned {
  kAlloc,
  kMovable,
  kFree,
  kFreeLater,
  kFreeOnOom,
  kProbe,
  kUse,
  kUseOn,
  kPin,
  kUnpin,
  kOnStream,
  kMaintain,
  kDryRun,
  kFail,
  kHeal,
  kOccupy,
};
constexpr std::array<Code, 32> kCodes{
    kAlloc, kMovable, kFree,     kFreeLater, kFreeOnOom, kProbe,   kUse,     kUseOn,
    kPin,   kUnpin,   kOnStream, kMaintain,  kDryRun,    kFail,    kHeal,    kOccupy,
    kAlloc, kAlloc,   kAlloc,    kMovable,   kMovable,   kMovable, kMovable, kMovable,
    kFree,  kFree,    kFree,     kFree,      kFree,      kFree,    kUseOn,   kMaintain};

enum Flag : unsigned { kNoCapacity = 0x81, kDescending = 2, kNoVmm = 0x1c, kLimits = 0x60 };

constexpr std::uint64_t kUsualDevices = 2;
constexpr std::uint64_t kUsualStreams = 4;
constexpr std::uint64_t kUsualNth = 16;
constexpr std::uint64_t kUsualDelay = 128;

int read_device(Reader& in) { return static_cast<int>(in.number(kUsualDevices) % kMaxDevices); }
StreamId read_stream(Reader& in) {
  return static_cast<StreamId>(in.number(kUsualStreams) % kMaxStreams);
}

op::Fail read_fail(Reader& in) {
  op::Fail fail{static_cast<Call>(in.byte() % kCallCount),
                std::max<std::uint64_t>(in.number(kUsualNth), 1)};
  fail.persistent = in.byte() % 4 == 1;
  // 0 is the call's default code, then come the trial codes, and an escape gives 100 + any code.
  const std::uint64_t code = in.number(4 * kTrialCodes.size());
  if (code >= 1 && code <= kTrialCodes.size()) fail.code = kTrialCodes.at(code - 1);
  if (code > 100 && code < 1100) fail.code = static_cast<Result>(code - 100);
  return fail;
}

Op read_on_block(Code code, Reader& in, const LiveBlocks& live) {
  const std::size_t count = std::max<std::size_t>(live.size(), 1);
  const std::size_t index = in.number(count) % count;
  const BlockId block = live.size() == 0 ? live.next_id() : live.nth(index).alloc.block;
  switch (code) {
    case kFreeLater:
      return op::Free{block, op::Free::When::later,
                      static_cast<std::uint32_t>(
                          std::min<std::uint64_t>(in.number(kUsualDelay), kLongestDelayMs))};
    case kFreeOnOom:
      return op::Free{block, op::Free::When::on_oom};
    case kUse:
      return op::Use{block};
    case kUseOn:
      return op::Use{block, read_stream(in), in.number(2)};
    case kPin:
    case kUnpin:
      return op::Pin{block, code == kPin};
    default:
      return op::Free{block};
  }
}

Op read_op(Reader& in, const LiveBlocks& live) {
  switch (const Code code = kCodes.at(in.byte() % kCodes.size())) {
    case kAlloc:
    case kMovable:
      return op::Alloc{live.next_id(), in.size(), read_device(in), read_stream(in),
                       code == kMovable};
    case kProbe:
      return op::Probe{in.size(), read_device(in), read_stream(in)};
    case kOnStream:
      return op::OnStream{static_cast<op::OnStream::Action>(in.byte() % 3), read_device(in),
                          read_stream(in)};
    case kMaintain: {
      const unsigned action = in.byte() % 6;
      return op::Maintain{static_cast<op::Maintain::Action>(action % 3),
                          action < 3 ? std::nullopt : std::optional(read_device(in))};
    }
    case kDryRun:
      return op::DryRun{};
    case kFail:
      return read_fail(in);
    case kHeal:
      return op::Heal{};
    case kOccupy:
      return op::Occupy{in.size(), read_device(in)};
    default:
      return read_on_block(code, in, live);
  }
}

std::string read_config(Reader& in) {
  std::string config;
  for (std::uint64_t count = in.number(5); count != 0 && !in.done(); --count) {
    // An escape gives the length of a literal setting, above the table's indices.
    const std::uint64_t code = in.number(kTrialSettings.size());
    const std::string_view setting =
        code < kTrialSettings.size() ? kTrialSettings.at(code) : in.take(code % 256);
    const bool is_one_word = setting.find_first_of(" \t\r\n") == std::string_view::npos;
    if (setting.empty() || !is_one_word || !parse_config(setting).ok()) continue;
    config += config.empty() ? "" : ",";
    config += setting;
  }
  return config;
}

void write_config(Writer& out, std::string config) {
  std::erase_if(config, [](char c) { return c == ' ' || c == '\t'; });
  Writer settings;
  std::uint64_t count = 0;
  for (std::string_view rest = config; !rest.empty(); ++count) {
    const std::string_view setting = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(setting.size() + 1, rest.size()));
    const auto* known = std::find(kTrialSettings.begin(), kTrialSettings.end(), setting);
    if (known != kTrialSettings.end()) {
      settings.byte(static_cast<std::uint64_t>(known - kTrialSettings.begin()));
    } else {
      settings.whole(256 + setting.size());
      settings.bytes += setting;
    }
  }
  out.number(count, 5);
  out.bytes += settings.bytes;
}

void write_fail(Writer& out, const op::Fail& fail) {
  out.byte(kFail);
  out.byte(static_cast<unsigned>(fail.call));
  out.number(fail.nth, kUsualNth);
  out.byte(fail.persistent ? 1 : 0);
  const auto* known = std::find(kTrialCodes.begin(), kTrialCodes.end(), fail.code);
  if (!fail.code) return out.byte(0);
  if (known != kTrialCodes.end())
    return out.byte(static_cast<std::uint64_t>(known - kTrialCodes.begin()) + 1);
  out.whole(100 + static_cast<std::uint64_t>(*fail.code));
}

void write_op(Writer& out, const Op& op, const LiveBlocks& live) {
  const auto on_block = [&](Code code, BlockId block) {
    out.byte(code);
    out.number(live.index_of(block), live.size());
  };
  const auto place = [&](const auto& typed) {
    out.number(typed.device, kUsualDevices);
    out.number(typed.stream, kUsualStreams);
  };
  const auto request = [&](Code code, const auto& typed) {
    out.byte(code);
    out.size(typed.bytes);
    place(typed);
  };
  std::visit(
      Overloaded{[&](const op::Alloc& alloc) { request(alloc.movable ? kMovable : kAlloc, alloc); },
                 [&](const op::Probe& probe) { request(kProbe, probe); },
                 [&](const op::Free& free) {
                   on_block(static_cast<Code>(kFree + static_cast<unsigned>(free.when)),
                            free.block);
                   if (free.when == op::Free::When::later) out.number(free.delay_ms, kUsualDelay);
                 },
                 [&](const op::Use& use) {
                   on_block(use.stream ? kUseOn : kUse, use.block);
                   if (!use.stream) return;
                   out.number(*use.stream, kUsualStreams);
                   out.number(use.offset, 2);
                 },
                 [&](const op::Pin& pin) { on_block(pin.pin ? kPin : kUnpin, pin.block); },
                 [&](const op::OnStream& on) {
                   out.byte(kOnStream);
                   out.byte(static_cast<unsigned>(on.action));
                   place(on);
                 },
                 [&](const op::Maintain& maintain) {
                   out.byte(kMaintain);
                   out.byte(static_cast<unsigned>(maintain.action) + (maintain.device ? 3 : 0));
                   if (maintain.device) out.number(*maintain.device, kUsualDevices);
                 },
                 [&](const op::DryRun&) { out.byte(kDryRun); },
                 [&](const op::Fail& fail) { write_fail(out, fail); },
                 [&](const op::Heal&) { out.byte(kHeal); },
                 [&](const op::Occupy& occupy) {
                   out.byte(kOccupy);
                   out.size(occupy.bytes);
                   out.number(occupy.device, kUsualDevices);
                 },
                 [](const op::Expect&) {}, [](const op::ReleasePool&) {}},
      op);
}

}  // namespace

Program from_binary(std::string_view bytes) {
  Reader in(bytes);
  Program program;
  // A rare choice needs all of its bits.
  const unsigned flags = in.byte();
  const auto has = [&](Flag flag) { return (flags & flag) == flag; };
  if (!has(kNoCapacity)) program.capacity_bytes = std::min(in.size(), kMaxCapacityBytes);
  program.driver.descending_addresses = has(kDescending);
  program.driver.has_vmm = !has(kNoVmm);
  if (has(kLimits)) {
    program.driver.unusable_bytes = std::min(in.size(), kMaxCapacityBytes);
    program.driver.address_bytes = in.size();
  }
  program.config = read_config(in);

  LiveBlocks live;
  while (!in.done()) {
    const Op op = read_op(in, live);
    if (!live.allows(op)) continue;
    live.apply(op);
    program.ops.push_back(op);
  }
  return program;
}

std::string to_binary(const Program& program) {
  const MockConfig& driver = program.driver;
  const bool limits =
      driver.unusable_bytes != 0 || driver.address_bytes != MockConfig{}.address_bytes;
  const auto flag = [](bool set, Flag bits) { return set ? static_cast<unsigned>(bits) : 0U; };
  Writer out;
  out.byte(flag(!program.capacity_bytes, kNoCapacity) |
           flag(driver.descending_addresses, kDescending) | flag(!driver.has_vmm, kNoVmm) |
           flag(limits, kLimits));
  if (program.capacity_bytes) out.size(*program.capacity_bytes);
  if (limits) {
    out.size(driver.unusable_bytes);
    out.size(driver.address_bytes);
  }
  write_config(out, program.config);

  LiveBlocks live;
  for (const Op& op : normalized(program).ops) {
    write_op(out, op, live);
    live.apply(op);
  }
  return out.bytes;
}

}  // namespace vmmref
