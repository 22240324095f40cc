#include "allocator/backing.h"

namespace vmmref {

Outcome Backing::reserve(Context& context, std::uint64_t pages) {
  const Outcome outcome = context.check(
      Call::reserve, context.driver->reserve(context.device, pages * page_.bytes, 0, 0, base_));
  if (outcome) reservation_ = {0, pages};
  return outcome;
}

Outcome Backing::free_addresses(Context& context) {
  const Bytes bytes = page_.span(reservation_).size();
  const Outcome outcome = context.check(
      Call::free_addresses, context.driver->free_addresses(context.device, base_, bytes));
  if (outcome) *this = Backing(page_);
  return outcome;
}

Outcome Backing::gather(Context& context, std::uint64_t count) {
  Gauge& reserved = context.stats.reserved_bytes;
  while (spares_.size() < count) {
    if (const Outcome outcome = context.allows(reserved.current + page_.bytes); !outcome) {
      return outcome;
    }
    Memory memory = Memory::none;
    const Result result = context.driver->create(context.device, page_.bytes, memory);
    if (const Outcome outcome = context.check(Call::create, result); !outcome) return outcome;
    spares_.push_back(memory);
    std::swap(spares_.back(), spares_[fresh_++]);
    reserved.add(page_.bytes);
  }
  return {};
}

Outcome Backing::unmap(Context& context, Pages pages) const {
  const Span span = page_.span(pages);
  return context.check(Call::unmap,
                       context.driver->unmap(context.device, base_ + span.begin, span.size()));
}

Outcome Backing::unmap_stale(Context& context) {
  for (const Pages run : stale_.all()) {
    if (const Outcome outcome = unmap(context, run); !outcome) return outcome;
    stale_.remove(run);
  }
  return {};
}

std::vector<Memory> Backing::handles_of(Pages pages) const {
  std::vector<Memory> handles;
  for (auto it = handles_.find(pages.begin); handles.size() < pages.count(); ++it) {
    handles.push_back(it->second);
  }
  return handles;
}

void Backing::forget(Pages pages) {
  handles_.erase(handles_.find(pages.begin), handles_.lower_bound(pages.end));
  backed_.remove(pages);
}

Outcome Backing::vacate(Context& context, Pages pages) {
  if (const Outcome outcome = unmap(context, pages); !outcome) return outcome;
  for (const Memory memory : handles_of(pages)) spares_.push_back(memory);
  forget(pages);
  return {};
}

Outcome Backing::install(Context& context, const std::vector<Pages>& runs,
                         std::span<const Memory> handles) {
  if (const Outcome outcome = unmap_stale(context); !outcome) return outcome;
  Driver& driver = *context.driver;
  auto handle = handles.begin();
  for (const Pages run : runs) {
    for (std::uint64_t page = run.begin; page < run.end; ++page) {
      const Address address = base_ + page * page_.bytes;
      const Result mapped = driver.map(context.device, address, page_.bytes, 0, *handle++);
      if (const Outcome outcome = context.check(Call::map, mapped); !outcome) return outcome;
      stale_.add({page, page + 1});
    }
    const Span span = page_.span(run);
    const Result opened = driver.set_access(context.device, base_ + span.begin, span.size());
    if (const Outcome outcome = context.check(Call::set_access, opened); !outcome) return outcome;
  }

  handle = handles.begin();
  for (const Pages run : runs) {
    for (std::uint64_t page = run.begin; page < run.end; ++page) handles_.emplace(page, *handle++);
    stale_.remove(run);
    backed_.add(run);
  }
  return {};
}

Outcome Backing::back(Context& context, const std::vector<Pages>& runs) {
  const std::uint64_t needed = count(runs);
  const Outcome outcome = install(context, runs, std::span(spares_).last(needed));
  if (!outcome) return outcome;
  count_remap(context, std::min(needed, spares_.size() - fresh_));
  spares_.resize(spares_.size() - needed);
  fresh_ = std::min(fresh_, spares_.size());
  return {};
}

void Backing::count_remap(Context& context, std::uint64_t pages) const {
  context.stats.remaps += pages != 0 ? 1 : 0;
  context.stats.remapped_bytes += pages * page_.bytes;
}

Outcome Backing::rehome(Context& context, Pages from, Pages to) {
  if (const Outcome outcome = install(context, {to}, handles_of(from)); !outcome) return outcome;
  forget(from);
  stale_.add(from);
  count_remap(context, from.count());
  return {};
}

Outcome Backing::tidy(Context& context) {
  // In this order: a handle that is still mapped somewhere would keep its memory when released.
  if (const Outcome outcome = unmap_stale(context); !outcome) return outcome;
  for (; !spares_.empty(); spares_.pop_back()) {
    const Result result = context.driver->release(context.device, spares_.back());
    if (const Outcome outcome = context.check(Call::release, result); !outcome) return outcome;
    context.stats.reserved_bytes.current -= page_.bytes;
    fresh_ = std::min(fresh_, spares_.size() - 1);
  }
  return {};
}

void Backing::describe(Snapshot& snapshot) const {
  const auto list = [&](const PageSet& set, std::vector<Snapshot::Run>& runs) {
    runs.clear();
    for (const Pages run : set.all()) runs.push_back({page_.span(run).begin, page_.span(run).end});
  };
  snapshot.base = base_;
  snapshot.page_bytes = page_.bytes;
  snapshot.pages.clear();
  for (const auto& [page, memory] : handles_)
    snapshot.pages.push_back({page * page_.bytes, memory});
  list(backed_, snapshot.backed);
  list(stale_, snapshot.stale);
  snapshot.spares = spares_;
}

}  // namespace vmmref
