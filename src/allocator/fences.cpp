#include "allocator/fences.h"

#include <algorithm>

namespace vmmref {

Ticket Fences::note_free(const Block& block) {
  const Ticket previous = last_ticket_++;
  const auto note = [&](Stream stream) {
    lines_.try_emplace(stream, Line{previous}).first->second.freed = last_ticket_;
  };
  note(block.stream);
  for (const Stream stream : block.other_streams) note(stream);
  return last_ticket_;
}

bool Fences::has_passed(Stream stream, Ticket ticket) const {
  const auto line = lines_.find(stream);
  return line == lines_.end() || ticket <= line->second.finished;
}

bool Fences::fence(Context& context, Stream stream, Line& line) {
  Driver& driver = *context.driver;
  if (line.event == Event::none &&
      !context.check(Call::create_event, driver.create_event(context.device, line.event))) {
    return false;
  }
  if (!context.check(Call::record_event, driver.record_event(context.device, line.event, stream))) {
    return false;
  }
  line.fenced = line.freed;
  return true;
}

bool Fences::poll(Context& context) {
  bool advanced = false;
  for (auto& [stream, line] : lines_) {
    // At most two rounds: an earlier fence, then a new one.
    while (line.finished < line.freed) {
      if (line.fenced <= line.finished && !fence(context, stream, line)) break;
      const Result fired = context.driver->query_event(context.device, line.event);
      if (!context.check(Call::query_event, fired)) break;
      line.finished = line.fenced;
      advanced = true;
    }
  }
  return advanced;
}

std::vector<Fences::Progress> Fences::unfinished() const {
  std::vector<Progress> streams;
  for (const auto& [stream, line] : lines_) {
    if (line.finished < line.freed) streams.push_back({stream, line.freed});
  }
  return streams;
}

void Fences::advance(Progress progress) {
  const auto found = lines_.find(progress.stream);
  if (found == lines_.end()) return;
  Line& line = found->second;
  line.finished = std::max(line.finished, std::min(progress.finished, line.freed));
}

Outcome Fences::forget_idle(Context& context) {
  for (auto it = lines_.begin(); it != lines_.end();) {
    const Line& line = it->second;
    if (line.finished < line.freed) {
      ++it;
      continue;
    }
    if (line.event != Event::none) {
      const Result result = context.driver->destroy_event(context.device, line.event);
      if (const Outcome outcome = context.check(Call::destroy_event, result); !outcome) {
        return outcome;
      }
    }
    it = lines_.erase(it);
  }
  return {};
}

void Fences::describe(Snapshot& snapshot) const {
  snapshot.last_ticket = last_ticket_;
  snapshot.progress.clear();
  snapshot.events = 0;
  for (const auto& [stream, line] : lines_) {
    snapshot.progress.push_back({stream, line.finished, line.freed, line.fenced, line.event});
    if (line.event != Event::none) ++snapshot.events;
  }
}

}  // namespace vmmref
