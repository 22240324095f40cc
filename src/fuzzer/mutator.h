#pragma once

#include "fuzzer/feedback.h"
#include "program/generate/generator.h"

namespace vmmref {

/// A program that is a little different, and still one that the profile's subject can be given.
/// Some sizes are chosen to turn one of the comparisons.
Program mutated(Program program, Choices& choices, const Profile& profile,
                std::span<const feedback::Comparison> comparisons);

/// The start of one, and the end of the other.
Program crossed(Program first, const Program& second, Choices& choices);

}  // namespace vmmref
