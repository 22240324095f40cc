// A program: the one currency of generators, importers, the runner and the shrinker.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "vmmref/fault.h"
#include "vmmref/mock_driver.h"

namespace vmmref {

/// A file or an argument that cannot be used. what() names the cause.
struct InputError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Names an allocation within a program. No two op::Alloc share one.
using BlockId = std::uint32_t;
/// Numbers a device's streams within a program. 0 is the legacy stream; the rest are non-blocking.
using StreamId = std::uint32_t;
/// Numbers a device's private pools within a program. 0 is none.
using PoolId = std::uint32_t;
/// Numbers the graphs within a program. 0 is none.
using GraphId = std::uint32_t;

inline constexpr int kMaxDevices = 16;
inline constexpr int kMaxThreads = 16;
inline constexpr PoolId kMaxPools = 1024;
inline constexpr GraphId kMaxGraphs = 1024;
inline constexpr StreamId kMaxStreams = 1024;
inline constexpr std::uint32_t kLongestDelayMs = 86'400'000;
inline constexpr std::uint32_t kMaxRepeats = 65'536;
inline constexpr Bytes kMaxCapacityBytes = 2 * TiB;

/// An operation on a block whose allocation failed does nothing.
namespace op {

/// Allocates, then queues a write of the whole block on its stream.
struct Alloc {
  BlockId block = 0;
  Bytes bytes = 0;
  int device = 0;
  StreamId stream = 0;
  bool movable = false;
  /// A subject that has no private pools takes no notice.
  PoolId pool = 0;
  bool operator==(const Alloc&) const = default;
};

/// A request that is freed at once and does not count towards the peak of requested bytes.
struct Probe {
  Bytes bytes = 0;
  int device = 0;
  StreamId stream = 0;
  PoolId pool = 0;
  bool operator==(const Probe&) const = default;
};

struct Free {
  enum class When : std::uint8_t {
    now,
    /// Another thread frees it, `delay_ms` from now on the virtual clock. In a program that has
    /// threads of its own, it is freed at once.
    later,
    /// The OOM callback frees it.
    on_oom,
  };
  BlockId block = 0;
  When when = When::now;
  std::uint32_t delay_ms = 0;
  bool operator==(const Free&) const = default;
};

/// Queues work on the block: on its own stream, or on another after record_stream.
struct Use {
  BlockId block = 0;
  std::optional<StreamId> stream{};
  /// How far into the block the pointer given to record_stream lies.
  Bytes offset = 0;
  bool operator==(const Use&) const = default;
};

/// Pins a movable block, or takes one pin away.
struct Pin {
  BlockId block = 0;
  bool pin = true;
  bool operator==(const Pin&) const = default;
};

/// Something that happens to a stream.
struct OnStream {
  enum class Action : std::uint8_t {
    /// Its work finishes, unknown to the host.
    finish,
    /// The host waits for it.
    sync,
    /// The allocator is told to forget it, and it is destroyed. Its number then names a new one.
    retire,
  };
  Action action = Action::finish;
  int device = 0;
  StreamId stream = 0;
  bool operator==(const OnStream&) const = default;
};

/// A call to the allocator for one device, or for each.
struct Maintain {
  enum class Action : std::uint8_t { trim, compact, reset_peaks };
  Action action = Action::trim;
  std::optional<int> device{};
  /// For a trim: the device whose context is current, if not the one that is trimmed.
  std::optional<int> current{};
  bool operator==(const Maintain&) const = default;
};

/// The private pool gets no more requests. Its number then names a new one.
struct ReleasePool {
  PoolId pool = 1;
  int device = 0;
  bool operator==(const ReleasePool&) const = default;
};

/// Asks whether the allocations that directly follow, on one device, would all succeed.
struct DryRun {
  bool operator==(const DryRun&) const = default;
};

using Fail = Fault;

/// Disarms all faults.
struct Heal {
  bool operator==(const Heal&) const = default;
};

/// From now on another process wants this much of the device.
struct Occupy {
  Bytes bytes = 0;
  int device = 0;
  bool operator==(const Occupy&) const = default;
};

/// A claim about the last call to the allocator, and about figures of that call's device.
struct Expect {
  enum class Outcome : std::uint8_t { ok, oom, error, lost, violation };
  enum class Figure : std::uint8_t {
    requested,
    allocated,
    reserved,
    peak_requested,
    peak_allocated,
    peak_reserved,
    total_free,
    max_free,
    /// Of the last block allocated, from the start of its pool.
    offset,
    // The rest are counts, not sizes.
    growths,
    remaps,
    compactions,
    retries,
    waited_ms,
  };
  enum class Relation : std::uint8_t { equal, at_most, at_least };
  struct Claim {
    Figure figure = Figure::requested;
    std::uint64_t value = 0;
    /// Of the figure to the value.
    Relation relation = Relation::equal;
    bool operator==(const Claim&) const = default;
  };
  Outcome outcome = Outcome::ok;
  /// The invariant of a violation, or the cause of an OOM; empty for any cause.
  std::string name{};
  std::vector<Claim> claims{};
  bool operator==(const Expect&) const = default;
};

/// Every free that was put off, until later or until an OOM, happens now.
struct Settle {
  bool operator==(const Settle&) const = default;
};

/// The `last` operations before it, or as many as there are, run `count` more times. A Repeat or an
/// Expect among them is passed over, and so is an Alloc whose block is still live.
struct Repeat {
  std::uint32_t count = 1;
  std::uint32_t last = 1;
  bool operator==(const Repeat&) const = default;
};

/// Makes the block larger or smaller, if the subject can, and then queues a write of all of it.
struct Resize {
  BlockId block = 0;
  Bytes bytes = 0;
  bool operator==(const Resize&) const = default;
};

/// Begins a capture. Until it ends, requests on that stream or on the device's legacy one are the
/// graph's, and others are left out.
struct Capture {
  GraphId graph = 1;
  int device = 0;
  StreamId stream = 1;
  /// An earlier graph whose pool this one shares.
  GraphId share = 0;
  bool operator==(const Capture&) const = default;
};

struct EndCapture {
  /// Whether the application first does something that a capture forbids.
  bool fails = false;
  bool operator==(const EndCapture&) const = default;
};

struct OnGraph {
  /// After a release, its number names a new one.
  enum class Action : std::uint8_t { replay, release };
  Action action = Action::replay;
  GraphId graph = 1;
  bool operator==(const OnGraph&) const = default;
};

struct Sleep {
  enum class Action : std::uint8_t { sleep, wake };
  Action action = Action::sleep;
  int device = 0;
  bool operator==(const Sleep&) const = default;
};

/// Exports the block and imports it, as another process would; or closes that import.
struct Share {
  enum class Action : std::uint8_t { share, unshare };
  Action action = Action::share;
  BlockId block = 0;
  bool operator==(const Share&) const = default;
};

/// Queues work on the block from another device, which is given access first.
struct PeerUse {
  BlockId block = 0;
  int device = 0;
  StreamId stream = 1;
  bool operator==(const PeerUse&) const = default;
};

/// From now on the device reaches the peer's blocks.
struct EnablePeer {
  int device = 0;
  int peer = 0;
  bool operator==(const EnablePeer&) const = default;
};

/// Opens a scope in which the device's requests go to the private pool; or creates a pool that may
/// serve any request which would run out of memory.
struct OnPool {
  enum class Action : std::uint8_t { enter, lend };
  Action action = Action::enter;
  PoolId pool = 1;
  int device = 0;
  bool operator==(const OnPool&) const = default;
};

/// Closes the device's innermost scope.
struct LeavePool {
  int device = 0;
  bool operator==(const LeavePool&) const = default;
};

/// Gives the running subject new settings, which it may refuse.
struct Configure {
  std::string settings = "none";
  bool operator==(const Configure&) const = default;
};

/// That thread goes on with its unfinished operation, if it has one, and makes those that follow.
/// Number 0 is the main thread, which first waits for all others to end.
struct Thread {
  int number = 0;
  /// The unfinished operation, or else the next, stops at this point of those where a switch can
  /// happen, counted from here and from 1.
  std::optional<std::uint32_t> pause{};
  bool operator==(const Thread&) const = default;
};

/// Asks for the statistics and the peaks, as a thread that monitors the others does.
struct ReadStats {
  int device = 0;
  bool operator==(const ReadStats&) const = default;
};

}  // namespace op

/// Later versions add alternatives at the end, so give a visitor a case for all others.
using Op =
    std::variant<op::Alloc, op::Probe, op::Free, op::Use, op::Pin, op::OnStream, op::Maintain,
                 op::DryRun, op::Fail, op::Heal, op::Occupy, op::Expect, op::ReleasePool,
                 op::Settle, op::Repeat, op::Resize, op::Capture, op::EndCapture, op::OnGraph,
                 op::Sleep, op::Share, op::PeerUse, op::EnablePeer, op::OnPool, op::LeavePool,
                 op::Configure, op::Thread, op::ReadStats>;

/// What a subject asks of its callers. Generation and the runner keep to it.
struct Limits {
  /// Unset: the subject's own, or else 256.
  std::optional<Bytes> alignment_bytes{};
  bool one_stream = false;
  bool one_device = false;
  /// Blocks are freed last in, first out.
  bool lifo = false;
  bool sync_before_free = false;
  bool abort_on_oom = false;
  /// The opposite of a limit: the subject answers for its books even after a call that gives
  /// memory back, or waits, has failed.
  bool strict = false;
  /// No request is for 0 bytes.
  bool no_zero_size = false;
  /// It may end the process when a driver call fails, so none is made to.
  bool abort_on_error = false;
  /// Its peak of reserved bytes leaves out what a call gave back after the driver had refused it.
  bool peak_omits_rollbacks = false;

