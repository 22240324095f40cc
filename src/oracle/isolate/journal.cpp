#include "oracle/isolate/journal.h"

#include <mutex>

namespace vmmref {
namespace {

/// One walk serves both directions: `transfer(pointer, size)` either reads or writes those bytes.
template <class Transfer>
struct Walker {
  template <class T>
  void walk(T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      transfer(reinterpret_cast<char*>(&value), sizeof value);
    } else {
      std::size_t size = value.size();
      walk(size);
      value.resize(size);
      for (auto& item : value) walk(item);
    }
  }
  template <class... Ts>
  void walk(std::variant<Ts...>& value) {
    std::size_t index = value.index();
    walk(index);
    if (index != value.index()) value = std::array{std::variant<Ts...>(Ts{})...}.at(index);
    std::visit([this](auto& held) { this->walk(held); }, value);
  }
  void walk(std::optional<Remark>& value) {
    bool present = value.has_value();
    walk(present);
    if (present) walk(value ? *value : value.emplace());
  }
  void walk(op::Expect& /*is never added*/) {}
  void walk(Added& a) { all(a.op_index, a.op); }
  void walk(Remark& r) { all(r.op_index, r.message); }
  void walk(Violation& v) {
    all(v.invariant, v.message, v.op_index, v.cause, v.added, v.inquiry, v.hasty);
  }
  void walk(Doubt& d) { all(d.where, d.request, d.memory_bytes, d.address_bytes, d.follows_fault); }
  void walk(RunResult& r) {
    all(static_cast<RunCounts&>(r), r.stats, r.first_oom, r.last_oom, r.first_error, r.oom_ops,
        r.violations, r.doubts, r.excuses, r.unmet, r.lacks);
  }
  void all(auto&... values) { (walk(values), ...); }

  Transfer transfer;
};

}  // namespace

bool Journal::write(Entry entry) {
  static std::mutex mutex;  // A subject may call the driver from threads of its own.
  const std::lock_guard lock(mutex);
  const std::size_t room = log.size() / (std::holds_alternative<LoggedCall>(entry) ? 2 : 1);
  std::size_t end = used;
  const auto put = [&](const char* data, std::size_t size) {
    end += size;
    if (end <= room) std::copy_n(data, size, &log[end - size]);
  };
  Walker<decltype(put)>{put}.walk(entry);
  if (end <= room) used = end;
  return end <= room;
}

std::vector<Journal::Entry> Journal::read() const {
  std::string_view rest(log.data(), std::min(used, log.size()));
  const auto get = [&](char* data, std::size_t size) { rest.remove_prefix(rest.copy(data, size)); };
  std::vector<Entry> entries;
  while (!rest.empty()) Walker<decltype(get)>{get}.walk(entries.emplace_back());
  return entries;
}

}  // namespace vmmref
