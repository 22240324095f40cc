#pragma once

#include <map>
#include <span>
#include <vector>

#include "allocator/context.h"
#include "allocator/pages.h"
#include "vmmref/snapshot.h"

namespace vmmref {

/// One device's addresses and physical pages. It knows nothing of blocks.
///
/// Invariants: each handle is at one backed page or is spare. The driver's mappings are the backed
/// pages, which are accessible, and the stale ones, which nobody uses.
///
/// There is no undo code. A new mapping is stale until all of its batch has succeeded, and a handle
/// is spare until then, so every failure leaves only things that tidy() gives back.
class Backing {
 public:
  explicit Backing(PageSize page) : page_(page) {}

  PageSize page() const { return page_; }
  Address base() const { return base_; }
  Pages reservation() const { return reservation_; }
  const PageSet& backed() const { return backed_; }
  std::uint64_t spare_count() const { return spares_.size(); }

  Outcome reserve(Context& context, std::uint64_t pages);
  /// Nothing may be mapped.
  Outcome free_addresses(Context& context);

  /// Creates handles until `count` are spare.
  Outcome gather(Context& context, std::uint64_t count);
  /// Unmaps backed pages, on which no work may be pending. Their handles become spare.
  Outcome vacate(Context& context, Pages pages);
  /// Backs all of these unbacked runs with spares, or none.
  Outcome back(Context& context, const std::vector<Pages>& runs);
  /// Gives backed pages, contents and all, an unbacked place, or changes nothing. They are mapped
  /// at the new place before they leave the old, so live data is never without an address.
  Outcome rehome(Context& context, Pages from, Pages to);
  /// Unmaps what is stale, then releases the spares.
  Outcome tidy(Context& context);

  void describe(Snapshot& snapshot) const;

 private:
  Outcome unmap(Context& context, Pages pages) const;
  Outcome unmap_stale(Context& context);
  Outcome install(Context& context, const std::vector<Pages>& runs,
                  std::span<const Memory> handles);
  std::vector<Memory> handles_of(Pages pages) const;
  void count_remap(Context& context, std::uint64_t pages) const;
  void forget(Pages pages);

  PageSize page_;
  Address base_ = 0;
  Pages reservation_;
  std::map<std::uint64_t, Memory> handles_;
  /// The keys of handles_ as runs, so that a large cached block is one look-up.
  PageSet backed_;
  PageSet stale_;
  std::vector<Memory> spares_;
  /// How many of the first spares have never backed a page.
  std::size_t fresh_ = 0;
};

}  // namespace vmmref
