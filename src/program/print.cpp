// Writes a program's text form.
#include <fmt/core.h>

#include <algorithm>

#include "program/words.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

std::string unless_zero(std::string_view key, std::uint64_t value) {
  return value == 0 ? "" : fmt::format(" {}={}", key, value);
}

template <class Operation>
std::string place(const Operation& op) {
  return unless_zero("stream", op.stream) + unless_zero("device", op.device);
}

struct Printer {
  std::string name(BlockId block) const { return block_name(program, block); }

  std::string operator()(const op::Alloc& op) const {
    return fmt::format("alloc {} {}{}{}{}", name(op.block), size_text(op.bytes),
                       op.movable ? " movable" : "", place(op), unless_zero("pool", op.pool));
  }
  std::string operator()(const op::Probe& op) const {
    return "probe " + size_text(op.bytes) + place(op);
  }
  std::string operator()(const op::Free& op) const {
    std::string text = "free " + name(op.block);
    if (op.when == op::Free::When::later) text += fmt::format(" after={}ms", op.delay_ms);
    if (op.when == op::Free::When::on_oom) text += " on-oom";
    return text;
  }
  std::string operator()(const op::Use& op) const {
    return "use " + name(op.block) + (op.stream ? fmt::format(" stream={}", *op.stream) : "") +
           unless_zero("offset", op.offset);
  }
  std::string operator()(const op::Pin& op) const {
    return (op.pin ? "pin " : "unpin ") + name(op.block);
  }
  std::string operator()(const op::OnStream& op) const {
    return fmt::format("{} stream={}{}", word_for(kStreamWords, op.action), op.stream,
                       unless_zero("device", op.device));
  }
  std::string operator()(const op::Maintain& op) const {
    return std::string(word_for(kMaintainWords, op.action)) +
           (op.device ? fmt::format(" device={}", *op.device) : "") +
           (op.current ? fmt::format(" current={}", *op.current) : "");
  }
  std::string operator()(const op::ReleasePool& op) const {
    return fmt::format("release-pool {}{}", op.pool, unless_zero("device", op.device));
  }
  std::string operator()(const op::DryRun& /*op*/) const { return "dry-run"; }
  std::string operator()(const op::Fail& op) const {
    std::string text =
        fmt::format("fail {} {}{}", name_of(op.call), op.nth, op.persistent ? "+" : "");
    if (!op.code) return text;
    const std::string code = name_of(*op.code);
    return text +
           " code=" + (result_named(code) ? code : std::to_string(static_cast<int>(*op.code)));
  }
  std::string operator()(const op::Heal& /*op*/) const { return "heal"; }
  std::string operator()(const op::Occupy& op) const {
    return "occupy " + size_text(op.bytes) + unless_zero("device", op.device);
  }
  std::string operator()(const op::Expect& op) const {
    std::string text = fmt::format("expect {}", word_for(kOutcomeWords, op.outcome));
    if (!op.name.empty())
      text += (op.outcome == op::Expect::Outcome::oom ? " cause=" : " ") + op.name;
    for (const op::Expect::Claim& claim : op.claims) {
      text +=
          fmt::format(" {}={}", word_for(kFigureWords, claim.figure),
                      is_size(claim.figure) ? size_text(claim.value) : std::to_string(claim.value));
    }
    return text;
  }

  const Program& program;
};

std::string driver_settings(const MockConfig& driver) {
  const MockConfig defaults;
  std::string text;
  if (driver.unusable_bytes != 0) text += " unusable=" + size_text(driver.unusable_bytes);
  if (driver.address_bytes != defaults.address_bytes) {
    text += " addresses=" + size_text(driver.address_bytes);
  }
  if (driver.descending_addresses) text += " descending";
  if (!driver.has_vmm) text += " no-vmm";
  return text;
}

}  // namespace

std::string block_name(const Program& program, BlockId block) {
  if (block == ~BlockId{0}) return "probe";
  return block < program.names.size() ? program.names[block] : fmt::format("b{}", block);
}

std::string to_text(const Op& op, const Program& program) {
  return std::visit(Printer{program}, op);
}

std::string to_text(const Program& program) {
  std::string text = fmt::format("{} 1\n", kProgramMagic);
  if (program.capacity_bytes) text += "capacity " + size_text(*program.capacity_bytes) + "\n";
  if (const std::string driver = driver_settings(program.driver); !driver.empty()) {
    text += "driver" + driver + "\n";
  }
  if (program.limits != Limits{}) text += "limits " + to_text(program.limits) + "\n";
  if (!program.config.empty()) text += "config " + program.config + "\n";
  for (const Op& op : program.ops) text += to_text(op, program) + "\n";
  return text;
}

int device_count(const Program& program) {
  int highest = 0;
  for (const Op& op : program.ops) {
    std::visit(
        [&](const auto& typed) {
          if constexpr (requires { typed.device; }) {
            highest = std::max(highest, std::optional<int>(typed.device).value_or(0));
          }
          if constexpr (requires { typed.current; }) {
            highest = std::max(highest, typed.current.value_or(0));
          }
        },
        op);
  }
  return highest + 1;
}

}  // namespace vmmref
