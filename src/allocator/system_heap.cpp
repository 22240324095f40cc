// The heap without a pool: one cuMemAlloc for each request.
#include <map>

#include "allocator/heap.h"
#include "allocator/pages.h"

namespace vmmref {
namespace {

/// What cuMemAlloc guarantees.
constexpr Bytes kDriverAlignment = 256;

/// cuMemFree waits for the device, so a free needs no ticket and streams need no tracking.
class SystemHeap final : public Heap {
 public:
  explicit SystemHeap(Context& context) : context_(context) {}

  Outcome take(const Request& request, Placed& placed) override {
    (void)tidy();
    const Bytes alignment = context_.config.alignment_bytes;
    const Bytes size = round_up(request.bytes, alignment);
    const Bytes raw_size = size + std::max(alignment, kDriverAlignment) - kDriverAlignment;
    Gauge& reserved = context_.stats.reserved_bytes;
    if (const Outcome outcome = context_.allows(reserved.current + raw_size); !outcome) {
      return outcome;
    }
    Address raw = 0;
    const Result result = context_.driver->allocate(context_.device, raw_size, raw);
    if (const Outcome outcome = context_.check(Call::allocate, result); !outcome) return outcome;
    reserved.add(raw_size);
    ++context_.stats.growths;

    const Address address = round_up(raw, alignment);
    Entry& entry =
        live_[address] = {{address, size, Block::State::live, request.stream}, {raw, raw_size}};
    placed = {address, &entry.block};
    return {};
  }

  Placed find(Address address) override {
    auto it = live_.upper_bound(address);
    if (it == live_.begin() || address >= (--it)->second.block.end()) return {};
    return {it->first, &it->second.block};
  }

  void free(const Placed& placed) override {
    unreturned_.push_back(live_.extract(placed.address).mapped().raw);
    (void)tidy();
  }

  void retire(Stream stream) override {
    for (auto& [address, entry] : live_) disown_stream(entry.block, stream);
  }

  Outcome tidy() override {
    for (; !unreturned_.empty(); unreturned_.pop_back()) {
      const Result result = context_.driver->free(context_.device, unreturned_.back().address);
      if (const Outcome outcome = context_.check(Call::free, result); !outcome) return outcome;
      context_.stats.reserved_bytes.current -= unreturned_.back().size;
    }
    return {};
  }

  Outcome rehearse(const std::function<Outcome(Heap&)>& script) override {
    auto kept = std::move(live_);
    live_.clear();
    const Outcome outcome = script(*this);
    close();
    live_ = std::move(kept);
    return outcome;
  }

  void close() override {
    for (const auto& [address, entry] : live_) unreturned_.push_back(entry.raw);
    live_.clear();
    (void)tidy();
  }

  void describe(Snapshot& snapshot) const override {
    snapshot = {};
    snapshot.system_path = true;
    std::vector<Block>& blocks = snapshot.pools.emplace_back().blocks;
    for (const auto& [address, entry] : live_) blocks.push_back(entry.block);
    for (const Raw& raw : unreturned_)
      blocks.push_back({raw.address, raw.size, Block::State::held});
  }

 private:
  /// As the driver gave it, before alignment.
  struct Raw {
    Address address = 0;
    Bytes size = 0;
  };
  struct Entry {
    Block block;
    Raw raw;
  };

  Context& context_;
  std::map<Address, Entry> live_;
  std::vector<Raw> unreturned_;
};

}  // namespace

std::unique_ptr<Heap> make_system_heap(Context& context) {
  return std::make_unique<SystemHeap>(context);
}

}  // namespace vmmref
