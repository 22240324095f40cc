// RapidCheck prints its seed. RC_PARAMS="seed=N max_success=M" sets it and the number of cases.
#include "properties.h"

int main() {
  bool held = vmmref::check_state_machine();
  held &= vmmref::check_laws();
  held &= vmmref::check_contracts();
  held &= vmmref::check_texts();
  return held ? 0 : 1;
}
