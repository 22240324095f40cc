#include "canonical.h"

#include <algorithm>

namespace vmmref {

std::string canonical_state(Runner& runner, StreamId streams) {
  Snapshot state;
  runner.app().subject->take_snapshot(state, 0);
  std::string key;
  const auto put = [&](std::uint64_t value) { key += static_cast<char>(value); };
  constexpr std::uint64_t kEnd = 0xff;

  std::vector<Snapshot::Progress> lines(streams);
  for (StreamId id = 0; id < streams; ++id) {
    Snapshot::Progress& line = lines[id] = {runner.app().stream(0, id), state.last_ticket};
    for (const Snapshot::Progress& known : state.progress) {
      if (known.stream == line.stream) line = known;
    }
    const bool fenced = line.fenced > line.finished;
    const OwnCalls own(runner.app().mock);
    put(runner.app().mock.is_finished(0, line.stream));
    put(line.event != Event::none);
    put(line.freed <= line.finished ? 0 : !fenced ? 1 : line.fenced < line.freed ? 2 : 3);
    put(fenced && runner.app().mock.query_event(0, line.event) == Result::success);
  }

  for (const Snapshot::Pool& pool : state.pools) {
    for (const Block& block : pool.blocks) {
      put(block.size / (256 * KiB));
      put(static_cast<std::uint64_t>(block.state));
      put(block.handle == 0 ? 0 : 1 + block.pins);
      for (const Snapshot::Progress& line : lines) {
        const auto& others = block.other_streams;
        const bool own = block.state != Block::State::clean && block.stream == line.stream;
        const bool other = std::find(others.begin(), others.end(), line.stream) != others.end();
        // A ticket is only ever compared with how far a stream has come, or with a fence.
        const int age = block.ticket <= line.finished ? 0 : block.ticket <= line.fenced ? 1 : 2;
        put(own ? 1 + age : other ? 4 + age : 0);
      }
    }
    put(kEnd);
    put(pool.limit / state.page_bytes);
    for (const Snapshot::Run& island : pool.islands) {
      put(island.begin / (256 * KiB));
      put(island.end / (256 * KiB));
    }
    put(kEnd);
  }
  for (const auto* runs : {&state.backed, &state.stale}) {
    put(kEnd);
    for (const Snapshot::Run& run : *runs) {
      put(run.begin / state.page_bytes);
      put(run.end / state.page_bytes);
    }
  }
  put(kEnd);
  put(state.spares.size());
  put(state.opened);
  return key;
}

}  // namespace vmmref
