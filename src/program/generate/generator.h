// Random programs. Each program has its own mix of operations and sizes, with some left out
// altogether, since a feature that is always present hides the states that only its absence
// reaches.
#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "program/generate/profile.h"
#include "program/live_blocks.h"

namespace vmmref {

/// A source of choices. 0 is always the simplest, so that a source that shrinks makes simpler
/// programs.
class Choices {
 public:
  virtual ~Choices() = default;
  /// From 0 to count - 1.
  virtual std::uint64_t below(std::uint64_t count) = 0;

  bool one_in(std::uint64_t count) { return below(count) == count - 1; }
  template <class List>
  auto among(const List& list) {
    return list[below(list.size())];
  }
};

/// The same seed gives the same choices everywhere.
class SeededChoices final : public Choices {
 public:
  explicit SeededChoices(std::uint64_t seed) : engine_(seed) {}
  std::uint64_t below(std::uint64_t count) override { return engine_() % count; }

 private:
  std::mt19937_64 engine_;
};

class Generator {
 public:
  /// Chooses the device, the settings and the mix.
  Generator(Choices& choices, const Profile& profile);

  /// The program so far, which has no operations.
  const Program& header() const { return header_; }
  /// An operation that `live` allows.
  Op next(Choices& choices, const LiveBlocks& live) const;
  /// What follows `op` in real use, and seldom by chance: others take what a sleep gave back.
  std::vector<Op> sequel(const Op& op, Choices& choices) const;

 private:
  struct Kind {
    const Declaration* declared = nullptr;
    /// For a free: it is put off.
    bool deferred = false;
  };

  void choose_scale(Choices& choices, const Profile& profile);
  void choose_device(Choices& choices);
  /// Narrows the device and the requests for somebody else's allocator.
  void choose_for_library(Choices& choices, const Profile& profile);
  void choose_mix(Choices& choices, const Profile& profile);
  /// Adds the operation to the mix in as many programs as its share says.
  void consider(const Declaration& declared, Choices& choices, const Profile& profile);
  const Share& share_of(const Declaration& declared) const {
    return for_library_ ? declared.for_library : declared.for_reference;
  }
  std::uint64_t weight_of(const Declaration& declared, const Profile& profile) const;
  void add(Kind kind, std::uint64_t weight) { kinds_.insert(kinds_.end(), weight, kind); }
  Bytes any_size(Choices& choices) const;
  Bytes size(Choices& choices) const;
  Bytes some_room(Choices& choices) const;
  op::Fail fault(Choices& choices) const;
  /// One or two of the subject's sample settings, or a spoilt one.
  op::Configure configure(Choices& choices) const;
  /// A value for each field in turn, for an operation that needs no tuning.
  Op from_fields(Op op, Choices& choices) const;
  Field::Value value_for(const Field& field, const Op& op, Choices& choices) const;
  Op on_block(Kind kind, Choices& choices, const LiveBlocks& live) const;
  op::Alloc alloc(Choices& choices, const LiveBlocks& live) const;

  Bytes page_bytes_;
  /// The one of Profile::landmarks that the program is scaled to, or 0.
  Bytes landmark_bytes_ = 0;
  Program header_;
  int devices_ = 1;
  StreamId streams_ = 1;
  /// In quarters.
  std::uint64_t movable_share_ = 0;
  Bytes size_unit_ = 0;
  /// What requests are scaled to: the capacity, unless the subject must never run out.
  Bytes room_bytes_ = 0;
  /// Sizes that come up again and again, so that blocks pass from owner to owner.
  std::vector<Bytes> favourite_sizes_;
  PoolId pools_ = 0;
  /// For a library: the calls to fail.
  std::vector<Call> calls_;
  std::vector<std::string> settings_;
  bool for_library_ = false;
  /// The subject must never run out of memory.
  bool roomy_ = false;
  /// Each kind as many times as its weight.
  std::vector<Kind> kinds_;
};

Program generate_program(Choices& choices, std::size_t length, const Profile& profile = {});
/// Thousands of operations, and no fault.
Program generate_long_program(Choices& choices, Profile profile);
/// `length` leaves out the lines of its schedule.
Program generate_threaded_program(Choices& choices, std::size_t length, const Profile& profile);

}  // namespace vmmref
