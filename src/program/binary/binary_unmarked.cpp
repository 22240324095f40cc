#include "program/binary/wire.h"

#include <algorithm>

#include "program/settings.h"

namespace vmmref::wire {
namespace {

/// An operation starts with a byte whose low five bits pick one of these.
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

constexpr std::uint64_t kUsualDevices = 2;
constexpr std::uint64_t kUsualStreams = 4;
constexpr std::uint64_t kUsualNth = 16;
constexpr std::uint64_t kUsualDelay = 128;
constexpr unsigned kUnmarkedCalls = 23;
constexpr std::array kStreamActions{op::OnStream::Action::finish, op::OnStream::Action::sync,
                                    op::OnStream::Action::retire};
constexpr std::array kMaintainActions{op::Maintain::Action::trim, op::Maintain::Action::compact,
                                      op::Maintain::Action::reset_peaks};

int read_device(Reader& in) { return static_cast<int>(in.number(kUsualDevices) % kMaxDevices); }
StreamId read_stream(Reader& in) {
  return static_cast<StreamId>(in.number(kUsualStreams) % kMaxStreams);
}

op::Fail read_fail(Reader& in) {
  op::Fail fail{call_with_code(in.byte() % kUnmarkedCalls),
                std::max<std::uint64_t>(in.number(kUsualNth), 1)};
  fail.persistent = in.byte() % 4 == 1;
  // 0 is the call's default code, then come the trial codes, and an escape gives 100 + any code.
  const std::uint64_t code = in.number(4 * kShortErrors);
  if (code >= 1 && code <= kShortErrors) fail.code = kTrialCodes.at(code - 1);
  if (code > 100 && code < 1100) fail.code = static_cast<Result>(code - 100);
  return fail;
}

Op read_unmarked_op(Reader& in, const LiveBlocks& live) {
  switch (const Code code = kCodes.at(in.byte() % kCodes.size())) {
    case kAlloc:
    case kMovable:
      return op::Alloc{live.next_id(), in.size(), read_device(in), read_stream(in),
                       code == kMovable};
    case kProbe:
      return op::Probe{in.size(), read_device(in), read_stream(in)};
    case kOnStream:
      return op::OnStream{kStreamActions.at(in.byte() % 3), read_device(in), read_stream(in)};
    case kMaintain: {
      const unsigned action = in.byte() % 6;
      return op::Maintain{kMaintainActions.at(action % 3),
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
    case kFreeLater:
      return op::Free{read_block(in, live), op::Free::When::later,
                      static_cast<std::uint32_t>(
                          std::min<std::uint64_t>(in.number(kUsualDelay), kLongestDelayMs))};
    case kFreeOnOom:
      return op::Free{read_block(in, live), op::Free::When::on_oom};
    case kUse:
      return op::Use{read_block(in, live)};
    case kUseOn:
      return op::Use{read_block(in, live), read_stream(in), in.number(2)};
    case kPin:
    case kUnpin:
      return op::Pin{read_block(in, live), code == kPin};
    default:
      return op::Free{read_block(in, live)};
  }
}

}  // namespace

Program read_unmarked(std::string_view bytes) {
  Reader in(bytes);
  Program program = read_header(in);
  for (LiveBlocks live; !in.done();) live.append(read_unmarked_op(in, live), program);
  return program;
}

}  // namespace vmmref::wire
