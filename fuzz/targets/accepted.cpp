// The input is a file of accepted findings.
#include "oracle/search/accepted.h"

#include "harness.h"

namespace vmmref::fuzz {

void test_one(std::string_view input) {
  Accepted accepted(input);
  Finding finding;
  finding.id = "no-leak+cuMemMap";
  finding.violation.message = input;
  accepted.add(finding);
  try {
    if (Accepted(accepted.text()).has(finding.id)) return;
  } catch (const InputError& error) {
    fail(error.what(), accepted.text());
  }
  fail("a finding that was added is not accepted", accepted.text());
}

}  // namespace vmmref::fuzz
