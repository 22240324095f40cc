#include "program/generate/generator.h"

#include <algorithm>
#include <array>

#include "program/binary/wire.h"
#include "program/settings.h"

namespace vmmref {
namespace {

bool is_in_program(Share::Programs programs, Choices& choices) {
  switch (programs) {
    case Share::two_thirds:
      return !choices.one_in(3);
    case Share::half:
      return choices.one_in(2);
    case Share::third:
      return choices.one_in(3);
    case Share::sixth:
      return choices.one_in(6);
    default:
      return false;
  }
}

/// The calls that the reference makes, and `any`, have the lowest codes.
constexpr std::uint64_t kReferenceCodes = 19;

}  // namespace

Generator::Generator(Choices& choices, const Profile& profile)
    : page_bytes_(profile.library ? choices.among(profile.library->units) : profile.page_bytes),
      for_library_(profile.library.has_value()) {
  if (!profile.small_devices) choose_scale(choices, profile);
  choose_device(choices);
  for (std::uint64_t count = choices.below(4); count != 0 && !for_library_; --count) {
    header_.config += header_.config.empty() ? "" : ",";
    header_.config += choices.among(kTrialSettings);
  }
  header_.claims = profile.claims;
  if (profile.config) header_.config = *profile.config;
  movable_share_ = choices.among(std::array<std::uint64_t, 5>{0, 4, 4, 3, 2});
  size_unit_ = page_bytes_ / 32 * choices.among(std::array<Bytes, 6>{16, 8, 4, 32, 12, 1});
  for (const Declaration& declared : declarations()) {
    if (share_of(declared).programs != Share::all) continue;
    // Frees vary, so that some programs fill the device and some do not.
    const bool frees = std::holds_alternative<op::Free>(declared.blank);
    add({&declared}, weight_of(declared, profile) + (frees ? choices.below(8) : 0));
  }
  if (for_library_) choose_for_library(choices, profile);
  choose_mix(choices, profile);
}

/// A large device costs time for each of its pages, so it comes seldom.
void Generator::choose_scale(Choices& choices, const Profile& profile) {
  const Bytes usual = page_bytes_;
  if (!profile.landmarks.empty() && choices.one_in(for_library_ ? 3 : 8)) {
    const Bytes landmark = choices.among(profile.landmarks);
    if (landmark > 512 * usual && !choices.one_in(for_library_ ? 4 : 16)) return;
    landmark_bytes_ = landmark;
    page_bytes_ *= std::max<Bytes>((landmark_bytes_ >> choices.below(4)) / usual, 1);
  } else if (for_library_ && choices.one_in(256)) {
    // Past 32 bits, and as large as a card is.
    page_bytes_ *= std::max<Bytes>(choices.among(std::array{GiB, GiB, 12 * GiB}) / usual, 1);
  }
}

void Generator::choose_device(Choices& choices) {
  header_.capacity_bytes =
      page_bytes_ * choices.among(std::array<Bytes, 9>{4, 2, 3, 5, 6, 8, 12, 16, 1});
  if (choices.one_in(8)) *header_.capacity_bytes += 1 * MiB;
  header_.capacity_bytes =
      std::min(*header_.capacity_bytes, std::max(kLargestGeneratedDeviceBytes, page_bytes_));
  room_bytes_ = *header_.capacity_bytes;
  MockConfig& driver = header_.driver;
  driver.descending_addresses = choices.one_in(4);
  driver.has_vmm = !choices.one_in(32);
  if (choices.one_in(8)) driver.unusable_bytes = 3 * MiB;
  if (choices.one_in(16)) driver.address_bytes = page_bytes_ * choices.below(24);
  devices_ = choices.one_in(6) ? 2 : 1;
  streams_ = static_cast<StreamId>(1 + choices.below(4));
}

void Generator::choose_for_library(Choices& choices, const Profile& profile) {
  const Limits& limits = profile.library->limits;
  header_.limits = limits;
  header_.claims = profile.library->claims;
  header_.driver.has_vmm |= !limits.strict || limits.abort_on_error;
  roomy_ = limits.abort_on_oom || (limits.abort_on_error && choices.one_in(2));
  if (roomy_) {
    header_.capacity_bytes = std::min(4096 * page_bytes_, kMaxCapacityBytes);
    header_.driver = {.descending_addresses = header_.driver.descending_addresses};
  }
  devices_ = !limits.one_device && choices.one_in(3) ? 2 : 1;
  if (limits.one_stream) streams_ = 1;
  movable_share_ = 0;
  for (std::uint64_t count = choices.one_in(2) ? 1 + choices.below(3) : 0; count != 0; --count) {
    favourite_sizes_.push_back(size(choices));
  }
  if (limits.abort_on_oom || limits.abort_on_error) return;
  const std::vector<Call>& calls = profile.library->calls;
  std::copy_if(calls.begin(), calls.end(), std::back_inserter(calls_),
               [&](Call call) { return includes(profile.faults, call); });
}

void Generator::choose_mix(Choices& choices, const Profile& profile) {
  for (const bool on_blocks : {true, false}) {
    for (const Declaration& declared : declarations()) {
      if ((declared.field(Field::Type::live_block) != nullptr) == on_blocks)
        consider(declared, choices, profile);
    }
    if (on_blocks && !for_library_ && choices.one_in(2))
      add({&declaration_of(op::Free{}), true}, 2);
  }
  const bool can_fail = for_library_ ? !calls_.empty() : profile.faults != FaultSet::none;
  if (!can_fail || !choices.one_in(for_library_ ? 3 : 2)) return;
  for (const Declaration& declared : declarations()) {
    if (share_of(declared).programs == Share::those_with_faults)
      add({&declared}, weight_of(declared, profile));
  }
}

std::uint64_t Generator::weight_of(const Declaration& declared, const Profile& profile) const {
  const Share& share = share_of(declared);
  if (!for_library_) return share.weight;
  const bool lacking = std::ranges::count(profile.library->lacks, declared.need.function) != 0;
  return lacking && !declared.need.function.empty() ? share.weight_if_lacking : share.weight;
}

void Generator::consider(const Declaration& declared, Choices& choices, const Profile& profile) {
  if (roomy_ && std::holds_alternative<op::Occupy>(declared.blank)) return;
  const std::uint64_t weight = weight_of(declared, profile);
  const Share::Programs programs = share_of(declared).programs;
  const auto is_kin = [&](const Kind& other) { return other.declared->need == declared.need; };
  if (weight == 0 || !(programs == Share::along ? std::ranges::any_of(kinds_, is_kin)
                                                : is_in_program(programs, choices)))
    return;
  if (std::holds_alternative<op::PeerUse>(declared.blank) && devices_ == 1) return;
  if (std::holds_alternative<op::Configure>(declared.blank)) {
    settings_ = profile.library->settings;
    if (settings_.empty()) return;
  }
  // A program has pools if one of its operations cannot do without.
  const Field* pool = declared.field(Field::Type::pool);
  if (pool != nullptr && pool->least != 0) pools_ = static_cast<PoolId>(1 + choices.below(2));
  add({&declared}, weight);
}

op::Fail Generator::fault(Choices& choices) const {
  if (for_library_) return {choices.among(calls_), 1 + choices.below(3), choices.one_in(4)};
  // The calls of the mapping paths come up most, as they have the most ways to go wrong.
  constexpr std::array kOften{Call::create, Call::map,     Call::set_access,
                              Call::unmap,  Call::release, Call::any};
  op::Fail fail;
  fail.call = choices.one_in(3) ? wire::call_with_code(choices.below(kReferenceCodes))
                                : choices.among(kOften);
  fail.nth = 1 + choices.below(fail.call == Call::any ? 16 : 4);
  fail.persistent = choices.one_in(4);
  if (choices.one_in(6)) fail.code = choices.among(kTrialCodes);
  return fail;
}

op::Configure Generator::configure(Choices& choices) const {
  const std::string setting = choices.among(settings_);
  const std::size_t key_end = std::min(setting.find_first_of(":="), setting.size() - 1) + 1;
  constexpr std::array kOddValues{"", "x", "-1", "0", "99999999999999999999999", "[", "1,", ",,"};
  switch (choices.below(8)) {
    case 0:
      return {setting.substr(0, 1 + choices.below(setting.size()))};
    case 1:
      return {setting.substr(0, std::max<std::size_t>(key_end - 1, 1))};
    case 2:
      return {setting.substr(0, key_end) + choices.among(kOddValues)};
    case 3:
      return {setting + "," + choices.among(settings_)};
    default:
      return {setting};
  }
}

Bytes Generator::size(Choices& choices) const {
  return std::max<Bytes>(any_size(choices), header_.limits.no_zero_size ? 1 : 0);
}

Bytes Generator::any_size(Choices& choices) const {
  constexpr Bytes kMost = ~Bytes{0};
  const Bytes capacity = room_bytes_;
  if (!favourite_sizes_.empty() && !choices.one_in(4)) return choices.among(favourite_sizes_);
  if (choices.one_in(24)) {
    if (roomy_) return choices.below(2);
    return choices.among(std::array<Bytes, 10>{0, 1, capacity, capacity + 1, kMost, kMost - 1,
                                               kMost - page_bytes_ + 2, kMost / 2 + 1, 1 * TiB,
                                               kMost - 255});
  }
  if (landmark_bytes_ != 0 && choices.one_in(4)) {
    const Bytes gap = choices.among(std::array<Bytes, 6>{0, 1, 512, landmark_bytes_ / 64,
                                                         landmark_bytes_ / 8, landmark_bytes_ / 2});
    return choices.one_in(3) ? landmark_bytes_ - gap : landmark_bytes_ + gap;
  }
  if (choices.one_in(8)) return 1 + choices.below(1024);
  const Bytes most = choices.one_in(4) ? capacity : std::min(capacity / 3, 8 * size_unit_);
  const Bytes bytes = size_unit_ * (1 + choices.below(most / size_unit_ + 1));
  if (!choices.one_in(4)) return bytes;
  return bytes + choices.among(std::array<Bytes, 6>{1, 256, 512, kMost, kMost - 255, kMost - 511});
}

op::Alloc Generator::alloc(Choices& choices, const LiveBlocks& live) const {
  return {live.next_id(),
          size(choices),
          static_cast<int>(choices.below(devices_)),
          static_cast<StreamId>(choices.below(streams_)),
          choices.below(4) < movable_share_,
          pools_ == 0 ? 0 : static_cast<PoolId>(choices.below(pools_ + 1))};
}

Op Generator::on_block(Kind kind, Choices& choices, const LiveBlocks& live) const {
  if (live.size() == 0) return alloc(choices, live);
  Op op = kind.declared->blank;
  const bool frees = std::holds_alternative<op::Free>(op);
  const bool newest = header_.limits.lifo && frees;
  const auto& [block, pins] = live.nth(newest ? live.size() - 1 : choices.below(live.size()));
  if (kind.deferred) {
    if (choices.one_in(2)) return op::Free{block.block, op::Free::When::on_oom};
    return op::Free{block.block, op::Free::When::later,
                    static_cast<std::uint32_t>(5 * choices.below(8))};
  }
  if (frees) return op::Free{block.block};
  if (std::holds_alternative<op::Pin>(op)) {
    if (!block.movable) return op::Free{block.block};
    return op::Pin{block.block, pins == 0 || choices.one_in(4)};
  }
  if (std::holds_alternative<op::Use>(op)) {
    if (choices.one_in(4)) return op::Use{block.block};
    const auto stream = static_cast<StreamId>(choices.below(streams_));
    const bool inside = block.bytes != 0 && (!for_library_ || header_.limits.strict);
    return op::Use{block.block, stream, inside && choices.one_in(3) ? block.bytes - 1 : 0};
  }
  kind.declared->field(Field::Type::live_block)->set(op, block.block);
  return from_fields(std::move(op), choices);
}

Field::Value Generator::value_for(const Field& field, const Op& op, Choices& choices) const {
  switch (field.type) {
    case Field::Type::live_block:
      return field.get(op);
    case Field::Type::size:
      return size(choices);
    case Field::Type::flag:
      return choices.one_in(field.one_in) ? 1 : 0;
    case Field::Type::device:
      if (field.member.optional && devices_ == 1) return std::nullopt;
      return choices.below(devices_);
    case Field::Type::other_device:
      if (devices_ == 1 || !for_library_ || !choices.one_in(2)) return std::nullopt;
      return 1 - declaration_of(op).field(Field::Type::device)->get(op).value();
    case Field::Type::stream:
      return std::max(choices.below(streams_), field.least);
    case Field::Type::pool:
      return pools_ == 0 ? field.least : field.least + choices.below(pools_ + 1 - field.least);
    default:
      if (field.member.optional && !choices.one_in(field.one_in)) return std::nullopt;
      return field.least + choices.below(field.usual);
  }
}

Op Generator::from_fields(Op op, Choices& choices) const {
  for (const Field& field : declaration_of(op).fields) {
    if (field.applies_to(op)) field.set(op, value_for(field, op, choices));
  }
  return op;
}

Op Generator::next(Choices& choices, const LiveBlocks& live) const {
  const Kind kind = choices.among(kinds_);
  const Declaration& declared = *kind.declared;
  if (std::holds_alternative<op::Alloc>(declared.blank)) return alloc(choices, live);
  if (std::holds_alternative<op::Fail>(declared.blank)) return fault(choices);
  if (std::holds_alternative<op::Configure>(declared.blank)) return configure(choices);
  if (std::holds_alternative<op::Occupy>(declared.blank)) {
    const Bytes bytes = some_room(choices);
    return op::Occupy{bytes, static_cast<int>(choices.below(devices_))};
  }
  Op op = declared.field(Field::Type::live_block) != nullptr ? on_block(kind, choices, live)
                                                             : from_fields(declared.blank, choices);
  if (declared.refusal != nullptr && !live.allows(op)) return alloc(choices, live);
  return op;
}

Bytes Generator::some_room(Choices& choices) const {
  return page_bytes_ * choices.below(room_bytes_ / page_bytes_ + 1);
}

std::vector<Op> Generator::sequel(const Op& op, Choices& choices) const {
  const auto* sleep = std::get_if<op::Sleep>(&op);
  if (sleep == nullptr || sleep->action != op::Sleep::Action::sleep || roomy_ || !choices.one_in(2))
    return {};
  return {op::Occupy{some_room(choices), sleep->device},
          op::Sleep{op::Sleep::Action::wake, sleep->device}};
}

Program generate_program(Choices& choices, std::size_t length, const Profile& profile) {
  const Generator generator(choices, profile);
  Program program = generator.header();
  program.ops.reserve(length);
  LiveBlocks live;
  while (program.ops.size() < length) {
    program.ops.push_back(generator.next(choices, live));
    live.apply(program.ops.back());
    for (const Op& op : generator.sequel(program.ops.back(), choices)) {
      if (program.ops.size() < length) live.append(op, program);
    }
  }
  return program;
}

}  // namespace vmmref
