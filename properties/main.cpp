// RapidCheck prints its seed. RC_PARAMS="seed=N max_success=M" sets it and the number of cases.
#include "properties.h"

int main() {
  const bool machine = vmmref::check_state_machine();
  return vmmref::check_laws() && machine ? 0 : 1;
}
