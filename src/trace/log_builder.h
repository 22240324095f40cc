// Makes a Trace from a log of calls, which tells nothing of the state before or after it.
#pragma once

#include <map>
#include <optional>
#include <utility>

#include "trace/trace.h"

namespace vmmref {

/// Throws InputError when a limit is passed.
class LogBuilder {
 public:
  /// What the log calls a block. It may be used again after a free.
  using Key = std::pair<std::uint64_t, std::uint64_t>;

  struct Call {
    Key key{};
    Address address = 0;
    Bytes bytes = 0;
    std::uint64_t stream = 0;
  };

  /// As requested, if a block is live under the key.
  std::optional<Bytes> live_bytes(Key key) const;

  /// First frees any block that is live under the key.
  void allocate(const Call& call);
  /// Under a key that is new, this frees an older block. Under one that is free, it is ignored.
  void free(const Call& call);
  /// Frees a block that was live before the log began, whatever its key.
  void free_older(const Call& call);
  void fail(const Call& call);
  /// Adds a block that was there all along, if that is needed for so much to be live by now.
  void keep_older(Bytes live_bytes);

  /// `warnings` come before the builder's own.
  Trace finish(std::size_t source_events, std::vector<std::string> warnings) &&;

 private:
  BlockId add_block(const Call& call);
  void release(std::optional<BlockId>& block);
  void put_older_blocks_first();
  void add_warnings();

  Trace trace_;
  StreamNumbers streams_;
  /// Every key so far, and its block while that is live.
  std::map<Key, std::optional<BlockId>> keys_;
  std::vector<BlockId> older_;
  bool counts_all_older_ = false;
  /// Without the older blocks.
  Bytes live_bytes_ = 0;
  std::size_t missing_frees_ = 0;
  std::size_t stray_frees_ = 0;
};

}  // namespace vmmref
