// Whose code a Python frame is.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace vmmref {

/// The earlier, the more a user would want to be shown its line.
enum class FrameOwner : std::uint8_t { user, library, python, torch, none };

/// `none` if it is not Python at all.
FrameOwner owner_of_file(std::string_view path);

/// As in "train.py:34 (step)". Long names lose their beginning.
std::string frame_text(std::string_view path, std::uint64_t line, std::string_view function);

}  // namespace vmmref
