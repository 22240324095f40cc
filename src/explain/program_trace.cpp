// A program as if it were the recording of a job.
#include <algorithm>
#include <unordered_map>

#include "explain/explain.h"
#include "program/operations.h"
#include "program/overloaded.h"

namespace vmmref {
namespace {

/// The operations that count as failed, in order.
std::vector<std::size_t> failed_requests(const Program& program) {
  Program plain = program;
  if (!parse_config(plain.config).ok()) plain.config.clear();
  for (Op& op : plain.ops) {
    if (std::holds_alternative<op::Fail>(op)) op = op::Heal{};
  }
  std::vector<std::size_t> failed = run_program(plain, {.thorough = false, .close = false}).oom_ops;
  for (std::size_t i = 1; i < program.ops.size(); ++i) {
    const auto* expect = std::get_if<op::Expect>(&program.ops[i]);
    if (expect != nullptr && expect->outcome == op::Expect::Outcome::oom) failed.push_back(i - 1);
  }
  std::sort(failed.begin(), failed.end());
  return failed;
}

int device_of(const Op& op) {
  if (const auto* alloc = std::get_if<op::Alloc>(&op)) return alloc->device;
  return std::holds_alternative<op::Probe>(op) ? std::get<op::Probe>(op).device : 0;
}

int busiest_device(const Program& program) {
  std::array<std::size_t, kMaxDevices> requests{};
  for (const Op& op : program.ops)
    requests.at(device_of(op)) += std::holds_alternative<op::Alloc>(op) ? 1 : 0;
  return static_cast<int>(std::max_element(requests.begin(), requests.end()) - requests.begin());
}

/// The capacity, within the limits that the program sets on memory and addresses.
Bytes most_obtainable(const Program& program) {
  const Bytes capacity = capacity_of(program);
  const Expected<Config> parsed = parse_config(program.config);
  const Config config = parsed.ok() ? parsed.value() : Config{};
  const auto share =
      static_cast<Bytes>(static_cast<double>(capacity) * config.per_process_memory_fraction);
  const auto or_all = [&](Bytes limit) { return limit == 0 ? capacity : limit; };
  return std::min({share, or_all(config.limit_bytes), or_all(config.address_reservation_bytes),
                   program.driver.address_bytes});
}

}  // namespace

Trace to_trace(const Program& program, Bytes& capacity_bytes) {
  using Happened = Trace::Event::Kind;
  const std::vector<std::size_t> failed = failed_requests(program);
  Trace trace{.source_device =
                  failed.empty() ? busiest_device(program) : device_of(program.ops[failed.back()]),
              .source_events = program.ops.size()};
  const Bytes whole = capacity_of(program);
  const Bytes most = capacity_bytes = most_obtainable(program);
  Bytes occupied = 0;
  std::unordered_map<BlockId, BlockId> live;
  for (std::size_t i = 0; i < program.ops.size(); ++i) {
    const auto request = [&](const auto& asked) -> std::optional<BlockId> {
      if (asked.device != trace.source_device) return std::nullopt;
      if (std::binary_search(failed.begin(), failed.end(), i)) {
        trace.events.push_back(
            {Happened::failure, static_cast<std::uint32_t>(trace.failures.size())});
        trace.failures.push_back(
            {.bytes = asked.bytes, .stream = asked.stream, .pool = asked.pool});
        capacity_bytes = std::min(most, whole - std::min(whole, occupied));
        return std::nullopt;
      }
      trace.events.push_back({Happened::alloc, static_cast<BlockId>(trace.blocks.size())});
      trace.blocks.push_back({0, asked.bytes, asked.stream, 0, asked.pool});
      return trace.events.back().index;
    };
    std::visit(
        Overloaded{[&](const op::Alloc& alloc) {
                     if (const auto id = request(alloc)) live[alloc.block] = *id;
                   },
                   [&](const op::Probe& probe) {
                     if (const auto id = request(probe))
                       trace.events.push_back({Happened::free, *id});
                   },
                   [&](const op::Free& free) {
                     if (const auto entry = live.extract(free.block))
                       trace.events.push_back({Happened::free, entry.mapped()});
                   },
                   [&](const op::Maintain& maintain) {
                     if (maintain.action == op::Maintain::Action::trim)
                       trace.events.push_back({Happened::trim});
                   },
                   [&](const op::Occupy& occupy) {
                     if (occupy.device == trace.source_device) occupied = occupy.bytes;
                   },
                   [&](const op::Fail&) { trace.warnings = {"the program's faults are left out"}; },
                   [](const auto&) {}},
        program.ops[i]);
  }
  return trace;
}

}  // namespace vmmref
