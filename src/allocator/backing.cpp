#include "allocator/backing.h"

#include <cstring>

namespace vmmref::core {

std::uint64_t Backing::top(Pages pages, bool backed) const {
  const bool is_second = pages.begin >= room;
  const std::vector<char>& flags = tables[is_second].is_backed;
  const std::uint64_t first = is_second ? room : 0, end = std::min(pages.end, first + flags.size());
  if (!backed && end < pages.end) return pages.end;
  if (end <= pages.begin) return pages.begin;
  const void* found = memrchr(&flags[pages.begin - first], backed, end - pages.begin);
  return found == nullptr ? pages.begin
                          : first + 1 + (static_cast<const char*>(found) - flags.data());
}

std::vector<Pages> Backing::runs(Pages pages, bool backed, std::uint64_t most) const {
  std::vector<Pages> found;
  while (most != 0 && (pages.end = top(pages, backed)) > pages.begin) {
    const std::uint64_t lowest = pages.end - std::min(most, pages.count());
    found.push_back({top({lowest, pages.end}, !backed), pages.end});
    most -= found.back().count();
    pages.end = found.back().begin;
  }
  return found;
}

/// With no handles, strikes the pages.
void Backing::enter(Pages pages, const Memory* handles) {
  Table& table = tables[pages.begin / room];
  std::fill_n(&table.is_backed[pages.begin % room], pages.count(), handles != nullptr);
  if (handles != nullptr) std::copy_n(handles, pages.count(), &table.handles[pages.begin % room]);
  table.count += handles != nullptr ? pages.count() : -pages.count();
}

Outcome Backing::gather(Context& context, std::uint64_t count) {
  Gauge& reserved = context.stats.reserved_bytes;
  while (spares.size() < count) {
    make_room(spares, 1);
    Memory memory = Memory::none;
    Outcome outcome = context.allows(reserved.current + page.bytes);
    if (outcome && context.obtain) outcome = context.obtain(reserved.current + page.bytes);
    if (outcome) outcome = context.call(Call::create, &Driver::create, page.bytes, memory);
    if (!outcome) return outcome;
    spares.push_back(memory);
    std::swap(spares.back(), spares[fresh++]);
    reserved.add(page.bytes);
  }
  return {};
}

Outcome Backing::unmap(Context& context, Pages pages) const {
  const Span span = page.span(pages);
  return context.call(Call::unmap, &Driver::unmap, base + span.begin, span.size());
}

Outcome Backing::unmap_stale(Context& context) {
  for (; !stale.empty(); stale.pop_back()) {
    if (stale.back().count() == 0) continue;
    if (const Outcome outcome = unmap(context, stale.back()); !outcome) return outcome;
  }
  return {};
}

Outcome Backing::vacate(Context& context, const std::vector<Pages>& runs) {
  make_room(spares, count(runs));
  for (const Pages run : runs) {
    if (const Outcome outcome = unmap(context, run); !outcome) return outcome;
    for (std::uint64_t at = run.begin; at < run.end; ++at) spares.push_back(handle(at));
    enter(run, nullptr);
  }
  return {};
}

Outcome Backing::install(Context& context, const std::vector<Pages>& runs,
                         std::span<const Memory> handles, std::uint64_t remapped) {
  if (const Outcome outcome = unmap_stale(context); !outcome) return outcome;
  make_room(stale, runs.size());
  Table& table = tables[runs.front().begin / room];
  table.handles.resize(std::max(table.handles.size(), (runs.front().end - 1) % room + 1));
  table.is_backed.resize(table.handles.size());
  const Memory* handle = handles.data();
  // NOLINTNEXTLINE(modernize-loop-convert): Clang 14 cannot compile views::reverse.
  for (auto run = runs.rbegin(); run != runs.rend(); ++run) {
    stale.push_back({run->begin, run->begin});
    for (std::uint64_t& at = stale.back().end; at < run->end; ++at) {
      const Outcome outcome =
          context.call(Call::map, &Driver::map, base + at * page.bytes, page.bytes, 0, *handle++);
      if (!outcome) return outcome;
    }
    const Span span = page.span(*run);
    const Outcome outcome =
        context.call(Call::set_access, &Driver::set_access, base + span.begin, span.size());
    if (!outcome) return outcome;
  }
  for (; !stale.empty(); stale.pop_back()) enter(stale.back(), handle -= stale.back().count());
  context.stats.remaps += remapped != 0 ? 1 : 0;
  context.stats.remapped_bytes += remapped * page.bytes;
  return {};
}

Outcome Backing::back(Context& context, const std::vector<Pages>& runs) {
  const std::uint64_t needed = count(runs), used = std::min(needed, spares.size() - fresh);
  const Outcome outcome = install(context, runs, std::span(spares).last(needed), used);
  if (outcome) spares.resize(spares.size() - needed);
  fresh = std::min(fresh, spares.size());
  return outcome;
}

Outcome Backing::rehome(Context& context, Pages from, Pages to) {
  std::vector<Memory> handles;
  for (std::uint64_t at = from.begin; at < from.end; ++at) handles.push_back(handle(at));
  if (const Outcome outcome = install(context, {to}, handles, to.count()); !outcome) return outcome;
  enter(from, nullptr);
  stale.push_back(from);
  return {};
}

Outcome Backing::tidy(Context& context) {
  // In this order: a handle that is still mapped somewhere would keep its memory when released.
  if (const Outcome outcome = unmap_stale(context); !outcome) return outcome;
  for (; !spares.empty(); spares.pop_back()) {
    const Outcome outcome = context.call(Call::release, &Driver::release, spares.back());
    if (!outcome) return outcome;
    context.stats.reserved_bytes.current -= page.bytes;
    fresh = std::min(fresh, spares.size() - 1);
  }
  return {};
}

}  // namespace vmmref::core
