// What a recorded job asked of its allocator on one device, whichever tool recorded it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "trace/torch/torch_rules.h"
#include "vmmref/program.h"

namespace vmmref {

struct Trace {
  struct Block {
    /// In the recorded run.
    Address address = 0;
    /// As requested, before any rounding.
    Bytes bytes = 0;
    StreamId stream = 0;
    /// Into `sites`.
    std::uint32_t site = 0;
    /// Its private pool, if that lasted to the end.
    PoolId pool = 0;
    /// Into `stacks`.
    std::uint32_t stack = 0;
    /// What the allocator set aside for it, if that is recorded and more than `bytes`; else 0.
    Bytes held_bytes = 0;
    bool operator==(const Block&) const = default;
  };

  struct Failure {
    Bytes bytes = 0;
    StreamId stream = 0;
    /// What the driver had left, if that was recorded.
    std::optional<Bytes> device_free_bytes{};
    /// The job went on after it.
    bool survived = false;
    std::uint32_t stack = 0;
    /// These three only if they are recorded. A trace with segments has no need of the last.
    std::optional<PoolId> pool{};
    std::optional<double> time_us{};
    std::optional<Bytes> reserved_bytes{};
    bool operator==(const Failure&) const = default;
  };

  /// The Python frames of a request. Each number is an index into `sites`.
  struct Stack {
    /// The innermost 64, innermost first.
    std::vector<std::uint32_t> frames{};
    /// The innermost that is the user's own, else a library's, else Python's, else PyTorch's.
    std::uint32_t site = 0;
    /// If that is the user's: the innermost library's line that it leads to, if any.
    std::uint32_t library_site = 0;
    /// If it is in a model: the innermost line outside that is the user's, if any.
    std::uint32_t caller_site = 0;
    /// Equal for stacks that differ only inside a layer of a model, or inside an optimizer. So a
    /// loop over layers stays at one place, and a loop over steps comes back to each.
    std::size_t place_in_loop = 0;
    bool is_in_model = false;
    /// It builds or loads a model.
    bool sets_up = false;
  };

  struct Event {
    enum class Kind : std::uint8_t { alloc, free, failure, trim };
    Kind kind = Kind::trim;
    /// Into `blocks` for an alloc or a free, into `failures` for a failure.
    std::uint32_t index = 0;
    bool operator==(const Event&) const = default;
  };

  /// Memory that the recorded allocator had from the driver.
  struct Segment {
    Address address = 0;
    Bytes bytes = 0;
    StreamId stream = 0;
    PoolId pool = 0;
    /// A run of mapped pages, which joins its neighbours.
    bool is_expandable = false;
    bool operator==(const Segment&) const = default;
  };

  struct SegmentChange {
    /// It came just before this one of `events`.
    std::size_t event = 0;
    bool grows = false;
    Segment segment{};
  };

  /// By BlockId: first those live before the first event, in address order, then one for each
  /// alloc. A block is freed at most once, and only while it is live.
  std::vector<Block> blocks{};
  std::vector<Failure> failures{};
  std::vector<Event> events{};

  /// The blocks live before the first event: how many, and their requested bytes.
  std::size_t initial_blocks = 0;
  Bytes initial_bytes = 0;

  /// The device's number in the file.
  int source_device = 0;
  /// The file's events for that device, including those that have no counterpart in `events`.
  std::size_t source_events = 0;
  /// What the user should know about the import. Each is safe to print.
  std::vector<std::string> warnings{};

  /// Lines of the user's source, as the file has them. The first is empty, for a block with none.
  std::vector<std::string> sites{""};
  std::vector<Stack> stacks{Stack{{}, 0, 0, 0, 0, false, false}};
  /// Both are empty if the format has no segments.
  std::vector<Segment> final_segments{};
  std::vector<SegmentChange> segment_changes{};
  /// For a PyTorch snapshot: those of its settings that bear on where blocks go.
  std::optional<std::string> torch_settings{};
  TorchRules torch_rules{};
  /// Of its last event, if that is recorded.
  std::optional<double> end_time_us{};
  /// The whole device, if that is recorded.
  std::optional<Bytes> device_bytes{};
};

/// Importers refuse a trace with more than this live at once, so sums of sizes cannot overflow.
inline constexpr Bytes kMaxTraceLiveBytes = 1024 * TiB;

/// Numbers streams in order of appearance, except that the null stream is always 0.
class StreamNumbers {
 public:
  /// When the numbers run out, streams share those from 1 on.
  StreamId number(std::uint64_t handle);
  /// Not counting the null stream.
  std::size_t count() const { return numbers_.size(); }
  bool folded() const { return count() >= kMaxStreams; }

 private:
  std::map<std::uint64_t, StreamId> numbers_;
};

/// Sets `survived` where another failure follows, or more requests than cleaning up would make.
void mark_survivals(Trace& trace);
/// For the devices of one process. First comes the one whose OOM ended it, else the one with the
/// last OOM, else the busiest. An OOM is marked as survived if one on another device came later.
void put_fatal_first(std::vector<Trace>& devices);

/// Into `events`.
std::optional<std::size_t> last_failure(const Trace& trace);

/// In a program that ends with the trace's events, turns each OOM that the job survived into the
/// trim that the allocator made for it. `keeps_last` spares the last.
void drop_caught_ooms(const Trace& trace, Program& program, bool keeps_last = false);

/// The most requested bytes live at once. Failed requests do not count.
Bytes peak_requested_bytes(const Trace& trace);

/// The segments before anything in the trace, or as that event found them. In order of address.
std::vector<Trace::Segment> initial_segments(const Trace& trace);
std::vector<Trace::Segment> segments_before(const Trace& trace, std::size_t event);

/// Allocates the initial blocks, then follows the events, all pinned and on device 0. It has a
/// capacity only if the default is less than twice the trace's peak.
Program to_program(const Trace& trace);

}  // namespace vmmref
