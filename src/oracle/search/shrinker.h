#pragma once

#include <functional>

#include "vmmref/program.h"

namespace vmmref {

/// Makes a program as short and as plain as it can while `still_fails` holds, as it must at the
/// start. The result is normalized and has no `expect` lines. It is the best so far once
/// `keep_going` says no.
Program shrink(const Program& program, const std::function<bool(const Program&)>& still_fails,
               const std::function<bool()>& keep_going = {});

/// Only tries once to take out each operation, for a program that is nearly as short as it can be.
Program prune(const Program& program, const std::function<bool(const Program&)>& still_fails,
              const std::function<bool()>& keep_going);

}  // namespace vmmref
