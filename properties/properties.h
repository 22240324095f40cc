#pragma once

#include <rapidcheck.h>

#include "program/generate/generator.h"

namespace vmmref {

/// Lets RapidCheck make, and shrink, the generator's choices. For use inside a property or
/// gen::exec.
class RapidChoices final : public Choices {
 public:
  std::uint64_t below(std::uint64_t count) override {
    return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<std::uint64_t>(0, count))
                .as("choice");
  }
};

// Each runs its properties, and says whether all held.
bool check_state_machine();
bool check_laws();
bool check_contracts();
bool check_texts();

}  // namespace vmmref
