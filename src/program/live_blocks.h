#pragma once

#include <cstdint>
#include <map>

#include "program/declarations.h"
#include "vmmref/program.h"

namespace vmmref {

/// Follows a program's text, not its run: which blocks may be named next, if every request
/// succeeds. Whatever builds or edits programs uses it to keep them well formed.
class LiveBlocks {
 public:
  /// Whether the operation may come next.
  bool allows(const Op& op) const;
  void apply(const Op& op);
  /// If the operation is allowed, applies it and adds it to the program.
  void append(Op op, Program& program);

  std::size_t size() const { return entries_.size(); }
  /// In order of allocation. Both are linear.
  const LiveBlock& nth(std::size_t index) const;
  std::size_t index_of(BlockId block) const;
  BlockId next_id() const { return next_id_; }

 private:
  std::map<BlockId, LiveBlock> entries_;
  BlockId next_id_ = 0;
  std::size_t operations_ = 0;
};

/// The block that the operation names, or null.
BlockId* block_of(Op& op);

/// Drops the operations that are not allowed where they stand, and the names and line numbers, and
/// numbers the blocks from 0. A `repeat` is narrowed to what is left of its operations.
Program normalized(const Program& program);
/// The same, and drops the `expect` lines too.
Program without_expectations(const Program& program);

}  // namespace vmmref
