#pragma once

#include <memory>

#include "trace/input.h"

namespace vmmref {

/// Decompresses all members of a gzip file, piece by piece. Throws InputError.
class Gunzip {
 public:
  /// The limits are read anew for each piece, and must outlive this.
  Gunzip(const InputLimits& limits, Sink output);
  ~Gunzip();

  void add(std::string_view input);
  void finish() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace vmmref
