// Programs and results as bytes, for another process of the same build.
#pragma once

#include <cstring>

#include "oracle/run/options.h"

namespace vmmref {

/// One walk serves both directions: `transfer(pointer, size)` either reads or writes those bytes.
/// A type from elsewhere takes part through a member `pack(auto& all)`.
template <class Transfer>
struct Packer {
  template <class T>
  void walk(T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      transfer(reinterpret_cast<char*>(&value), sizeof value);
    } else if constexpr (requires { value.pack(*this); }) {
      value.pack(*this);
    } else {
      std::size_t size = value.size();
      walk(size);
      value.resize(size);
      if constexpr (std::is_trivially_copyable_v<typename T::value_type>) {
        if (size != 0) transfer(reinterpret_cast<char*>(value.data()), size * sizeof value[0]);
      } else {
        for (auto& item : value) walk(item);
      }
    }
  }
  template <class... Ts>
  void walk(std::variant<Ts...>& value) {
    static constexpr std::array<void (*)(std::variant<Ts...>&), sizeof...(Ts)> kMakers{
        [](std::variant<Ts...>& made) { made.template emplace<Ts>(); }...};
    std::size_t index = value.index();
    walk(index);
    if (index != value.index()) kMakers.at(index)(value);
    std::visit([this](auto& held) { this->walk(held); }, value);
  }
  void walk(std::optional<Remark>& value) {
    bool present = value.has_value();
    walk(present);
    if (present) walk(value ? *value : value.emplace());
  }
  void walk(op::Expect& e) { all(e.outcome, e.name, e.claims); }
  void walk(op::Configure& c) { all(c.settings); }
  void walk(Program& p) {
    all(p.capacity_bytes, p.driver, p.config, p.ops, p.names, p.limits, p.claims);
  }
  /// Without the callbacks.
  void walk(RunOptions& o) {
    all(o.thorough, o.log_calls, o.close, o.stop_at_oom, o.patient, o.hasty, o.inquiry,
        o.checked_ops, o.reuse_process, o.trace, o.first_detailed_step, o.patience);
  }
  void walk(Added& a) { all(a.op_index, a.op); }
  void walk(Remark& r) { all(r.op_index, r.message); }
  void walk(Violation& v) {
    all(v.invariant, v.message, v.op_index, v.way, v.added, v.inquiry, v.hasty, v.signature, v.site,
        v.step, v.address);
  }
  void walk(Doubt& d) {
    all(d.where, d.request, d.memory_bytes, d.address_bytes, d.follows_fault, d.settings);
  }
  void walk(Refusal& r) { all(r.where, r.request_bytes, r.live_bytes, r.room_bytes); }
  void walk(Rivalry& r) { all(r.where, r.stints, r.index); }
  /// Without the logs of calls and sightings.
  void walk(RunResult& r) {
    all(static_cast<RunCounts&>(r), r.stats, r.first_oom, r.last_oom, r.first_error, r.oom_ops,
        r.violations, r.doubts, r.refusals, r.picks, r.rivalries, r.excuses, r.unmet, r.lacks,
        r.settings, r.unmodelled);
  }
  void all(auto&... values) { (walk(values), ...); }

  Transfer transfer;
};

/// Hands the value's bytes to `put(pointer, size)`. It is not changed.
template <class T, class Put>
void pack(T& value, Put put) {
  Packer<Put>{put}.walk(value);
}

/// Takes the value's bytes off the front of `rest`.
template <class T>
void unpack(T& value, std::string_view& rest) {
  pack(value, [&](char* data, std::size_t size) { rest.remove_prefix(rest.copy(data, size)); });
}

}  // namespace vmmref
