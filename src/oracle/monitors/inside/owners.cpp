// `handles`, from inside: the live blocks and the application's match one to one.
#include "oracle/monitors/inside/inside.h"

namespace vmmref {
namespace {

void check_owner(const Block& block, Address address, const Owned& owner) {
  require(block.requested_bytes == owner.request.bytes && block.size >= owner.request.bytes &&
              block.handle == owner.grant.handle && block.pins == owner.pins,
          Invariant::handles, "the block at {:#x} has the wrong size, handle or pins for {}",
          address, owner.name);
  require(std::ranges::is_permutation(block.other_streams, owner.other_streams) &&
              block.stream == owner.request.stream,
          Invariant::handles, "the block at {:#x} has the wrong streams for {}", address,
          owner.name);
}

}  // namespace

bool check_owners(const Scene& scene) {
  const Snapshot& state = scene.state;
  Bytes requested = 0;
  std::size_t movable = 0;
  for (const Snapshot::Pool& pool : state.pools) {
    for (const Block& block : pool.blocks) {
      if (!block.is_live()) {
        require(block.handle == 0 && block.pins == 0 && block.requested_bytes == 0,
                Invariant::handles, "the free block at {} has an owner", block.offset);
        continue;
      }
      const Address address = state.base + block.offset;
      const auto owner = scene.app->by_address.find(address);
      require(owner != scene.app->by_address.end(), Invariant::handles,
              "no allocation is at the live block at {:#x}", address);
      check_owner(block, address, *owner->second);
      requested += block.requested_bytes;
      if (block.handle == 0) continue;
      ++movable;
      const auto entry =
          std::ranges::lower_bound(state.handles, block.handle, {}, &Snapshot::HandleEntry::handle);
      require(entry != state.handles.end() && entry->handle == block.handle &&
                  entry->address == address,
              Invariant::handles, "handle {} does not lead to its block at {:#x}", block.handle,
              address);
    }
  }
  require(movable == state.handles.size() &&
              requested == scene.app->devices.at(scene.step.device()).live_bytes,
          Invariant::handles, "an allocation or a handle has no block");
  return true;
}

}  // namespace vmmref
