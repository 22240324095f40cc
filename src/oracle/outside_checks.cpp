#include "oracle/outside_checks.h"

#include <algorithm>

#include "oracle/violation.h"

namespace vmmref {
namespace {

/// After an unmap that failed, this refusal changes nothing, and belongs to the excused leak.
constexpr std::string_view kStillMapped = "cuMemAddressFree: the range still has mappings";

/// For full statistics, the peak must be the highest value that has been seen.
void check_peak(std::string_view name, const Gauge& claimed, const Gauge& seen, bool exact) {
  require(exact ? claimed.peak == seen.peak : claimed.peak >= seen.peak, Invariant::stats,
          "the peak of {} bytes is given as {}, but the highest value has been {}", name,
          claimed.peak, seen.peak);
}

void observe(Gauge& seen, Bytes current) { seen = {current, std::max(seen.peak, current)}; }

/// Each block that moved was reported, from where it was to where it is, and no other.
void check_reported(const std::vector<Move>& reported, std::map<std::uint64_t, Move> seen) {
  std::map<std::uint64_t, Move> net;
  for (const Move& move : reported)
    net.try_emplace(move.handle.id, move).first->second.to = move.to;
  std::erase_if(net, [](const auto& entry) { return entry.second.from == entry.second.to; });
  for (const auto& [handle, move] : net) {
    const Move& real = seen[handle];
    require(move.from == real.from && move.to == real.to && move.bytes >= real.bytes,
            Invariant::handles,
            "handle {} is reported as moved from {:#x} to {:#x}, which is not so", handle,
            move.from, move.to);
  }
  require(net.size() == seen.size(), Invariant::handles,
          "{} blocks moved, but {} moves were reported", seen.size(), net.size());
}

/// A note starts with the call that it is about, or with "a write", "a copy" or the like.
std::string doer(const Note& note) {
  const std::string text = note.text.substr(note.text.starts_with("a ") ? 2 : 0);
  return text.substr(0, text.find_first_of(" :"));
}

}  // namespace

OutsideChecks::OutsideChecks(MockDriver& mock, Subject& subject, const Subject::Traits& traits,
                             Shadow& shadow)
    : mock_(mock), subject_(subject), traits_(traits), shadow_(shadow) {}

void OutsideChecks::check_notes() {
  for (const Note& note : mock_.take_notes()) {
    if (shadow_.books_excused && note.text.starts_with(kStillMapped)) continue;
    const bool race = note.kind == Note::Kind::race;
    throw Violation{race ? Invariant::ordered : Invariant::legal_calls, note.text, 0, doer(note)};
  }
}

const Owned* OutsideChecks::first_in(Address begin, Address end) const {
  auto it = shadow_.by_address.upper_bound(begin);
  if (it != shadow_.by_address.begin() && std::prev(it)->second->end() > begin) --it;
  return it != shadow_.by_address.end() && it->first < end ? it->second : nullptr;
}

void OutsideChecks::check_not_aliased(const Owned& block) const {
  for (const AddressRange& alias : mock_.aliases(block.address, block.request.bytes)) {
    if (const Owned* other = first_in(alias.begin, alias.end)) {
      require(false, {Invariant::disjoint, "aliased"}, "blocks {} and {} share physical memory",
              block.name, other->name);
    }
  }
}

void OutsideChecks::check_intact(const Owned& block) const {
  const Request& request = block.request;
  if (mock_.is_lost(request.device)) return;
  require(mock_.is_accessible(request.device, block.address, request.bytes), Invariant::accessible,
          "block {} ({} bytes at {:#x}) is not wholly mapped and accessible from device {}",
          block.name, request.bytes, block.address, request.device);
  const Bytes wrong = block.filled ? mock_.wrong_bytes(block.address, request.bytes, block.tag) : 0;
  require(wrong == 0, Invariant::contents, "{} of the {} bytes of block {} have changed", wrong,
          request.bytes, block.name);
}

void OutsideChecks::enter(Owned& block) {
  require(block.address != 0 && block.end() > block.address, Invariant::disjoint,
          "block {} at {:#x} cannot hold the {} bytes that were asked for", block.name,
          block.address, block.request.bytes);
  require(block.address % traits_.alignment_bytes == 0, {Invariant::disjoint, "misaligned"},
          "block {} at {:#x} is not aligned to {} bytes", block.name, block.address,
          traits_.alignment_bytes);
  if (const Owned* other = first_in(block.address, block.end())) {
    require(false, Invariant::disjoint,
            "block {} ({} bytes at {:#x}) overlaps {} ({} bytes at {:#x})", block.name,
            block.request.bytes, block.address, other->name, other->request.bytes, other->address);
  }
  shadow_.by_address.emplace(block.address, &block);
}

void OutsideChecks::admit(Owned& block) {
  block.address = block.grant.address;
  enter(block);
  if (block.grant.handle != 0) ++shadow_.movable;
  shadow_.stats.at(block.request.device).requested_bytes.add(block.request.bytes);
  check_not_aliased(block);
  check_intact(block);
}

void OutsideChecks::dismiss(Owned& block) {
  if (block.request.bytes == 0) return;
  shadow_.by_address.erase(block.address);
  if (block.grant.handle != 0) --shadow_.movable;
  shadow_.stats.at(block.request.device).requested_bytes.current -= block.request.bytes;
  check_intact(block);
}

void OutsideChecks::follow_moves(const Step& step) {
  if (shadow_.movable == 0 && step.moves.empty()) return;
  std::vector<Owned*> moved;
  std::map<std::uint64_t, Move> seen;
  for (auto it = shadow_.by_address.begin(); it != shadow_.by_address.end();) {
    Owned& block = *it->second;
    const Address now = block.grant.handle == 0
                            ? block.address
                            : subject_.address_of(block.grant, block.request.device);
    if (now == block.address) {
      ++it;
      continue;
    }
    seen[block.grant.handle] = {{}, block.address, now, block.request.bytes};
    block.address = now;
    moved.push_back(&block);
    it = shadow_.by_address.erase(it);
  }
  shadow_.moves += moved.size();
  for (Owned* block : moved) enter(*block);
  for (const Owned* block : moved) {
    require(block->pins == 0, Invariant::handles, "block {} moved while it was pinned",
            block->name);
    check_not_aliased(*block);
    check_intact(*block);
  }
  if (traits_.config) check_reported(step.moves, std::move(seen));
}

void OutsideChecks::check_ranges(const std::vector<AddressRange>& ranges) {
  for (const AddressRange& range : ranges) {
    const Owned* block = first_in(range.begin, range.end);
    while (block != nullptr) {
      check_intact(*block);
      block = block->end() < range.end ? first_in(block->end(), range.end) : nullptr;
    }
  }
}

void OutsideChecks::check_all_blocks(const Step& step) {
  try {
    for (const auto& [address, block] : shadow_.by_address) {
      check_not_aliased(*block);
      check_intact(*block);
    }
  } catch (const Violation& harm) {
    if (step.status.ok()) throw;
    throw Violation{Invariant::failure_atomic, "the call failed, and " + harm.message, 0, "harm"};
  }
}

void OutsideChecks::check_stats(const Step& step) {
  const std::optional<Stats> claimed = subject_.stats(step.device());
  Stats& seen = shadow_.stats.at(step.device());
  const Bytes live = seen.requested_bytes.current;
  const Ledger ledger = mock_.ledger(step.device());
  const Bytes held = ledger.held_bytes;
  const Bytes allocated = claimed ? claimed->allocated_bytes.current : live;
  observe(seen.allocated_bytes, allocated);
  observe(seen.reserved_bytes, held);
  if (step.kind == Step::Kind::reset_peaks) {
    seen = {{live, live}, {allocated, allocated}, {held, held}};
  }
  if (!claimed || shadow_.books_excused) return;

  // Somebody else's allocator may count the pages that cuMemAlloc rounds up to.
  const Bytes reserved = claimed->reserved_bytes.current;
  require(held <= reserved && reserved <= (traits_.config ? held : ledger.charged_bytes),
          {Invariant::stats, "reserved"},
          "reserved is given as {} bytes, but the driver has handed out {}", reserved, held);
  require(live <= allocated && allocated <= reserved, {Invariant::stats, "allocated"},
          "allocated is given as {} bytes, with {} bytes live and {} reserved", allocated, live,
          reserved);
  if (!traits_.has_full_stats) return;
  require(claimed->requested_bytes.current == live, Invariant::stats,
          "requested is given as {} bytes, but {} are live", claimed->requested_bytes.current,
          live);
  check_peak("requested", claimed->requested_bytes, seen.requested_bytes, true);
  check_peak("allocated", claimed->allocated_bytes, seen.allocated_bytes, true);
  // A call that creates memory may give some back before it returns.
  const bool may_have_peaked = step.calls.creates != 0 && step.kind != Step::Kind::dry_run;
  check_peak("reserved", claimed->reserved_bytes, seen.reserved_bytes, !may_have_peaked);
  seen.reserved_bytes.peak = claimed->reserved_bytes.peak;
}

void OutsideChecks::check_status(const Step& step) {
  const Status::Code code = step.status.code();
  const bool lost = mock_.is_lost(step.device());
  if (code == Status::Code::ok) {
    require(!step.was_lost || !step.placed() || !traits_.config, Invariant::failure_atomic,
            "a request succeeded on a lost device");
    return;
  }
  const bool explained = code == Status::Code::device_lost    ? lost
                         : code == Status::Code::driver_error ? step.faulted() && !lost
                                                              : is_oom(step.status);
  require(explained, {Invariant::failure_atomic, "error"},
          "{} failed, and nothing in that call accounts for it: {}",
          step.kind == Step::Kind::allocate ? "a request"
          : step.kind == Step::Kind::trim   ? "a trim"
          : step.kind == Step::Kind::free   ? "a free"
                                            : "a call",
          step.status.message());
  require(step.kind != Step::Kind::free || step.faulted() || lost, Invariant::failure_atomic,
          "a free failed: {}", step.status.message());
  require(!is_oom(step.status) || step.request.bytes != 0, Invariant::disjoint,
          "a call that asked for no memory ran out of it");
}

}  // namespace vmmref
