# Allocators for `vmmref check` to test. They link the stand-ins here, so that they build without
# a driver. The sonames are NVIDIA's, so a build against the real libraries is checked alike.

# vmmref_subject(NAME SOURCE STANDIN) makes libNAME.so in the build's folder examples/subjects.
function(vmmref_subject name source standin)
  add_library(subject_${name} MODULE ${source})
  target_include_directories(subject_${name} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_include_directories(subject_${name} SYSTEM PRIVATE ${VMMREF_CUDA_INCLUDE_DIR})
  target_link_libraries(subject_${name} PRIVATE vmmref_standin_${standin})
  set_target_properties(subject_${name} PROPERTIES OUTPUT_NAME ${name} SKIP_BUILD_RPATH ON
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples/subjects)
endfunction()

vmmref_subject(naive_cache ../naive_cache.cpp cudart13)
vmmref_subject(caching caching.cpp cudart13)
vmmref_subject(compacting compacting.cpp cuda)
vmmref_subject(stack stack.cpp cuda)
vmmref_subject(threaded threaded.cpp cudart13)

set(here ${CMAKE_CURRENT_SOURCE_DIR})
add_custom_command(OUTPUT stale_index.cpp DEPENDS compacting.cpp stale_index.cmake
  COMMAND ${CMAKE_COMMAND} -DSOURCE=${here}/compacting.cpp -DOUTPUT=stale_index.cpp
          -P ${here}/stale_index.cmake VERBATIM)
vmmref_subject(stale_index stale_index.cpp cuda)
