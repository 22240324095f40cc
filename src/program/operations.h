// What follows from the declarations of the operations, for those who search and shrink.
#pragma once

#include <string_view>
#include <vector>

#include "vmmref/program.h"

namespace vmmref {

/// Versions of the operation that differ in one field. Each is strictly simpler, so shrinking ends.
std::vector<Op> simpler_ops(const Op& op);
/// The same operation with no device named, and with no stream named.
Op on_first_device(Op op);
Op on_legacy_stream(Op op);

/// What generation leaves out for a library that lacks a function.
struct Need {
  std::string_view what{};
  /// Without "vmmref_subject_".
  std::string_view function{};
  bool operator==(const Need&) const = default;
};
/// It stands for the claim, where the others name a function.
inline constexpr std::string_view kThreadsNeed = "threads";
std::vector<Need> operation_needs();

/// Gives them back, or throws InputError if a program's text could not hold them.
std::string storable_config(const std::string& config);
inline Bytes capacity_of(const Program& program) {
  return program.capacity_bytes.value_or(MockConfig{}.capacity_bytes);
}
inline bool is_fault(const Op& op) { return std::holds_alternative<op::Fail>(op); }
bool is_switch(const Op& op);
bool has_threads(const Program& program);

}  // namespace vmmref
