// Random programs. Each program has its own mix of operations and sizes, with some left out
// altogether, since a feature that is always present hides the states that only its absence
// reaches.
#pragma once

#include <cstdint>
#include <random>
#include <vector>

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

struct Profile {
  bool faults = true;
  /// Devices have a few pages of this size, and requests are scaled to match.
  Bytes page_bytes = MockDriver::kGranularityBytes;
  /// If set, every program has this configuration instead of a random one.
  std::optional<std::string> config{};
};

class Generator {
 public:
  /// Chooses the device, the settings and the mix.
  Generator(Choices& choices, const Profile& profile);

  /// The program so far, which has no operations.
  const Program& header() const { return header_; }
  /// An operation that `live` allows.
  Op next(Choices& choices, const LiveBlocks& live) const;

 private:
  enum class Kind : std::uint8_t;

  void choose_device(Choices& choices);
  void choose_mix(Choices& choices, const Profile& profile);
  Bytes size(Choices& choices) const;
  Op on_block(Kind kind, Choices& choices, const LiveBlocks& live) const;
  op::Alloc alloc(Choices& choices, const LiveBlocks& live) const;

  Bytes page_bytes_;
  Program header_;
  int devices_ = 1;
  StreamId streams_ = 1;
  /// In quarters.
  std::uint64_t movable_share_ = 0;
  Bytes size_unit_ = 0;
  /// Each kind as many times as its weight.
  std::vector<Kind> kinds_;
};

Program generate_program(Choices& choices, std::size_t length, const Profile& profile = {});

}  // namespace vmmref
