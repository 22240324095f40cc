add_executable(example_compact compact.cpp)
target_link_libraries(example_compact PRIVATE vmmref::allocator vmmref::mock)
add_test(NAME example.compact COMMAND example_compact)
set_tests_properties(example.compact PROPERTIES
  PASS_REGULAR_EXPRESSION "block 8 slid down by 4 MiB\n4 MiB fit, 4 MiB into the pool\nOut of memory")

# The subjects need the Toolkit's headers alone, so FindCUDAToolkit, which wants more, is not used.
find_path(VMMREF_CUDA_INCLUDE_DIR cuda_runtime_api.h PATH_SUFFIXES include
          HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_PATH PATHS /usr/local/cuda)
if(VMMREF_CUDA_INCLUDE_DIR)
  add_subdirectory(subjects)
  add_subdirectory(${PROJECT_SOURCE_DIR}/tests/subjects ${PROJECT_BINARY_DIR}/tests/subjects)
else()
  set(why "The CUDA Toolkit's headers were not found, so the example subjects are skipped")
  message(STATUS "${why}")
  add_test(NAME subjects COMMAND ${CMAKE_COMMAND} -E echo "${why}")
  set_tests_properties(subjects PROPERTIES LABELS subjects SKIP_REGULAR_EXPRESSION "skipped")
endif()
