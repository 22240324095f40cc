// The stream-ordered allocator.
#include <array>
#include <set>

#include "walk.h"

namespace walks {
namespace {

/// In place of a stream. Such a block is never given to cuMemFreeAsync.
constexpr std::size_t kPlain = 2;

class Pools {
 public:
  explicit Pools(Walk& walk) : w_(walk) {
    cuDeviceGetDefaultMemPool(&default_, 0);
    cuStreamCreate(&streams_[1], 1);
    create();
  }
  Pools(const Pools&) = delete;
  Pools& operator=(const Pools&) = delete;
  ~Pools() {
    cuCtxSynchronize();
    for (const auto& [block, s] : blocks_)
      s == kPlain ? cuMemFree(block) : cuMemFreeAsync(block, nullptr);
    cuCtxSynchronize();
    cuDeviceSetMemPool(0, default_);
    for (CUmemoryPool pool : pools_) cuMemPoolDestroy(pool);
    cuStreamDestroy(streams_[1]);
  }

  void create() {
    CUmemPoolProps properties{};
    properties.allocType = static_cast<CUmemAllocationType>(w_.one_in(10) ? 0 : 1);
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, w_.one_in(10) ? 63 : 0};
    CUmemoryPool pool = nullptr;
    if (w_.note(cuMemPoolCreate(&pool, &properties), "pool", properties.allocType,
                properties.location.id))
      pools_.push_back(pool);
  }

  /// Driver 580 comes to crash in a process that destroys pools under their blocks.
  void destroy() {
    const auto [pool, p] = any_pool();
    if (pool != default_ && used_.contains(pool)) return;
    if (w_.note(cuMemPoolDestroy(pool), "destroy", p)) std::erase(pools_, pool);
  }

  void choose() {
    const auto [pool, p] = any_pool();
    if (w_.one_in(2)) w_.note(cuDeviceSetMemPool(0, pool), "choose", p);
    CUmemoryPool chosen = nullptr;
    if (w_.note(cuDeviceGetMemPool(&chosen, 0), "chosen", p))
      w_.gave(chosen == pool, chosen == default_);
  }

  void allocate() {
    const auto [pool, p] = any_pool();
    const auto bytes = w_.among<std::size_t>({0, 1, 1000, 4096, kPage, kPage + 1});
    const std::size_t s = w_.below(2);
    CUdeviceptr block = 0;
    const bool is_done =
        w_.one_in(3) ? w_.note(cuMemAllocAsync(&block, bytes, streams_.at(s)), "alloc", bytes, s)
                     : w_.note(cuMemAllocFromPoolAsync(&block, bytes, pool, streams_.at(s)),
                               "alloc-from", bytes, s, p);
    if (is_done) w_.gave(block != 0);
    CUmemoryPool chosen = nullptr;
    cuDeviceGetMemPool(&chosen, 0);
    used_.insert({pool, chosen});
    if (is_done && block != 0) blocks_.emplace_back(block, s);
  }

  void allocate_plainly() {
    CUdeviceptr block = 0;
    if (w_.note(cuMemAlloc(&block, 4096), "plain")) blocks_.emplace_back(block, kPlain);
  }

  void free() {
    if (blocks_.empty()) return (void)w_.note(cuMemFreeAsync(0, nullptr), "free-null");
    const std::size_t i = w_.below(blocks_.size());
    const auto [block, s] = blocks_[i];
    const bool is_async = s != kPlain && !w_.one_in(3);
    if (!is_async) cuCtxSynchronize();
    if (w_.note(is_async ? cuMemFreeAsync(block, streams_.at(s)) : cuMemFree(block), "free", i,
                is_async))
      blocks_.erase(blocks_.begin() + static_cast<long>(i));
  }

  /// The default pool remembers earlier walks, and what a pool reserves is the driver's own affair.
  void use_attribute() {
    if (pools_.empty()) return;
    const std::size_t p = w_.below(pools_.size());
    const auto attribute = static_cast<CUmemPool_attribute>(w_.among({0, 1, 2, 3, 4, 7, 7, 8, 8}));
    auto value = w_.among<std::uint64_t>({0, 0, 1, 5});
    cuCtxSynchronize();
    if (w_.one_in(3))
      return (void)w_.note(cuMemPoolSetAttribute(pools_[p], attribute, &value), "set", p, attribute,
                           value);
    value = 0;
    if (w_.note(cuMemPoolGetAttribute(pools_[p], attribute, &value), "get", p, attribute))
      w_.gave(value);
  }

  void trim() {
    const auto [pool, p] = any_pool();
    w_.note(cuMemPoolTrimTo(pool, w_.below(2) * kPage), "trim", p);
  }

  void set_access() {
    const auto [pool, p] = any_pool();
    const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, 0},
                                 static_cast<CUmemAccess_flags>(w_.among({0, 1, 3}))};
    w_.note(cuMemPoolSetAccess(pool, &access, 1), "set-access", p, access.flags);
  }

  void ask() {
    if (blocks_.empty()) return;
    const std::size_t i = w_.below(blocks_.size());
    CUdeviceptr start = 0;
    std::size_t bytes = 0;
    if (w_.note(cuMemGetAddressRange(&start, &bytes, blocks_[i].first), "range", i))
      w_.gave(start == blocks_[i].first, bytes);
  }

 private:
  /// And its number, which is 99 for the default one.
  std::pair<CUmemoryPool, std::size_t> any_pool() {
    const std::size_t p = w_.below(pools_.size() + 1);
    return p < pools_.size() ? std::pair(pools_[p], p) : std::pair(default_, std::size_t{99});
  }

  Walk& w_;
  CUmemoryPool default_ = nullptr;
  std::vector<CUmemoryPool> pools_;
  std::set<CUmemoryPool> used_;
  std::array<CUstream, 2> streams_{};
  /// Each with its stream.
  std::vector<std::pair<CUdeviceptr, std::size_t>> blocks_;
};

}  // namespace

void walk_pools(Walk& walk) {
  Pools p(walk);
  const auto allocate = [&] { p.allocate(); };
  const auto free = [&] { p.free(); };
  const auto use_attribute = [&] { p.use_attribute(); };
  walk.take(20, {allocate, allocate, allocate, free, free, use_attribute, use_attribute,
                 use_attribute, [&] { p.create(); }, [&] { p.destroy(); }, [&] { p.choose(); },
                 [&] { p.allocate_plainly(); }, [&] { p.trim(); }, [&] { p.set_access(); },
                 [&] { p.ask(); }});
}

}  // namespace walks
