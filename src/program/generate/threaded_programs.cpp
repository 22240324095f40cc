// Programs with several threads. Most races need only one or two switches at the right points, so a
// schedule has a few, each at a random point of a random call.
#include <algorithm>

#include "program/generate/generator.h"

namespace vmmref {
namespace {

/// Operations that run alone would only keep the others apart.
Profile for_overlaps(Profile profile) {
  profile.small_devices = true;
  if (!profile.library) return profile;
  for (const Declaration& declared : declarations()) {
    if ((declared.during & kBesideOthers) == 0 && !declared.need.function.empty())
      profile.library->lacks.emplace_back(declared.need.function);
  }
  return profile;
}

class Schedule {
 public:
  /// In a crowd any call may be waiting, so the threads take turns.
  Schedule(Choices& choices, bool is_crowd)
      : choices_(choices),
        is_crowd_(is_crowd),
        threads_(is_crowd ? 4 : choices.among(std::array{2, 2, 3, 4})),
        most_points_(choices.among(std::array{3, 6, 6, 12, 24, 64})),
        pause_one_in_(choices.among(std::array{2, 2, 3, 5}) * (is_crowd ? 2 : 1)) {}

  /// Adds what comes before the next operation.
  void add_to(std::vector<Op>& ops) {
    while (!paused_.empty() && !has_just_paused_ && choices_.one_in(3)) {
      const auto pick = paused_.begin() + std::ptrdiff_t(choices_.below(paused_.size()));
      const op::Thread resume{current_ = *pick, choices_.one_in(3) ? point() : std::nullopt};
      if (!resume.pause) paused_.erase(pick);
      ops.emplace_back(resume);
    }
    const bool pauses = choices_.one_in(pause_one_in_);
    const bool must_leave = current_ == 0 || std::ranges::count(paused_, current_) != 0;
    const bool leaves = must_leave || is_crowd_ || choices_.one_in(2);
    const auto skipped = is_crowd_ ? 0 : static_cast<int>(choices_.below(threads_ - 1));
    if (leaves) current_ = 1 + (current_ + skipped) % threads_;
    // A thread that has an unfinished call would spend the pause on that.
    if (std::erase(paused_, current_) != 0 && pauses) ops.emplace_back(op::Thread{current_});
    if (leaves || pauses) ops.emplace_back(op::Thread{current_, pauses ? point() : std::nullopt});
    has_just_paused_ = pauses;
    if (pauses) paused_.push_back(current_);
  }

 private:
  std::optional<std::uint32_t> point() { return 1 + choices_.below(most_points_); }

  Choices& choices_;
  bool is_crowd_;
  int threads_;
  int most_points_;
  int pause_one_in_;
  int current_ = 0;
  /// The threads that may have an unfinished call.
  std::vector<int> paused_;
  bool has_just_paused_ = false;
};

}  // namespace

Program generate_threaded_program(Choices& choices, std::size_t length, const Profile& profile) {
  const Generator generator(choices, for_overlaps(profile));
  Program program = generator.header();
  program.claims.threads = true;
  if (!profile.config && !choices.one_in(3))
    program.config += program.config.empty() ? "retry_timeout_ms:10000" : ",retry_timeout_ms:10000";
  // A crowd fills the device, and then competes for each block that is freed.
  const bool is_crowd =
      !program.limits.abort_on_oom && !program.limits.abort_on_error && choices.one_in(4);
  const Bytes share = program.capacity_bytes.value() / 2 / MiB * MiB / 2;
  Schedule schedule(choices, is_crowd);
  const std::size_t prelude = is_crowd ? 4 : choices.below(length / 3 + 1);
  const bool reads = choices.one_in(3);
  // Small requests of one kind share a segment, and so meet in the same books.
  const bool are_alike = !is_crowd && choices.one_in(3);
  LiveBlocks live;
  for (std::size_t i = 0; i < length; ++i) {
    if (i >= prelude) schedule.add_to(program.ops);
    Op op = reads && choices.one_in(8) ? op::ReadStats{} : generator.next(choices, live);
    if (is_crowd && i < prelude)
      op = op::Alloc{live.next_id(), share, 0, 0, !profile.library && choices.one_in(2)};
    if (auto* alloc = std::get_if<op::Alloc>(&op); alloc && is_crowd && i >= prelude)
      alloc->bytes = share * choices.among(std::array<Bytes, 4>{1, 1, 2, 3}), alloc->device = 0;
    if (auto* alloc = std::get_if<op::Alloc>(&op); alloc && are_alike)
      *alloc = {alloc->block, 256, 0, 0, alloc->movable};
    if (auto* free = std::get_if<op::Free>(&op); free && free->when == op::Free::When::later)
      *free = {free->block};
    live.append(std::move(op), program);
  }
  return program;
}

}  // namespace vmmref
