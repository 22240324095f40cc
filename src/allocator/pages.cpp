#include "allocator/pages.h"

namespace vmmref {

void PageSet::add(Pages pages) {
  if (const auto before = runs_.find(pages.begin); before != runs_.end()) {
    pages.begin = before->second;
    runs_.erase(before);
  }
  const auto after = runs_.upper_bound(pages.end);
  if (after != runs_.end() && after->second == pages.end) pages.end = after->first;
  runs_[pages.end] = pages.begin;
}

void PageSet::remove(Pages pages) {
  const auto run = runs_.upper_bound(pages.begin);
  if (run->second < pages.begin) runs_[pages.begin] = run->second;
  run->second = pages.end;
  if (run->first == pages.end) runs_.erase(run);
}

bool PageSet::contains(Pages pages) const {
  const auto run = runs_.lower_bound(pages.end);
  return run != runs_.end() && run->second <= pages.begin;
}

std::vector<Pages> PageSet::present(Pages pages) const {
  std::vector<Pages> found;
  for (auto run = runs_.upper_bound(pages.begin); run != runs_.end(); ++run) {
    const Pages part{std::max(run->second, pages.begin), std::min(run->first, pages.end)};
    if (part.begin >= part.end) break;
    found.push_back(part);
  }
  return found;
}

std::vector<Pages> PageSet::absent(Pages pages) const {
  std::vector<Pages> found;
  for (const Pages run : present(pages)) {
    if (pages.begin < run.begin) found.push_back({pages.begin, run.begin});
    pages.begin = run.end;
  }
  if (pages.count() != 0) found.push_back(pages);
  return found;
}

std::uint64_t count(const std::vector<Pages>& runs) {
  std::uint64_t total = 0;
  for (const Pages run : runs) total += run.count();
  return total;
}

}  // namespace vmmref
