#include "plugin/tally.h"

#include "allocator/pages.h"

namespace vmmref::plugin {

Bytes Tally::add(Bytes bytes) {
  const std::lock_guard lock(mutex_);
  figures_.requested.add(bytes);
  figures_.allocated.add(round_up(bytes, alignment_));
  if (figures_.allocated.current + waiting_bytes_ > figures_.active.peak) update_active();
  return figures_.allocated.current;
}

Bytes Tally::remove(Address address, Bytes bytes) {
  const std::lock_guard lock(mutex_);
  figures_.requested.current -= bytes;
  if (on_other_streams_.erase(address) != 0) waiting_bytes_ += round_up(bytes, alignment_);
  return figures_.allocated.current -= round_up(bytes, alignment_);
}

void Tally::note_other_stream(Address address) {
  const std::lock_guard lock(mutex_);
  on_other_streams_.insert(address);
}

void Tally::note_oom() {
  const std::lock_guard lock(mutex_);
  ++figures_.ooms;
}

void Tally::reset_peaks() {
  const std::lock_guard lock(mutex_);
  update_active();
  for (Gauge* gauge : {&figures_.requested, &figures_.allocated, &figures_.active})
    gauge->peak = gauge->current;
}

Tally::Figures Tally::figures() {
  const std::lock_guard lock(mutex_);
  update_active();
  return figures_;
}

void Tally::update_active() {
  if (waiting_bytes_ != 0) {
    allocator_.take_snapshot(snapshot_, device_);
    waiting_bytes_ = 0;
    for (const Snapshot::Pool& pool : snapshot_.pools) {
      for (const Block& block : pool.blocks)
        waiting_bytes_ += block.state == Block::State::held ? block.size : 0;
    }
  }
  figures_.active.current = 0;
  figures_.active.add(figures_.allocated.current + waiting_bytes_);
}

}  // namespace vmmref::plugin
