// The input is a program's text form.
#include "harness.h"

namespace vmmref::fuzz {

void test_one(std::string_view input) { require_round_trip(parse_program(input)); }

}  // namespace vmmref::fuzz
