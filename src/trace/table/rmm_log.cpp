#include "trace/table/rmm_log.h"

#include <fmt/core.h>

#include <array>
#include <set>

#include "trace/log_builder.h"
#include "trace/table/table.h"

namespace vmmref {
namespace {

class RmmLog {
 public:
  static constexpr std::array<table::Column, 6> kColumns{
      {{"Thread"}, {"Time"}, {"Action", true}, {"Pointer", true}, {"Size", true}, {"Stream"}}};

  explicit RmmLog(std::string_view text) : table_(text, kColumns) {}

  Trace run(const ReadProgress& progress) && {
    table_.for_each_row(progress, [&] { read_row(); });
    std::vector<std::string> warnings = table_.warnings();
    if (other_sizes_ != 0) {
      warnings.push_back(fmt::format(
          "frees whose size is not their allocation's, which is the one used: {}", other_sizes_));
    }
    return std::move(builder_).finish(table_.row_count(), std::move(warnings));
  }

 private:
  static constexpr std::size_t kAction = 2;
  static constexpr std::size_t kPointer = 3;
  static constexpr std::size_t kSize = 4;
  static constexpr std::size_t kStream = 5;

  void read_row() {
    const std::string action = table::plain_name(table_.text(kAction));
    const bool is_failure = action == "allocatefailure";
    if (!is_failure && action != "allocate" && action != "free") {
      table_.refuse(kAction, "is none of 'allocate', 'free' and 'allocate failure'");
    }
    // A failure has no pointer, however that is written.
    const Address address = is_failure ? 0 : table_.pointer(kPointer);
    const LogBuilder::Call call{{0, address}, address, table_.bytes(kSize), read_stream()};
    if (action == "free") {
      free(call);
    } else if (call.bytes == 0) {
      if (address != 0) empty_blocks_.insert(address);
    } else if (address == 0) {
      builder_.fail(call);
    } else {
      builder_.allocate(call);
    }
  }

  void free(const LogBuilder::Call& call) {
    if (call.address == 0) return;
    const auto empty = call.bytes == 0 ? empty_blocks_.find(call.address) : empty_blocks_.end();
    if (empty != empty_blocks_.end()) {
      empty_blocks_.erase(empty);
      return;
    }
    const std::optional<Bytes> allocated_bytes = builder_.live_bytes(call.key);
    if (!allocated_bytes && call.bytes == 0) return;
    if (allocated_bytes.value_or(call.bytes) != call.bytes) {
      if (table_.may_be_cut(kSize)) table_.refuse(kSize, "is cut short: the file is truncated");
      ++other_sizes_;
    }
    builder_.free(call);
  }

  /// RMM ends every row with a line end, but an editor may drop the last. What gives a cut away is
  /// a new stream that is the start of a known one.
  std::uint64_t read_stream() {
    if (!table_.has(kStream)) return 0;
    const std::string_view text = table_.text(kStream);
    if (table_.may_be_cut(kStream)) {
      const auto next = stream_texts_.lower_bound(text);
      if (next != stream_texts_.end() && *next != text && next->starts_with(text)) {
        table_.refuse(kStream, "is cut short: the file is truncated (if not, add a line end)");
      }
    }
    stream_texts_.insert(text);
    return table_.pointer(kStream);
  }

  table::Table table_;
  LogBuilder builder_;
  /// Allocations of size 0 are left out, and may share an address with each other or a real block.
  std::multiset<Address> empty_blocks_;
  std::set<std::string_view> stream_texts_;
  std::size_t other_sizes_ = 0;
};

}  // namespace

bool looks_like_rmm_log(std::string_view text) { return table::has_header(text, RmmLog::kColumns); }

Trace import_rmm_log(std::string_view text, const ReadProgress& progress) {
  return RmmLog(text).run(progress);
}

}  // namespace vmmref
