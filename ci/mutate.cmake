# Read at project() by the builds of mutate.py and coverage.py. The layers that run the tests are
# built once and optimised; the allocator is built often, so it is not.
function(vmmref_tune_for_rebuilds)
  foreach(layer driver mock program oracle)
    target_compile_options(vmmref_${layer} PRIVATE -O1)
  endforeach()
  foreach(layer allocator mock program oracle)
    target_precompile_headers(vmmref_${layer} PRIVATE <algorithm> <array> <chrono>
      <condition_variable> <functional> <map> <memory> <mutex> <optional> <set> <shared_mutex>
      <span> <sstream> <string> <variant> <vector>)
  endforeach()
  set_target_properties(vmmref_allocator PROPERTIES UNITY_BUILD OFF)
  if(VMMREF_COVERAGE)
    target_compile_options(vmmref_allocator PRIVATE -fprofile-instr-generate -fcoverage-mapping)
    target_link_options(vmmref_allocator INTERFACE -fprofile-instr-generate)
  endif()
endfunction()
cmake_language(DEFER CALL vmmref_tune_for_rebuilds)
