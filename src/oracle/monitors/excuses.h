#pragma once

#include "oracle/run/interpreter.h"
#include "oracle/run/result.h"

namespace vmmref {

/// Few allocators claim to cope with a cuMemFree that fails, and hardly any driver does that. So
/// unless a subject is strict, it may keep what such a call was about, and leave that off its
/// books. That is all: nothing else is excused, and neither is what a failed request was rolling
/// back.
class Excuses {
 public:
  Excuses(const Program& program, const Interpreter& app);

  void freeing(const Owned& block);
  /// Comes after each step, and lists what it grants.
  void grant(const Step& step, std::vector<Excuse>& list);
  /// The excused memory that the device has not got back.
  Bytes memory_bytes(int device) const;
  /// After an unmap that failed, a refusal to free its addresses changes nothing.
  bool covers(const Note& note) const;

 private:
  void excuse(const CallRecord& call);
  void excuse_memory_in(AddressRange range);

  const Interpreter& app_;
  /// Whether any can come to be granted.
  bool lenient_;
  bool unmap_failed_ = false;
  std::set<Memory> handles_;
  /// Those of cuMemAlloc.
  std::set<Address> allocations_;
  /// Blocks that were freed, and whose place has not been given out again.
  std::vector<Owned> freed_;
};

}  // namespace vmmref
