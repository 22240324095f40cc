#include "oracle/search/shrinker.h"

#include <algorithm>
#include <bit>
#include <set>

#include "program/live_blocks.h"
#include "program/operations.h"

namespace vmmref {
namespace {

/// Takes out these operations, also from any `repeat` that they are part of.
void erase_ops(Program& program, std::size_t begin, std::size_t end) {
  for (std::size_t i = end; i < program.ops.size(); ++i) {
    auto* repeat = std::get_if<op::Repeat>(&program.ops[i]);
    if (repeat != nullptr && i < end + repeat->last)
      repeat->last -= std::min(end + repeat->last - i, end - begin);
  }
  program.ops.erase(program.ops.begin() + static_cast<std::ptrdiff_t>(begin),
                    program.ops.begin() + static_cast<std::ptrdiff_t>(end));
}

void number_threads_in_order(Program& program) {
  std::map<int, int> numbers{{0, 0}};
  for (Op& op : program.ops) {
    if (auto* thread = std::get_if<op::Thread>(&op))
      thread->number = numbers.try_emplace(thread->number, numbers.size()).first->second;
  }
}

class Shrinker {
 public:
  Shrinker(Program program, const std::function<bool(const Program&)>& still_fails,
           const std::function<bool()>& keep_going)
      : best_(std::move(program)), still_fails_(still_fails), keep_going_(keep_going) {}

  Program run() {
    scale_down();
    for (bool progress = true; progress;) {
      progress = remove_operations(best_.ops.size());
      progress |= simplify_header();
      progress |= simplify_operations();
      progress |= simplify_everywhere();
      progress = progress || fold_allocations() || serialise();
    }
    attempt(number_threads_in_order);
    // Last, since a run that goes wrong on a large device can be slow.
    attempt([](Program& program) { program.capacity_bytes.reset(); });
    return best_;
  }

  Program prune() { return remove_operations(1), best_; }

 private:
  template <class Edit>
  bool attempt(Edit&& edit) {
    if (keep_going_ && !keep_going_()) return false;
    Program candidate = best_;
    edit(candidate);
    candidate = normalized(candidate);
    const bool same = candidate.ops == best_.ops && candidate.config == best_.config &&
                      candidate.capacity_bytes == best_.capacity_bytes &&
                      candidate.driver == best_.driver;
    if (same || !still_fails_(candidate)) return false;
    best_ = std::move(candidate);
    return true;
  }

  /// From the end, in ever smaller chunks. An allocation takes its block's other operations along.
  bool remove_operations(std::size_t most) {
    bool progress = false;
    for (std::size_t chunk = std::bit_floor(most); chunk != 0; chunk /= 2) {
      for (std::size_t end = best_.ops.size(); end != 0; end -= std::min(chunk, end)) {
        const std::size_t begin = end - std::min(chunk, end);
        progress |= attempt([&](Program& program) { erase_ops(program, begin, end); }) ||
                    fold_ballast(begin, end);
      }
    }
    return progress;
  }

  /// A run of allocations may only fill the device, by as much as they ask for or by a page each.
  /// Then the device can shrink by that, or they can be one block.
  bool fold_ballast(std::size_t begin, std::size_t end) {
    constexpr Bytes kPage = MockDriver::kGranularityBytes;
    const Bytes capacity = capacity_of(best_);
    Bytes asked = 0;
    Bytes pages = 0;
    if (end - begin < 2 || end > best_.ops.size()) return false;
    for (const Op& op : std::span(best_.ops).subspan(begin, end - begin)) {
      const auto* alloc = std::get_if<op::Alloc>(&op);
      if (alloc == nullptr || alloc->bytes > capacity) return false;
      asked += alloc->bytes;
      pages += (alloc->bytes + kPage - 1) / kPage;
    }
    return std::ranges::any_of(std::array{asked, pages * kPage}, [&](Bytes bytes) {
      const auto shrink_device = [&](Program& program) {
        program.capacity_bytes = capacity - bytes / MiB * MiB;
        erase_ops(program, begin, end);
      };
      const auto merge = [&](Program& program) {
        std::get<op::Alloc>(program.ops[begin]).bytes = bytes;
        erase_ops(program, begin + 1, end);
      };
      return bytes < capacity && ((bytes >= MiB && attempt(shrink_device)) || attempt(merge));
    });
  }

  /// Each page of a large device costs time in every later attempt.
  void scale_down() {
    const auto divided = [&](Bytes by) {
      return best_.capacity_bytes >= by * 64 * MiB && attempt([&](Program& program) {
               program.capacity_bytes = *program.capacity_bytes / by / MiB * MiB;
               for (Op& op : program.ops) {
                 std::visit(
                     [&](auto& typed) {
                       if constexpr (requires { typed.bytes; }) {
                         if (typed.bytes >= by * MiB && typed.bytes < TiB) typed.bytes /= by;
                       }
                     },
                     op);
               }
             });
    };
    while (divided(16) || divided(2)) {
    }
  }

