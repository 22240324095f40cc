// Fills a small device, fragments it, and lets compaction make room for a large block.
// To run on a GPU, use `*vmmref::load_cuda_driver()` as the driver and set a limit instead.
#include <vmmref/allocator.h>
#include <vmmref/mock_driver.h>

#include <iostream>

using vmmref::MiB;

int main() try {
  vmmref::MockDriver driver({.capacity_bytes = 8 * MiB});
  vmmref::Callbacks callbacks;
  callbacks.on_moves = [](std::span<const vmmref::Move> moves) {
    for (const vmmref::Move& move : moves) {
      std::cout << "block " << move.handle.id << " slid down by " << (move.from - move.to) / MiB
                << " MiB\n";
    }
  };
  vmmref::Allocator allocator(driver, vmmref::Config{}, callbacks);

  // Every 2 MiB page ends up half used, so there is no idle page to remap.
  std::vector<vmmref::Handle> blocks(8);
  for (vmmref::Handle& block : blocks) block = allocator.allocate_movable({1 * MiB}).value();
  for (std::size_t i = 0; i < blocks.size(); i += 2) {
    if (!allocator.free(blocks[i]).ok()) return 1;
  }

  // A raw pointer, which never moves. value() throws if the request failed.
  const vmmref::Address large = allocator.allocate({4 * MiB}).value();
  std::cout << "4 MiB fit, " << (large - allocator.address(blocks[1]).value()) / MiB
            << " MiB into the pool\n";

  const auto too_much = allocator.allocate({1 * MiB});
  std::cout << too_much.status().message() << "\n";
  return too_much.ok() ? 1 : 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
