#include "program/generator.h"

#include <algorithm>
#include <array>

#include "program/settings.h"

namespace vmmref {

enum class Generator::Kind : std::uint8_t {
  alloc,
  free,
  use,
  pin,
  defer,
  probe,
  finish,
  sync,
  retire,
  trim,
  compact,
  reset_peaks,
  dry_run,
  fail,
  heal,
  occupy,
  release_pool,
};

Generator::Generator(Choices& choices, const Profile& profile)
    : page_bytes_(profile.library ? choices.among(profile.library->units) : profile.page_bytes),
      for_library_(profile.library.has_value()) {
  choose_device(choices);
  for (std::uint64_t count = choices.below(4); count != 0 && !for_library_; --count) {
    header_.config += header_.config.empty() ? "" : ",";
    header_.config += choices.among(kTrialSettings);
  }
  if (profile.config) header_.config = *profile.config;
  movable_share_ = choices.among(std::array<std::uint64_t, 5>{0, 4, 4, 3, 2});
  size_unit_ = page_bytes_ / 32 * choices.among(std::array<Bytes, 6>{16, 8, 4, 32, 12, 1});
  add(Kind::alloc, 16);
  add(Kind::free, 8 + choices.below(8));
  for_library_ ? choose_for_library(choices, profile) : choose_mix(choices, profile);
}

void Generator::choose_device(Choices& choices) {
  header_.capacity_bytes =
      page_bytes_ * choices.among(std::array<Bytes, 9>{4, 2, 3, 5, 6, 8, 12, 16, 1});
  if (choices.one_in(8)) *header_.capacity_bytes += 1 * MiB;
  room_bytes_ = *header_.capacity_bytes;
  MockConfig& driver = header_.driver;
  driver.descending_addresses = choices.one_in(4);
  driver.has_vmm = !choices.one_in(32);
  if (choices.one_in(8)) driver.unusable_bytes = 3 * MiB;
  if (choices.one_in(16)) driver.address_bytes = page_bytes_ * choices.below(24);
  devices_ = choices.one_in(6) ? 2 : 1;
  streams_ = static_cast<StreamId>(1 + choices.below(4));
}

void Generator::choose_mix(Choices& choices, const Profile& profile) {
  constexpr std::array<std::pair<Kind, std::uint64_t>, 12> kOptional{{{Kind::use, 6},
                                                                      {Kind::pin, 3},
                                                                      {Kind::defer, 2},
                                                                      {Kind::probe, 2},
                                                                      {Kind::finish, 3},
                                                                      {Kind::sync, 2},
                                                                      {Kind::retire, 1},
                                                                      {Kind::trim, 2},
                                                                      {Kind::compact, 3},
                                                                      {Kind::reset_peaks, 1},
                                                                      {Kind::dry_run, 2},
                                                                      {Kind::occupy, 1}}};
  for (const auto& [kind, weight] : kOptional) {
    if (choices.one_in(2)) add(kind, weight);
  }
  if (profile.faults != FaultSet::none && choices.one_in(2)) {
    add(Kind::fail, 3);
    add(Kind::heal, 2);
  }
}

void Generator::choose_for_library(Choices& choices, const Profile& profile) {
  const auto& [abilities, limits, units, calls] = *profile.library;
  header_.limits = limits;
  header_.driver.has_vmm |= !limits.strict;
  if (limits.abort_on_oom) {
    header_.capacity_bytes = std::min(4096 * page_bytes_, kMaxCapacityBytes);
    header_.driver = {.descending_addresses = header_.driver.descending_addresses};
  }
  devices_ = !limits.one_device && choices.one_in(3) ? 2 : 1;
  if (limits.one_stream) streams_ = 1;
  movable_share_ = 0;
  for (std::uint64_t count = choices.one_in(2) ? 1 + choices.below(3) : 0; count != 0; --count) {
    favourite_sizes_.push_back(size(choices));
  }

  if (choices.one_in(2)) add(Kind::use, abilities.record_stream ? 8 : 2);
  if (choices.one_in(2)) add(Kind::finish, 3);
  if (choices.one_in(3)) add(Kind::sync, 2);
  if (abilities.trim && !choices.one_in(3)) add(Kind::trim, 3);
  if (abilities.pools && choices.one_in(3)) {
    pools_ = static_cast<PoolId>(1 + choices.below(2));
    add(Kind::release_pool, 4);
  }
  if (limits.abort_on_oom) return;
  if (choices.one_in(6)) add(Kind::occupy, 1);
  std::copy_if(calls.begin(), calls.end(), std::back_inserter(calls_),
               [&](Call call) { return includes(profile.faults, call); });
  if (!calls_.empty() && choices.one_in(3)) {
    add(Kind::fail, 3);
    add(Kind::heal, 2);
  }
}

op::Fail Generator::fault(Choices& choices) const {
  if (for_library_) return {choices.among(calls_), 1 + choices.below(3), choices.one_in(4)};
  // The calls of the mapping paths come up most, as they have the most ways to go wrong.
  constexpr std::array kOften{Call::create, Call::map,     Call::set_access,
                              Call::unmap,  Call::release, Call::any};
  constexpr auto kAllocatorCalls = static_cast<std::uint64_t>(Call::copy) + 1;
  op::Fail fail;
  fail.call =
      choices.one_in(3) ? static_cast<Call>(choices.below(kAllocatorCalls)) : choices.among(kOften);
  fail.nth = 1 + choices.below(fail.call == Call::any ? 16 : 4);
  fail.persistent = choices.one_in(4);
  if (choices.one_in(6)) fail.code = choices.among(kTrialCodes);
  return fail;
}

op::Maintain Generator::maintain(op::Maintain::Action action, Choices& choices) const {
  if (devices_ == 1) return {action};
  const int device = static_cast<int>(choices.below(devices_));
  if (for_library_ && choices.one_in(2)) return {action, device, 1 - device};
  return {action, device};
}

Bytes Generator::size(Choices& choices) const {
  constexpr Bytes kMost = ~Bytes{0};
  const Bytes capacity = room_bytes_;
  if (!favourite_sizes_.empty() && !choices.one_in(4)) return choices.among(favourite_sizes_);
  if (choices.one_in(24)) {
    if (header_.limits.abort_on_oom) return choices.below(2);
    return choices.among(std::array<Bytes, 10>{0, 1, capacity, capacity + 1, kMost, kMost - 1,
                                               kMost - page_bytes_ + 2, kMost / 2 + 1, 1 * TiB,
                                               kMost - 255});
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
  const bool newest = header_.limits.lifo && kind == Kind::free;
  const auto& [block, pins] = live.nth(newest ? live.size() - 1 : choices.below(live.size()));
  if (kind == Kind::pin && block.movable)
    return op::Pin{block.block, pins == 0 || choices.one_in(4)};
  if (kind == Kind::use) {
    if (choices.one_in(4)) return op::Use{block.block};
    const auto stream = static_cast<StreamId>(choices.below(streams_));
    const bool inside = block.bytes != 0 && (!for_library_ || header_.limits.strict);
    return op::Use{block.block, stream, inside && choices.one_in(3) ? block.bytes - 1 : 0};
  }
  if (kind != Kind::defer) return op::Free{block.block};
  if (choices.one_in(2)) return op::Free{block.block, op::Free::When::on_oom};
  return op::Free{block.block, op::Free::When::later,
                  static_cast<std::uint32_t>(5 * choices.below(8))};
}

Op Generator::next(Choices& choices, const LiveBlocks& live) const {
  const Kind kind = choices.among(kinds_);
  const auto device = [&] { return static_cast<int>(choices.below(devices_)); };
  const auto stream = [&] { return static_cast<StreamId>(choices.below(streams_)); };
  const auto after = [&](Kind first) { return static_cast<int>(kind) - static_cast<int>(first); };
  switch (kind) {
    case Kind::alloc:
      return alloc(choices, live);
    case Kind::probe:
      return op::Probe{size(choices), device(), stream()};
    case Kind::finish:
    case Kind::sync:
    case Kind::retire:
      return op::OnStream{static_cast<op::OnStream::Action>(after(Kind::finish)), device(),
                          stream()};
    case Kind::trim:
    case Kind::compact:
    case Kind::reset_peaks:
      return maintain(static_cast<op::Maintain::Action>(after(Kind::trim)), choices);
    case Kind::release_pool:
      return op::ReleasePool{static_cast<PoolId>(1 + choices.below(pools_)), device()};
    case Kind::dry_run:
      return op::DryRun{};
    case Kind::fail:
      return fault(choices);
    case Kind::heal:
      return op::Heal{};
    case Kind::occupy:
      return op::Occupy{page_bytes_ * choices.below(room_bytes_ / page_bytes_ + 1), device()};
    default:
      return on_block(kind, choices, live);
  }
}

Program generate_program(Choices& choices, std::size_t length, const Profile& profile) {
  const Generator generator(choices, profile);
  Program program = generator.header();
  program.ops.reserve(length);
  LiveBlocks live;
  while (program.ops.size() < length) {
    program.ops.push_back(generator.next(choices, live));
    live.apply(program.ops.back());
  }
  return program;
}

}  // namespace vmmref
