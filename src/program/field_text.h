// A field's part of a line. Blocks are not here, since only a whole program knows their names.
#pragma once

#include <string>

#include "program/declarations.h"
#include "program/statement.h"

namespace vmmref {

/// Takes the field from the line, if it is there, and sets it. Throws InputError.
void read_field(const Field& field, Statement& line, Op& op);
/// Appends the field, unless it goes without saying.
void print_field(const Field& field, const Op& op, const Op& blank, std::string& text);

}  // namespace vmmref
