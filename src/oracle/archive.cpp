#include "oracle/archive.h"

#include <type_traits>

namespace vmmref {
namespace {

/// One walk serves both directions: `transfer(pointer, size)` either reads or writes those bytes.
template <class Transfer>
struct Walker {
  template <class T>
  void walk(T& value) {
    static_assert(std::is_trivially_copyable_v<T>);
    transfer(reinterpret_cast<char*>(&value), sizeof value);
  }
  template <class List>
  void walk_list(List& list) {
    std::size_t size = list.size();
    walk(size);
    list.resize(size);
    for (auto& item : list) walk(item);
  }
  void walk(std::string& text) { walk_list(text); }
  template <class T>
  void walk(std::vector<T>& list) {
    walk_list(list);
  }
  template <class T>
  void walk(std::optional<T>& value) {
    bool present = value.has_value();
    walk(present);
    if (present) walk(value ? *value : value.emplace());
  }
  void walk(Remark& r) { all(r.op_index, r.message); }
  void walk(Violation& v) { all(v.invariant, v.message, v.op_index, v.cause); }
  void walk(RunResult& r) {
    all(r.operations, r.capacity_bytes, r.peak_requested_bytes, r.stats, r.driver_calls,
        r.faults_fired, r.ooms, r.errors, r.first_oom, r.last_oom, r.first_error, r.violations,
        r.violation_expected, r.unmet, r.unrecovered, r.unrecovered_beside_bytes, r.oom_ops,
        r.stopped, r.abilities, r.limits);
  }
  template <class... Ts>
  void all(Ts&... values) {
    (walk(values), ...);
  }

  Transfer transfer;
};

}  // namespace

std::string pack(RunResult result) {
  std::string bytes;
  const auto put = [&](const char* data, std::size_t size) { bytes.append(data, size); };
  Walker<decltype(put)>{put}.walk(result);
  return bytes;
}

RunResult unpack(std::string_view bytes) {
  RunResult result;
  const auto get = [&](char* data, std::size_t size) {
    bytes.remove_prefix(bytes.copy(data, size));
  };
  Walker<decltype(get)>{get}.walk(result);
  return result;
}

}  // namespace vmmref
