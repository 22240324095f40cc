// The text of an `expect` line, after its verb.
#pragma once

#include <string>

#include "program/statement.h"
#include "vmmref/program.h"

namespace vmmref {

void read_expect(Statement& line, Op& op);
void print_expect(const Op& op, std::string& text);

}  // namespace vmmref