  bool simplify_header() {
    bool progress = attempt([](Program& program) { program.driver = {}; });
    progress |= attempt([](Program& program) { program.driver.descending_addresses = false; });
    progress |= attempt([](Program& program) { program.driver.unusable_bytes = 0; });
    for (std::size_t start = 0; start < best_.config.size();) {
      const std::size_t stop = std::min(best_.config.find(',', start), best_.config.size());
      const bool removed = attempt([&](Program& program) {
        program.config.erase(start, stop - start + 1);
        if (program.config.ends_with(',')) program.config.pop_back();
      });
      progress |= removed;
      if (!removed) start = stop + 1;
    }
    return progress;
  }

  bool simplify_operations() {
    bool progress = false;
    for (std::size_t i = 0; i < best_.ops.size(); ++i) {
      for (const Op& simpler : simpler_ops(best_.ops[i])) {
        if (!attempt([&](Program& program) { program.ops[i] = simpler; })) continue;
        progress = true;
        break;
      }
    }
    return progress;
  }

  /// Takes out blocks that only fill the device: the device shrinks by as much, or an earlier
  /// block grows.
  bool fold_allocations() {
    constexpr std::size_t kMostHosts = 3;
    bool progress = false;
    for (std::size_t i = best_.ops.size(); i-- != 0;) {
      const auto* alloc = i < best_.ops.size() ? std::get_if<op::Alloc>(&best_.ops[i]) : nullptr;
      if (alloc == nullptr || alloc->bytes >= best_.capacity_bytes.value_or(0)) continue;
      const Bytes bytes = alloc->bytes;
      const auto without = [&](auto make_up) {
        return attempt([&](Program& program) {
          make_up(program);
          erase_ops(program, i, i + 1);
        });
      };
      const auto with_less = [&](Bytes less) {
        return less < best_.capacity_bytes &&
               without([&](Program& program) { *program.capacity_bytes -= less; });
      };
      bool done = with_less(bytes / MiB * MiB) || with_less((bytes + 2 * MiB - 1) & -(2 * MiB));
      for (std::size_t j = i, hosts = 0; !done && j-- != 0 && hosts < kMostHosts;) {
        if (!std::holds_alternative<op::Alloc>(best_.ops[j])) continue;
        ++hosts;
        done =
            without([&](Program& program) { std::get<op::Alloc>(program.ops[j]).bytes += bytes; });
      }
      progress |= done;
    }
    return progress;
  }

  /// Changes that work only if every operation makes them.
  bool simplify_everywhere() {
    const auto everywhere = [&](auto change) {
      return attempt([&](Program& program) {
        for (Op& op : program.ops) op = change(op);
      });
    };
    const bool devices = everywhere(on_first_device);
    const bool streams = everywhere(on_legacy_stream);
    return merge_threads() || devices || streams;
  }

  /// Threads may only have put the operations in another order.
  bool serialise() {
    constexpr std::ptrdiff_t kMostOperations = 8;
    const std::ptrdiff_t count =
        std::ssize(best_.ops) - std::ranges::count_if(best_.ops, is_switch);
    if (count > kMostOperations || !has_threads(best_)) return false;
    for (std::ptrdiff_t from = 0; from < count; ++from) {
      for (std::ptrdiff_t to = 0; to < count; ++to) {
        const auto move = [&](Program& program) {
          std::erase_if(program.ops, is_switch);
          const Op op = program.ops[from];
          program.ops.erase(program.ops.begin() + from);
          program.ops.insert(program.ops.begin() + to, op);
        };
        if (to != from && attempt(move)) return true;
      }
    }
    return false;
  }

  /// Gives one thread's operations to another with a lower number.
  bool merge_threads() {
    std::set<int> numbers;
    for (const Op& op : best_.ops) {
      if (is_switch(op)) numbers.insert(std::get<op::Thread>(op).number);
    }
    bool progress = false;
    for (const int from : numbers) {
      const auto rename = [&](int to) {
        return attempt([&](Program& program) {
          for (Op& op : program.ops) {
            if (auto* thread = std::get_if<op::Thread>(&op); thread && thread->number == from)
              thread->number = to;
          }
        });
      };
      int to = 1;
      while (to < from && !rename(to)) ++to;
      progress |= to < from;
    }
    return progress;
  }

  Program best_;
  const std::function<bool(const Program&)>& still_fails_;
  const std::function<bool()>& keep_going_;
};

}  // namespace

Program shrink(const Program& program, const std::function<bool(const Program&)>& still_fails,
               const std::function<bool()>& keep_going) {
  return Shrinker(without_expectations(program), still_fails, keep_going).run();
}

Program prune(const Program& program, const std::function<bool(const Program&)>& still_fails,
              const std::function<bool()>& keep_going) {
  return Shrinker(without_expectations(program), still_fails, keep_going).prune();
}

}  // namespace vmmref
