# vmmref_test(NAME [LIBRARY...]) makes NAME_tests from the sources in the folder NAME.
function(vmmref_test name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  add_executable(${name}_tests ${sources})
  target_include_directories(${name}_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_compile_definitions(${name}_tests PRIVATE VMMREF_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_link_libraries(${name}_tests PRIVATE ${ARGN} GTest::gtest_main)
  gtest_discover_tests(${name}_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       PROPERTIES LABELS ${name} TIMEOUT 400)
endfunction()

vmmref_test(conformance vmmref::mock vmmref::cuda vmmref::mirror)
vmmref_test(allocator vmmref::allocator vmmref::mock vmmref::cuda)
vmmref_test(threads vmmref::allocator vmmref::mock)
vmmref_test(host_memory vmmref::recorder vmmref::mock)
vmmref_test(program vmmref::program)
vmmref_test(oracle vmmref::oracle)
vmmref_test(schedules vmmref::oracle)
vmmref_test(trace vmmref::trace)
vmmref_test(explain vmmref::explain)
vmmref_test(recorder vmmref::recorder vmmref::oracle vmmref::trace)
vmmref_add_program_tests(programs)
vmmref_add_program_tests(paddle)
add_subdirectory(shim)

add_library(cli_plugin MODULE cli/plugin.cpp)
target_link_libraries(cli_plugin PRIVATE vmmref_standin_cudart13)
# For the linters. ci/package.sh builds it as its own project.
add_library(fuzzed_slabs OBJECT EXCLUDE_FROM_ALL package/fuzzed/slabs.cpp)
target_link_libraries(fuzzed_slabs PRIVATE vmmref::checks)

find_package(Python3 REQUIRED COMPONENTS Interpreter)
file(GLOB suites CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} cli/test_*.py ci/test_*.py)
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  cmake_path(GET suite STEM module)
  add_test(NAME ${folder}.${module} COMMAND Python3::Interpreter -B -m unittest ${module}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/${folder})
  set_tests_properties(${folder}.${module} PROPERTIES LABELS ${folder}
                       ENVIRONMENT VMMREF=$<TARGET_FILE:vmmref>)
endforeach()
# One test for each class, so that CTest shows which were skipped for want of PyTorch or RMM.
foreach(class test_finding test_peers.Page test_peers.Torch test_peers.Rmm test_explain.Explain
              test_peers.OldTorch test_peers.OldestTorch test_host_memory test_others.Cub
              test_others.Heavy)
  add_test(NAME peers.${class} COMMAND Python3::Interpreter -B -m unittest ${class}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/peers)
  set_tests_properties(peers.${class} PROPERTIES LABELS peers SKIP_REGULAR_EXPRESSION "OK .skipped"
                       ENVIRONMENT VMMREF=$<TARGET_FILE:vmmref>)
endforeach()

add_test(NAME gpu.run COMMAND Python3::Interpreter -B -m unittest -v test_run_on_gpu
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/gpu)
set_tests_properties(gpu.run PROPERTIES LABELS gpu SKIP_REGULAR_EXPRESSION "needs a GPU" ENVIRONMENT
                     "VMMREF=$<TARGET_FILE:vmmref>;PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR}/cli")

vmmref_test(plugin vmmref_plugin_parts vmmref::mock)
foreach(suite check torch)
  add_test(NAME plugin.${suite} COMMAND Python3::Interpreter -B -m unittest -v test_${suite}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/plugin)
  set(environment VMMREF=$<TARGET_FILE:vmmref> VMMREF_HOME=${PROJECT_BINARY_DIR}
                  PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR}/cli)
  set_tests_properties(plugin.${suite} PROPERTIES LABELS plugin ENVIRONMENT "${environment}"
                       SKIP_REGULAR_EXPRESSION "needs PyTorch")
endforeach()

if(TARGET GTest::gmock)
  vmmref_test(package vmmref::oracle GTest::gmock)
else()
  add_test(NAME matchers COMMAND ${CMAKE_COMMAND} -E echo "GoogleMock is not installed")
  set_tests_properties(matchers PROPERTIES LABELS package SKIP_REGULAR_EXPRESSION "not installed")
endif()
foreach(suite reports oom gpu)
  add_test(NAME python.${suite} COMMAND Python3::Interpreter -B -m unittest -v test_${suite}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/python)
  set(environment VMMREF_HOME=${PROJECT_BINARY_DIR} PYTHONPATH=${PROJECT_SOURCE_DIR}/python
                  VMMREF_TEST_PLUGIN=$<TARGET_FILE:cli_plugin>)
  set_tests_properties(python.${suite} PROPERTIES LABELS python ENVIRONMENT "${environment}"
                       SKIP_REGULAR_EXPRESSION "needs PyTorch and a GPU")
endforeach()

if(TARGET GTest::gmock)
  vmmref_test(released vmmref::oracle vmmref::recorder vmmref::cuda GTest::gmock)
endif()
add_test(NAME released.clients COMMAND Python3::Interpreter -B -m unittest discover
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/released)
set(environment VMMREF=$<TARGET_FILE:vmmref> VMMREF_HOME=${PROJECT_BINARY_DIR}
                PYTHONPATH=${PROJECT_SOURCE_DIR}/python:${CMAKE_CURRENT_SOURCE_DIR}/cli
                VMMREF_TEST_PLUGIN=$<TARGET_FILE:cli_plugin>)
set_tests_properties(released.clients PROPERTIES LABELS released ENVIRONMENT "${environment}")
add_test(NAME released.corpus COMMAND allocator_replay ${CMAKE_CURRENT_SOURCE_DIR}/released/corpus)
set_tests_properties(released.corpus PROPERTIES LABELS released)
