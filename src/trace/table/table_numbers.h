// Whole numbers as spreadsheets write them. What cannot be read exactly is refused.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace vmmref::table {

enum class Separator : std::uint8_t { thousands, decimal };

/// '.' or ',' if the cell is like "512.000", which is whole whichever the separator means.
std::optional<char> ambiguous_separator(std::string_view cell);
/// What `separator` must mean in this cell, if the cell settles it: "1.024", "2048.000".
std::optional<Separator> meaning_of(char separator, std::string_view cell);

/// Like "1.07E+09", whose digits stop before the units.
bool has_lost_digits(std::string_view cell);

// These throw an InputError whose message goes on from the cell's name: "is not a whole number".

/// "1048576", "1,048,576", "1 048 576", "1048576.0", "1.048576E+06". Refuses an ambiguous cell.
std::uint64_t whole_number(std::string_view cell);
/// The same, or a whole number of bytes with a unit: "8 MiB", "1.5gb".
std::uint64_t byte_count(std::string_view cell);
/// Hexadecimal, with or without "0x", or "(nil)".
std::uint64_t pointer_value(std::string_view cell);

}  // namespace vmmref::table
