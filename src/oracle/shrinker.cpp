#include "oracle/shrinker.h"

#include <algorithm>
#include <bit>

#include "program/live_blocks.h"

namespace vmmref {
namespace {

/// Smaller or rounder, the simplest first. Each is strictly smaller, so shrinking ends.
std::vector<Bytes> simpler_sizes(Bytes bytes) {
  std::vector<Bytes> sizes;
  for (const Bytes size :
       {Bytes{256}, 1 * MiB, 2 * MiB, 4 * MiB, std::bit_floor(bytes), bytes / 2 / MiB * MiB,
        bytes / (2 * MiB) * (2 * MiB), bytes / MiB * MiB, bytes / KiB * KiB}) {
    const bool is_new = std::find(sizes.begin(), sizes.end(), size) == sizes.end();
    if (size != 0 && size < bytes && is_new) sizes.push_back(size);
  }
  return sizes;
}

/// Versions of the operation that differ in one field.
std::vector<Op> simpler_ops(const Op& op) {
  std::vector<Op> found;
  std::visit(
      [&](const auto& typed) {
        const auto with = [&](auto change) {
          auto copy = typed;
          change(copy);
          if (!(copy == typed)) found.emplace_back(copy);
        };
        using Typed = std::decay_t<decltype(typed)>;
        if constexpr (requires { typed.bytes; }) {
          for (const Bytes size : simpler_sizes(typed.bytes))
            with([&](auto& o) { o.bytes = size; });
        }
        if constexpr (requires { typed.device; }) with([](auto& o) { o.device = {}; });
        if constexpr (requires { typed.stream; }) with([](auto& o) { o.stream = {}; });
        if constexpr (std::is_same_v<Typed, op::Alloc>) with([](auto& o) { o.movable = false; });
        if constexpr (std::is_same_v<Typed, op::Alloc>) with([](auto& o) { o.pool = 0; });
        if constexpr (requires { typed.current; }) with([](auto& o) { o.current = {}; });
        if constexpr (std::is_same_v<Typed, op::Use>) with([](auto& o) { o.offset = 0; });
        if constexpr (std::is_same_v<Typed, op::Free>) with([](auto& o) { o = {o.block}; });
        if constexpr (std::is_same_v<Typed, op::Fail>) {
          with([](auto& o) { o.persistent = false; });
          with([](auto& o) { o.code.reset(); });
          with([](auto& o) { o.nth = 1; });
          with([](auto& o) { o.nth = std::max<std::uint64_t>(o.nth - 1, 1); });
        }
      },
      op);
  return found;
}

class Shrinker {
 public:
  Shrinker(Program program, const std::function<bool(const Program&)>& still_fails,
           const std::function<bool()>& keep_going)
      : best_(std::move(program)), still_fails_(still_fails), keep_going_(keep_going) {}

  Program run() {
    for (bool progress = true; progress;) {
      progress = remove_operations();
      progress |= simplify_header();
      progress |= simplify_operations();
      progress |= simplify_everywhere();
      progress = progress || fold_allocations();
    }
    // Last, since a run that goes wrong on a large device can be slow.
    attempt([](Program& program) { program.capacity_bytes.reset(); });
    return best_;
  }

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
  bool remove_operations() {
    bool progress = false;
    for (std::size_t chunk = std::bit_floor(best_.ops.size()); chunk != 0; chunk /= 2) {
      for (std::size_t end = best_.ops.size(); end != 0; end -= std::min(chunk, end)) {
        progress |= attempt([&](Program& program) {
          const auto stop = program.ops.begin() + static_cast<std::ptrdiff_t>(end);
          program.ops.erase(stop - static_cast<std::ptrdiff_t>(std::min(chunk, end)), stop);
        });
      }
    }
    return progress;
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
          program.ops.erase(program.ops.begin() + static_cast<std::ptrdiff_t>(i));
        });
      };
      bool done = without([&](Program& program) { *program.capacity_bytes -= bytes / MiB * MiB; });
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
        for (Op& op : program.ops) std::visit(change, op);
      });
    };
    const bool devices = everywhere([](auto& op) {
      if constexpr (requires { op.device; }) op.device = {};
      if constexpr (requires { op.current; }) op.current = {};
    });
    const bool streams = everywhere([](auto& op) {
      if constexpr (requires { op.stream; }) op.stream = {};
    });
    return devices || streams;
  }

  Program best_;
  const std::function<bool(const Program&)>& still_fails_;
  const std::function<bool()>& keep_going_;
};

}  // namespace

Program shrink(const Program& program, const std::function<bool(const Program&)>& still_fails,
               const std::function<bool()>& keep_going) {
  Program plain = normalized(program);
  std::erase_if(plain.ops, [](const Op& op) { return std::holds_alternative<op::Expect>(op); });
  return Shrinker(std::move(plain), still_fails, keep_going).run();
}

}  // namespace vmmref
