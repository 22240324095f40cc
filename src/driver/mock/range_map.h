#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>
#include <utility>

namespace vmmref::mock {

/// Gives a value to ranges of integers. Ranges are half open; equal neighbours are stored as one.
template <class Value>
class RangeMap {
 public:
  using Key = std::uint64_t;

  /// Calls `visit(begin, end, value)` for each stored piece of the range, in order.
  template <class Visit>
  void for_each(Key begin, Key end, Visit&& visit) const {
    if (begin >= end) return;
    for (auto it = pieces_.upper_bound(begin); it != pieces_.end() && it->second.begin < end;
         ++it) {
      visit(std::max(begin, it->second.begin), std::min(end, it->first), it->second.value);
    }
  }

  /// Calls `change(value)` for each piece of the range. Gaps start from a default value.
  template <class Change>
  void update(Key begin, Key end, Change&& change) {
    auto it = cut(begin);
    for (Key at = begin; at < end; ++it) {
      if (it == pieces_.end() || it->second.begin > at) {
        const Key gap_end = it == pieces_.end() ? end : std::min(end, it->second.begin);
        it = pieces_.emplace_hint(it, gap_end, Piece{at, {}});
      } else if (it->first > end) {
        it = pieces_.emplace_hint(it, end, it->second);
        std::next(it)->second.begin = end;
      }
      change(it->second.value);
      at = it->first;
      join_previous(it);
    }
    join_previous(it);
  }

  void assign(Key begin, Key end, const Value& value) {
    update(begin, end, [&](Value& old) { old = value; });
  }

  void erase(Key begin, Key end) {
    auto it = cut(begin);
    while (it != pieces_.end() && it->first <= end) it = pieces_.erase(it);
    if (it != pieces_.end()) it->second.begin = std::max(it->second.begin, end);
  }

 private:
  struct Piece {
    Key begin;
    Value value;
  };
  using Iterator = typename std::map<Key, Piece>::iterator;

  /// Makes `at` a boundary, and returns the first piece after it.
  Iterator cut(Key at) {
    const auto it = pieces_.upper_bound(at);
    if (it != pieces_.end() && it->second.begin < at) {
      pieces_.emplace_hint(it, at, it->second);
      it->second.begin = at;
    }
    return it;
  }

  void join_previous(Iterator it) {
    if (it == pieces_.begin() || it == pieces_.end()) return;
    const auto previous = std::prev(it);
    if (previous->first != it->second.begin || !(previous->second.value == it->second.value))
      return;
    it->second.begin = previous->second.begin;
    pieces_.erase(previous);
  }

  /// Keyed by end, so that upper_bound finds the piece that holds a point.
  std::map<Key, Piece> pieces_;
};

}  // namespace vmmref::mock
