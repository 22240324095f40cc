#pragma once

#include <cstdint>
#include <map>

#include "vmmref/program.h"

namespace vmmref {

/// Follows a program's text, not its run: which blocks may be named next, if every request
/// succeeds. Whatever builds or edits programs uses it to keep them well formed.
class LiveBlocks {
 public:
  struct Entry {
    op::Alloc alloc;
    std::uint64_t pins = 0;
  };

  /// Whether the operation may come next.
  bool allows(const Op& op) const;
  void apply(const Op& op);

  std::size_t size() const { return entries_.size(); }
  /// In order of allocation. Both are linear.
  const Entry& nth(std::size_t index) const;
  std::size_t index_of(BlockId block) const;
  BlockId next_id() const { return next_id_; }

 private:
  std::map<BlockId, Entry> entries_;
  BlockId next_id_ = 0;
};

/// The block that the operation names, or null.
BlockId* block_of(Op& op);

/// Drops the operations that are not allowed where they stand, and the names and line numbers, and
/// numbers the blocks from 0.
Program normalized(const Program& program);

}  // namespace vmmref
