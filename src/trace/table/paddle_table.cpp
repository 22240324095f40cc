#include "trace/table/paddle_table.h"

#include <fmt/core.h>

#include <array>

#include "trace/log_builder.h"
#include "trace/table/table.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

class PaddleTable {
 public:
  static constexpr std::array<table::Column, 6> kColumns{{{"Allocator_Instance"},
                                                          {"Is_Allocate", true},
                                                          {"Seq_ID", true},
                                                          {"Req_Size", true},
                                                          {"Cur_Alloc"},
                                                          {"Cur_Rsrv"}}};

  explicit PaddleTable(std::string_view text) : table_(text, kColumns) {}

  Trace run(const ReadProgress& progress) && {
    table_.for_each_row(progress, [&] { read_row(); });
    std::vector<std::string> warnings = table_.warnings();
    if (instances_.size() > 1) {
      warnings.push_back(fmt::format(
          "the table has {} allocator instances, read as one device in the order of the rows; "
          "the peak holds only if that is the order in time",
          instances_.size()));
    }
    if (small_frees_ != 0) {
      warnings.push_back(fmt::format(
          "frees smaller than their allocation, whose size is the one used: {}", small_frees_));
    }
    return std::move(builder_).finish(table_.row_count(), std::move(warnings));
  }

 private:
  static constexpr std::size_t kInstance = 0;
  static constexpr std::size_t kIsAllocate = 1;
  static constexpr std::size_t kId = 2;
  static constexpr std::size_t kSize = 3;
  static constexpr std::size_t kAllocated = 4;
  static constexpr std::size_t kReserved = 5;

  void read_row() {
    check_last_cell();
    const bool allocates = is_allocation();
    const LogBuilder::Call call{.key = {instance(), table_.number(kId)},
                                .bytes = table_.bytes(kSize)};
    const std::optional<Bytes> live_bytes = builder_.live_bytes(call.key);
    // A free gives the block's size, which is never less than the request.
    const bool is_another_block = live_bytes && (allocates || call.bytes < *live_bytes);
    if (is_another_block && table::has_lost_digits(table_.text(kInstance))) {
      table_.refuse(kInstance, "has lost digits, so two instances cannot be told apart");
    }
    if (allocates) return builder_.allocate(call);
    if (is_another_block && table_.may_be_cut(kSize)) {
      table_.refuse(kSize, "is cut short: the file is truncated");
    }
    // A block from a time when recording was off was never given an id, so its free may carry one
    // that repeats, or that is the first recorded block's.
    if (!live_bytes || (is_another_block && call.key.second == 0)) return builder_.free_older(call);
    if (is_another_block) ++small_frees_;
    builder_.free(call);
  }

  bool is_allocation() const {
    const std::string word = lower_case(table_.text(kIsAllocate));
    if (word == "allocate" || word == "true" || word == "1") return true;
    if (word == "free" || word == "false" || word == "0") return false;
    table_.refuse(kIsAllocate, "is neither 'Allocate' nor 'Free'");
  }

  /// An address, but it serves only as a name. A spreadsheet always rounds it, being so long, and
  /// that does no harm until two instances with one name use the same id.
  std::uint64_t instance() {
    if (!table_.has(kInstance)) return 0;
    std::string name = lower_case(table_.text(kInstance));
    if (name.empty()) table_.refuse(kInstance, "is empty");
    if (!instances_.empty() && is_numeral(name) != is_numeral(instances_.begin()->first)) {
      table_.refuse(kInstance, "is unlike the earlier " + quote(instances_.begin()->first));
    }
    if (is_numeral(name) && !name.starts_with("0x") && !table::has_lost_digits(name)) {
      name = std::to_string(table_.number(kInstance));
    }
    return instances_.try_emplace(std::move(name), instances_.size()).first->second;
  }

  static bool is_numeral(std::string_view name) { return name[0] >= '0' && name[0] <= '9'; }

  /// Paddle writes no line end after the last row. But its last cell is the peak of reserved
  /// memory, which a cut leaves as the start of the row before's, or else too small to be true.
  void check_last_cell() {
    const std::string_view text = table_.text(kReserved);
    const std::string_view previous = std::exchange(previous_reserved_, text);
    const auto reserved = table_.may_be_cut(kReserved) ? parse_count(text) : std::nullopt;
    if (!reserved || text == previous) return;
    const bool is_too_small =
        reserved < parse_count(table_.text(kAllocated)) && text.size() <= previous.size();
    if (previous.starts_with(text) || is_too_small) {
      table_.refuse(kReserved, "is cut short: the file is truncated (if not, add a line end)");
    }
  }

  table::Table table_;
  LogBuilder builder_;
  std::map<std::string, std::uint64_t> instances_;
  std::string_view previous_reserved_;
  std::size_t small_frees_ = 0;
};

}  // namespace

bool looks_like_paddle_table(std::string_view text) {
  return table::has_header(text, PaddleTable::kColumns);
}

Trace import_paddle_table(std::string_view text, const ReadProgress& progress) {
  return PaddleTable(text).run(progress);
}

}  // namespace vmmref