  bool operator==(const Limits&) const = default;
};

/// Reads words such as "alignment=128 one-stream lifo", on top of `base`. Throws InputError.
Limits parse_limits(std::string_view text, const Limits& base = {});
std::string to_text(const Limits& limits);

/// What a subject promises beyond the invariants. It is held to these only if it claims them.
struct Claims {
  /// A request gets the smallest free block that fits.
  bool best_fit = false;
  /// The same program picks the same blocks whichever addresses the driver returns.
  bool deterministic = false;
  /// Unless 0: a request that the reference serves fails only if at least 1 / max_waste of the
  /// device would then be live.
  double max_waste = 0;
  /// A device that has been given access to a peer reaches all of that one's blocks.
  bool peers = false;
  bool sleep_keeps_contents = false;
  /// Several threads may call it at once. It then runs under the scheduler, in virtual time.
  bool threads = false;

  bool operator==(const Claims&) const = default;
};

/// Reads words such as "best-fit max-waste=1.25", on top of `base`. Throws InputError.
Claims parse_claims(std::string_view text, const Claims& base = {});
std::string to_text(const Claims& claims);
/// Reads a value for Claims::max_waste. Throws InputError.
double parse_max_waste(std::string_view text);

struct Program {
  /// Unset: 80 GiB on the mock, and the whole card on a GPU.
  std::optional<Bytes> capacity_bytes{};
  /// The rest of the driver's settings. The runner fills in its capacity and device count.
  MockConfig driver{};
  std::string config{};
  std::vector<Op> ops{};
  /// By BlockId. A block without a name is printed as "b" and its id.
  std::vector<std::string> names{};
  /// By operation, its line in the text that it was read from. Empty for other programs.
  std::vector<std::uint32_t> lines{};
  /// Beside those that the subject declares itself.
  Limits limits{};
  Claims claims{};
};

/// Whose settings a program's `config` lines are. Only the reference's are checked as they are
/// read.
enum class SettingsOf { reference, any_subject };

/// Reads the text form (docs/programs.md). Throws InputError, which names the line.
Program parse_program(std::string_view text, SettingsOf settings = SettingsOf::reference);
std::string to_text(const Program& program);
/// One line of the text form, without its newline.
std::string to_text(const Op& op, const Program& program);
std::string block_name(const Program& program, BlockId block);
/// One more than the highest device that the program names.
int device_count(const Program& program);

}  // namespace vmmref
