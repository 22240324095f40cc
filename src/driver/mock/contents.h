#pragma once

#include <boost/container/small_vector.hpp>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "driver/mock/address_space.h"
#include "driver/mock/range_map.h"
#include "driver/mock/timeline.h"

namespace vmmref::mock {

/// What physical memory holds, and which work has touched it. Effects apply when work is queued:
/// without a race that is what any real order gives, and with one the bytes match no tag.
/// Each function that returns bool says whether the work was free of races.
class Contents {
 public:
  explicit Contents(const AddressSpace& space) : space_(space) {}

  bool fill(Address address, Bytes bytes, Tag tag, const Job& job);
  /// Writes real bytes, repeated until the range is full. They are a copy of those at `from`.
  bool store(Address address, Bytes bytes,
             const std::shared_ptr<const std::vector<std::byte>>& data, Address from,
             const Job& job);
  /// As MockDriver::read says.
  bool load(Address address, std::span<std::byte> data, const Job& job, bool& tagged);
  /// `as_memmove`: an overlap is safe, and even work that only reads the source must come before.
  bool copy(const Copy& copy, bool as_memmove, const Job& job);
  /// Work by the range's owner, which may overlap the owner's other work as it likes.
  void use(Address address, Bytes bytes, Work work);
  /// Whether all work that went through these addresses happens before `moment`.
  bool is_quiet(Address address, Bytes bytes, const VectorClock& moment) const;
  Bytes wrong_bytes(Address address, Bytes bytes, Tag tag) const;
  void forget(const Extent& extent);

 private:
  struct Pattern {
    Tag tag{};
    /// The physical position at which the pattern's first byte would lie.
    std::uint64_t origin = 0;
    /// If set, the pattern is these bytes over and over, and the tag means nothing.
    std::shared_ptr<const std::vector<std::byte>> data{};

    bool operator==(const Pattern&) const = default;
  };
  struct Access {
    Work work;
    /// Address minus physical position: which mapping the work used.
    std::uint64_t via = 0;
    bool writes = false;

    bool operator==(const Access&) const = default;
  };
  struct Cell {
    std::optional<Pattern> pattern;
    boost::container::small_vector<Access, 2> accesses;

    void add(const Access& access);
    bool operator==(const Cell&) const = default;
  };

  /// `pattern`'s origin is an address here.
  bool write(Address address, Bytes bytes, const std::optional<Pattern>& pattern, const Job& job);

  const AddressSpace& space_;
  RangeMap<Cell> cells_;
  /// The patterns that were copied to the host, by their addresses there, as is each origin.
  RangeMap<Pattern> on_host_;
};

}  // namespace vmmref::mock
