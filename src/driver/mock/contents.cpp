#include "driver/mock/contents.h"

#include <algorithm>
#include <vector>

namespace vmmref::mock {
namespace {

/// Fills `to` with `data` over and over, starting `offset` bytes into that sequence.
void repeat_into(std::span<std::byte> to, std::span<const std::byte> data, Bytes offset) {
  offset %= data.size();
  const Bytes period = std::min(to.size(), data.size());
  const Bytes head = std::min(period, data.size() - offset);
  std::copy_n(data.data() + offset, head, to.data());
  std::copy_n(data.data(), period - head, to.data() + head);
  for (Bytes done = period; done < to.size(); done *= 2) {
    std::copy_n(to.data(), std::min(done, to.size() - done), to.data() + done);
  }
}

}  // namespace

void Contents::Cell::add(const Access& access) {
  for (Access& earlier : accesses) {
    if (earlier.work.lane == access.work.lane && earlier.via == access.via &&
        earlier.writes == access.writes) {
      earlier = access;
      return;
    }
  }
  accesses.push_back(access);
}

bool Contents::write(Address address, Bytes bytes, const std::optional<Pattern>& pattern,
                     const Job& job) {
  bool ordered = true;
  space_.for_each_extent(address, bytes, [&](const Extent& extent) {
    const std::uint64_t via = extent.address - extent.physical;
    cells_.update(extent.physical, extent.physical + extent.bytes, [&](Cell& cell) {
      // Work that comes before this write need not be remembered: the write stands for it.
      auto& accesses = cell.accesses;
      accesses.erase(std::remove_if(accesses.begin(), accesses.end(),
                                    [&](const Access& a) { return job.before.covers(a.work); }),
                     accesses.end());
      ordered &= accesses.empty();
      cell.pattern.reset();
      if (pattern && accesses.empty())
        cell.pattern = Pattern{pattern->tag, pattern->origin - via, pattern->data};
      accesses.push_back({job.work, via, true});
    });
  });
  return ordered;
}

bool Contents::fill(Address address, Bytes bytes, Tag tag, const Job& job) {
  return write(address, bytes, Pattern{tag, address}, job);
}

bool Contents::store(Address address, Bytes bytes,
                     const std::shared_ptr<const std::vector<std::byte>>& data, Address from,
                     const Job& job) {
  const bool ordered = write(address, bytes, Pattern{Tag{}, address, data}, job);
  if (!ordered || data->size() != bytes) return ordered;
  on_host_.for_each(from, from + bytes, [&](Address begin, Address end, const Pattern& pattern) {
    const auto piece = std::span(*data).subspan(begin - from, end - begin);
    if (piece.front() == MockDriver::kTaggedByte && piece.back() == MockDriver::kTaggedByte)
      write(begin - from + address, piece.size(),
            Pattern{pattern.tag, pattern.origin - from + address}, job);
  });
  return true;
}

bool Contents::load(Address address, std::span<std::byte> data, const Job& job, bool& tagged) {
  std::fill(data.begin(), data.end(), std::byte{});
  const auto to = reinterpret_cast<Address>(data.data());
  on_host_.erase(to, to + data.size());
  bool ordered = true;
  space_.for_each_extent(address, data.size(), [&](const Extent& extent) {
    const std::uint64_t via = extent.address - extent.physical;
    const std::uint64_t extent_end = extent.physical + extent.bytes;
    cells_.for_each(extent.physical, extent_end, [&](auto begin, auto end, const Cell& cell) {
      for (const Access& access : cell.accesses) {
        ordered &= !access.writes || job.before.covers(access.work);
      }
      if (!cell.pattern) return;
      const std::uint64_t shift = via - address;
      const std::span<std::byte> piece = data.subspan(begin + shift, end - begin);
      if (cell.pattern->data)
        return repeat_into(piece, *cell.pattern->data, begin - cell.pattern->origin);
      tagged = true;
      std::ranges::fill(piece, MockDriver::kTaggedByte);
      on_host_.assign(to + begin + shift, to + end + shift,
                      {cell.pattern->tag, to + cell.pattern->origin + shift});
    });
    cells_.update(extent.physical, extent_end, [&](Cell& c) { c.add({job.work, via, false}); });
  });
  return ordered;
}

bool Contents::copy(const Copy& copy, bool as_memmove, const Job& job) {
  struct Piece {
    Address to;
    Bytes bytes;
    Pattern pattern;
  };
  std::vector<Piece> pieces;
  bool ordered = true;
  space_.for_each_extent(copy.from, copy.bytes, [&](const Extent& extent) {
    const std::uint64_t via = extent.address - extent.physical;
    const std::uint64_t to_target = via - copy.from + copy.to;
    const std::uint64_t extent_end = extent.physical + extent.bytes;
    cells_.for_each(extent.physical, extent_end, [&](auto begin, auto end, const Cell& cell) {
      const bool races = std::any_of(cell.accesses.begin(), cell.accesses.end(), [&](auto& a) {
        return (a.writes || as_memmove) && !job.before.covers(a.work);
      });
      ordered &= !races;
      if (races || !cell.pattern) return;
      pieces.push_back({begin + to_target,
                        end - begin,
                        {cell.pattern->tag, cell.pattern->origin + to_target, cell.pattern->data}});
    });
    cells_.update(extent.physical, extent_end, [&](Cell& c) { c.add({job.work, via, false}); });
  });

  ordered &= write(copy.to, copy.bytes, std::nullopt, job);
  const bool overlaps = std::max(copy.from, copy.to) - std::min(copy.from, copy.to) < copy.bytes;
  if (overlaps && !as_memmove) return ordered;
  for (const Piece& piece : pieces) write(piece.to, piece.bytes, piece.pattern, job);
  return ordered;
}

void Contents::use(Address address, Bytes bytes, Work work) {
  space_.for_each_extent(address, bytes, [&](const Extent& extent) {
    cells_.update(extent.physical, extent.physical + extent.bytes, [&](Cell& cell) {
      cell.add({work, extent.address - extent.physical, true});
    });
  });
}

bool Contents::is_quiet(Address address, Bytes bytes, const VectorClock& moment) const {
  bool quiet = true;
  space_.for_each_extent(address, bytes, [&](const Extent& extent) {
    const std::uint64_t via = extent.address - extent.physical;
    cells_.for_each(extent.physical, extent.physical + extent.bytes,
                    [&](auto /*begin*/, auto /*end*/, const Cell& cell) {
                      for (const Access& access : cell.accesses) {
                        quiet &= access.via != via || moment.covers(access.work);
                      }
                    });
  });
  return quiet;
}

Bytes Contents::wrong_bytes(Address address, Bytes bytes, Tag tag) const {
  Bytes right = 0;
  space_.for_each_extent(address, bytes, [&](const Extent& extent) {
    const Pattern expected{tag, address - extent.address + extent.physical};
    cells_.for_each(extent.physical, extent.physical + extent.bytes,
                    [&](auto begin, auto end, const Cell& cell) {
                      if (cell.pattern == expected) right += end - begin;
                    });
  });
  return bytes - right;
}

void Contents::forget(const Extent& extent) {
  cells_.erase(extent.physical, extent.physical + extent.bytes);
}

}  // namespace vmmref::mock
