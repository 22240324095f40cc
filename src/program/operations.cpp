#include "program/operations.h"

#include <algorithm>
#include <bit>

#include "program/declarations.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

/// Values to try in place of this one, the simplest first. Any that is not smaller is passed over.
std::vector<std::uint64_t> smaller_values(Field::Shrink shrink, std::uint64_t value) {
  if (shrink == Field::Shrink::round) {
    return {256,
            1 * MiB,
            2 * MiB,
            4 * MiB,
            std::bit_floor(value),
            value / 2 / MiB * MiB,
            value / (2 * MiB) * (2 * MiB),
            value / MiB * MiB,
            value / KiB * KiB};
  }
  std::vector<std::uint64_t> values{1};
  for (auto step = shrink == Field::Shrink::halve ? value / 2 : 1; step != 0; step /= 2) {
    values.push_back(value - step);
  }
  return values;
}

void add_simpler(const Op& op, const Declaration& declared, const Field& field,
                 std::vector<Op>& found) {
  const Field::Value value = field.get(op);
  const auto add = [&](Field::Value simpler) {
    Op copy = op;
    field.set(copy, simpler);
    if (std::find(found.begin(), found.end(), copy) == found.end()) found.push_back(copy);
  };
  if (field.shrink == Field::Shrink::reset) {
    if (value != field.get(declared.blank)) add(field.get(declared.blank));
  } else if (field.shrink != Field::Shrink::never && value) {
    if (field.member.optional) add(std::nullopt);
    for (const std::uint64_t smaller : smaller_values(field.shrink, *value)) {
      if (smaller != 0 && smaller >= field.least && smaller < *value) add(smaller);
    }
  }
}

}  // namespace

std::vector<Op> simpler_ops(const Op& op) {
  const Declaration& declared = declaration_of(op);
  std::vector<Op> found;
  // Counts come last, as they may take many rounds.
  for (const bool counts : {false, true}) {
    for (const Field& field : declared.fields) {
      if ((field.type == Field::Type::count) == counts) add_simpler(op, declared, field, found);
    }
  }
  return found;
}

Op on_first_device(Op op) {
  for (const Field& field : declaration_of(op).fields) {
    if (field.is_device()) field.set(op, std::nullopt);
  }
  return op;
}

Op on_legacy_stream(Op op) {
  for (const Field& field : declaration_of(op).fields) {
    if (field.type == Field::Type::stream && field.least == 0) field.set(op, std::nullopt);
  }
  return op;
}

std::string storable_config(const std::string& config) {
  if (config.find('#') == std::string::npos && config == printable(config)) return config;
  throw InputError("--config: a program cannot hold settings with '#' or a control character");
}

bool is_switch(const Op& op) { return std::holds_alternative<op::Thread>(op); }
bool has_threads(const Program& program) { return std::ranges::any_of(program.ops, is_switch); }

int device_count(const Program& program) {
  std::uint64_t highest = 0;
  for (const Op& op : program.ops) {
    for (const Field& field : declaration_of(op).fields) {
      if (field.is_device()) highest = std::max(highest, field.get(op).value_or(0));
    }
  }
  return static_cast<int>(highest) + 1;
}

std::vector<Need> operation_needs() {
  std::vector<Need> needs;
  for (const Declaration& declared : declarations()) {
    if (!declared.need.function.empty() && std::ranges::count(needs, declared.need) == 0)
      needs.push_back(declared.need);
  }
  return needs;
}

}  // namespace vmmref
