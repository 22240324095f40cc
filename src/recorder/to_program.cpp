// The history as operations.
//
// With several streams a placement depends on which frees the allocator has seen finish. So each
// free follows a `use`, which keeps its streams busy, until a `finish` where the allocator saw one.
#include <algorithm>
#include <list>
#include <map>
#include <optional>
#include <set>
#include <stdexcept>
#include <utility>

#include "recorder/history.h"

namespace vmmref::recording {
namespace {

/// A list, because a `finish` may belong before operations that are already written.
using OpList = std::list<Op>;

class DeviceScript {
 public:
  DeviceScript(int device, Bytes capacity_bytes, OpList& ops, BlockId& next_block)
      : device_(device), capacity_bytes_(capacity_bytes), ops_(ops), next_block_(next_block) {}

  /// To be shown every entry before the first is followed.
  void preview(const Entry& entry) {
    if (entry.is(Kind::allocate) || entry.is(Kind::out_of_memory) ||
        entry.is(Kind::record_stream)) {
      several_streams_ |= first_stream_.value_or(entry.stream) != entry.stream;
      first_stream_ = entry.stream;
    }
    several_streams_ |= entry.is(Kind::retire_stream) && first_stream_.has_value();
  }

  void follow(const Entry& entry) {
    if (const auto passed = std::exchange(passed_, std::nullopt)) {
      const bool partly = entry.is(Detail::stream_busy) && entry.stream == *passed;
      const bool wholly_next = entry.is(Detail::stream_passed) && entry.stream == *passed;
      if (!wholly_next) finish(number(*passed), partly);
    }
    std::visit([&](auto kind) { write(kind, entry); }, entry.kind);
  }

 private:
  using Kind = FinishedCall::Kind;
  /// A handle, or 0 and the address of a block that never moves.
  using Key = std::pair<std::uint64_t, Address>;
  struct Live {
    BlockId id = 0;
    StreamId stream = 0;
    std::set<StreamId> others{};
  };

  static Key key(const Entry& entry) {
    return {entry.handle, entry.handle == 0 ? entry.address : 0};
  }

  void write(Kind kind, const Entry& entry) {
    using Action = op::Maintain::Action;
    switch (kind) {
      case Kind::allocate:
        live_[key(entry)] = {next_block_, number(entry.stream)};
        return add(op::Alloc{next_block_++, entry.bytes, device_, number(entry.stream),
                             entry.handle != 0});
      case Kind::out_of_memory:
        return add(op::Probe{entry.bytes, device_, number(entry.stream)});
      case Kind::free:
        return free(live_.extract(key(entry)).mapped());
      case Kind::pin:
      case Kind::unpin:
        return add(op::Pin{live_.at(key(entry)).id, kind == Kind::pin});
      case Kind::record_stream:
        live_.at(key(entry)).others.insert(number(entry.stream));
        return add(op::Use{live_.at(key(entry)).id, number(entry.stream)});
      case Kind::retire_stream:
        return retire(entry.stream);
      case Kind::trim:
        return add(op::Maintain{Action::trim, device_});
      case Kind::compact:
        return add(op::Maintain{Action::compact, device_});
      case Kind::reset_peaks:
        return add(op::Maintain{Action::reset_peaks, device_});
      case Kind::take_snapshot:
        return;
    }
  }

  void write(Detail detail, const Entry& entry) {
    if (detail == Detail::stream_passed && several_streams_) passed_ = entry.stream;
    if (detail == Detail::stream_busy) last_work_.erase(number(entry.stream));
    if (detail == Detail::room && capacity_bytes_ - entry.bytes != occupied_bytes_) {
      occupied_bytes_ = capacity_bytes_ - entry.bytes;
      add(op::Occupy{occupied_bytes_, device_});
    }
  }

  void add(const Op& op) { ops_.push_back(op); }

  void free(const Live& block) {
    if (several_streams_) {
      last_work_[block.stream] = ops_.insert(ops_.end(), op::Use{block.id});
      for (const StreamId other : block.others) {
        last_work_[other] = ops_.insert(ops_.end(), op::Use{block.id, other});
      }
    }
    add(op::Free{block.id});
  }

  /// `partly`: the stream passed an earlier fence and not a new one, so work must follow.
  void finish(StreamId stream, bool partly) {
    const auto work = last_work_.extract(stream);
    ops_.insert(partly && work ? work.mapped() : ops_.end(),
                op::OnStream{op::OnStream::Action::finish, device_, stream});
    if (!partly || work) return;
    for (const auto& [name, block] : live_) {
      if (block.stream == stream) return add(op::Use{block.id});
      if (block.others.contains(stream)) return add(op::Use{block.id, stream});
    }
  }

  void retire(Stream stream) {
    const StreamId id = number(stream);
    add(op::OnStream{op::OnStream::Action::retire, device_, id});
    for (auto& [name, block] : live_) {
      if (block.stream == id) block.stream = 0;
      block.others.erase(id);
      block.others.erase(block.stream);
    }
    last_work_.erase(id);
    if (numbers_.erase(stream) != 0) spare_numbers_.insert(id);
  }

  StreamId number(Stream stream) {
    if (stream == Stream::legacy) return 0;
    const auto [entry, is_new] = numbers_.try_emplace(stream);
    if (!is_new) return entry->second;
    if (numbers_.size() >= kMaxStreams) {
      throw std::length_error("a program cannot have so many streams; retire those that are gone");
    }
    return entry->second = spare_numbers_.empty()
                               ? static_cast<StreamId>(numbers_.size())
                               : spare_numbers_.extract(spare_numbers_.begin()).value();
  }

  int device_;
  Bytes capacity_bytes_;
  OpList& ops_;
  BlockId& next_block_;
  Bytes occupied_bytes_ = 0;
  std::map<Key, Live> live_;
  std::map<Stream, StreamId> numbers_;
  std::set<StreamId> spare_numbers_;
  std::optional<Stream> first_stream_;
  bool several_streams_ = false;
  /// The stream that the last entry saw pass a fence. The next tells whether that was all its work.
  std::optional<Stream> passed_;
  /// The `use` before each stream's last free, unless the allocator has looked at the stream since.
  std::map<StreamId, OpList::iterator> last_work_;
};

}  // namespace

Program to_program(const History& history) {
  Program program;
  for (const Entry& entry : history) {
    if (entry.device >= kMaxDevices)
      throw std::length_error("a program cannot have so many devices");
    if (entry.is(Detail::room)) {
      program.capacity_bytes = std::max(program.capacity_bytes.value_or(0), entry.bytes);
    }
  }

  OpList ops;
  BlockId next_block = 0;
  std::map<int, DeviceScript> scripts;
  for (const Entry& entry : history) {
    scripts
        .try_emplace(entry.device, entry.device, program.capacity_bytes.value_or(0), ops,
                     next_block)
        .first->second.preview(entry);
  }
  for (const Entry& entry : history) scripts.at(entry.device).follow(entry);
  program.ops.assign(ops.begin(), ops.end());
  return program;
}

}  // namespace vmmref::recording
