# Beside the tests they are only declared, so that the linter knows how to compile them.
if(VMMREF_BENCH)
  find_package(benchmark REQUIRED)
else()
  find_package(benchmark QUIET)
  set(unless_asked EXCLUDE_FROM_ALL)
endif()
if(NOT benchmark_FOUND)
  return()
endif()

# vmmref_bench(NAME [LIBRARY...]) makes bench_NAME from NAME.cpp, beside the command, where it finds
# the stand-ins.
function(vmmref_bench name)
  add_executable(bench_${name} ${unless_asked} ${name}.cpp)
  target_compile_definitions(bench_${name} PRIVATE VMMREF_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_link_libraries(bench_${name} PRIVATE ${ARGN} benchmark::benchmark)
  set_target_properties(bench_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endfunction()

vmmref_bench(cached vmmref::adapters vmmref::trace)
add_dependencies(bench_cached vmmref_standin_cuda vmmref_standin_cudart12 vmmref_standin_cudart13)

vmmref_bench(remap vmmref::trace vmmref::mock vmmref::cuda)
vmmref_bench(gpu_compact vmmref::program vmmref::mock vmmref::cuda)
vmmref_bench(gpu_cached vmmref::trace vmmref::cuda)
vmmref_bench(scaling vmmref::allocator vmmref::mock)
