# Read at project() by the builds of mutate.py and coverage.py. The layers that run the tests are
# built once and optimised; the layer VMMREF_MUTATED is built often, so it is not.
function(vmmref_tune_for_rebuilds)
  set(optimised driver mock allocator program oracle)
  list(REMOVE_ITEM optimised ${VMMREF_MUTATED})
  foreach(layer IN LISTS optimised)
    target_compile_options(vmmref_${layer} PRIVATE -O1)
  endforeach()
  foreach(layer allocator mock program oracle)
    target_precompile_headers(vmmref_${layer} PRIVATE <algorithm> <array> <chrono>
      <condition_variable> <functional> <map> <memory> <mutex> <optional> <set> <shared_mutex>
      <span> <sstream> <string> <variant> <vector>)
  endforeach()
  if(VMMREF_MUTATED STREQUAL "oracle")
    target_precompile_headers(vmmref_oracle PRIVATE <oracle/monitors/monitor.h>)
    target_precompile_headers(oracle_tests PRIVATE <gtest/gtest.h> <oracle/judge/execute.h>)
  endif()
  set_target_properties(vmmref_${VMMREF_MUTATED} PROPERTIES UNITY_BUILD OFF)
  if(VMMREF_COVERAGE)
    target_compile_options(vmmref_allocator PRIVATE -fprofile-instr-generate -fcoverage-mapping)
    target_link_options(vmmref_allocator INTERFACE -fprofile-instr-generate)
  endif()
endfunction()
cmake_language(DEFER CALL vmmref_tune_for_rebuilds)
