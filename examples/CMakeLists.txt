add_executable(example_compact compact.cpp)
target_link_libraries(example_compact PRIVATE vmmref::allocator vmmref::mock)
add_test(NAME example.compact COMMAND example_compact)
set_tests_properties(example.compact PROPERTIES
  PASS_REGULAR_EXPRESSION "block 8 slid down by 4 MiB\n4 MiB fit, 4 MiB into the pool\nOut of memory")
