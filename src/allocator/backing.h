#pragma once

#include <array>
#include <span>

#include "allocator/context.h"
#include "allocator/pages.h"

namespace vmmref::core {

/// One device's addresses and physical pages. It knows nothing of blocks.
///
/// Invariants: each handle is at one backed page or is spare. The driver's mappings are the backed
/// pages, which are accessible, and the stale ones, which nobody uses.
///
/// There is no undo code. A new mapping is stale until all of its batch has succeeded, and a handle
/// is spare until then, so every failure leaves only things that tidy() gives back.
class Backing {
 public:
  /// A pool's pages, as far as any has been backed. memrchr searches the flags 32 at a time.
  struct Table {
    std::vector<char> is_backed;
    std::vector<Memory> handles;
    std::uint64_t count = 0;
  };

  /// A range of pages lies in one pool. Whether any of them is backed, or any is not.
  bool has(Pages pages, bool backed) const { return top(pages, backed) > pages.begin; }
  /// The highest of the pages that are backed, or that are not, as runs from the top down.
  std::vector<Pages> runs(Pages pages, bool backed, std::uint64_t most = ~0ULL) const;
  Memory handle(std::uint64_t number) const { return tables[number / room].handles[number % room]; }

  /// Creates handles until `count` are spare.
  Outcome gather(Context& context, std::uint64_t count);
  /// Unmaps backed pages, on which no work may be pending. Their handles become spare.
  Outcome vacate(Context& context, const std::vector<Pages>& runs);
  /// Backs all of these unbacked runs with spares, or none.
  Outcome back(Context& context, const std::vector<Pages>& runs);
  /// Gives backed pages, contents and all, an unbacked place, or changes nothing. They are mapped
  /// at the new place before they leave the old, so live data is never without an address.
  Outcome rehome(Context& context, Pages from, Pages to);
  /// Unmaps what is stale, then releases the spares.
  Outcome tidy(Context& context);

  PageSize page;
  Address base = 0;
  /// The pages that each pool has addresses for.
  std::uint64_t room = 0;
  std::array<Table, 2> tables{};
  std::vector<Pages> stale{};
  std::vector<Memory> spares{};
  /// How many of the first spares have never backed a page.
  std::size_t fresh = 0;

 private:
  /// Just above the highest of the pages that is backed, or is not; or else their beginning.
  std::uint64_t top(Pages pages, bool backed) const;
  void enter(Pages pages, const Memory* handles);
  Outcome unmap(Context& context, Pages pages) const;
  Outcome unmap_stale(Context& context);
  Outcome install(Context& context, const std::vector<Pages>& runs, std::span<const Memory> handles,
                  std::uint64_t remapped);
};

inline std::uint64_t count(const std::vector<Pages>& runs) {
  std::uint64_t total = 0;
  for (const Pages run : runs) total += run.count();
  return total;
}

}  // namespace vmmref::core
