# An RPATH, unlike a RUNPATH, wins over an LD_LIBRARY_PATH that has NVIDIA's libraries in it.
add_link_options(LINKER:--disable-new-dtags)

add_executable(shim_tests host_test.cpp)
target_link_libraries(shim_tests PRIVATE vmmref::mirror vmmref_standin_cudart13 vmmref_standin_cuda
                                         GTest::gtest_main)
gtest_discover_tests(shim_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                     PROPERTIES LABELS shim TIMEOUT 120)

# tests/cli/test_run.py gives these to `vmmref run`.
add_executable(shim_scenarios programs/scenarios.cpp)
target_include_directories(shim_scenarios PRIVATE ${PROJECT_SOURCE_DIR}/include
                                                  ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(shim_scenarios PRIVATE vmmref_standin_cudart13 vmmref_standin_cuda
                                             Threads::Threads)

find_path(VMMREF_CUDA_HEADERS cuda_runtime_api.h HINTS ENV CUDA_HOME ENV CUDA_PATH
          PATHS /usr/local/cuda PATH_SUFFIXES include)
if(VMMREF_CUDA_HEADERS)
  file(STRINGS ${VMMREF_CUDA_HEADERS}/cuda_runtime_api.h version REGEX "define CUDART_VERSION")
  # The questions use what CUDA 12.5 added.
  string(REGEX MATCH "[0-9]+" version "${version}")
  if(version GREATER_EQUAL 12050 AND version LESS 14000)
    math(EXPR major "${version} / 1000")
  endif()
endif()
if(major)
  add_executable(shim_answers programs/answers.cpp programs/layout.cpp)
  target_include_directories(shim_answers SYSTEM PRIVATE ${VMMREF_CUDA_HEADERS})
  target_include_directories(shim_answers PRIVATE ${PROJECT_SOURCE_DIR}/include
                                                  ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(shim_answers PRIVATE vmmref_standin_cudart${major} vmmref_standin_cuda
                                             Threads::Threads)
endif()
if(major EQUAL 13)
  file(GLOB sources CONFIGURE_DEPENDS walks/*.cpp)
  add_executable(shim_walks ${sources})
  target_include_directories(shim_walks SYSTEM PRIVATE ${VMMREF_CUDA_HEADERS})
  target_link_libraries(shim_walks PRIVATE vmmref_standin_cuda)
  find_package(Python3 REQUIRED COMPONENTS Interpreter)
  add_test(NAME shim.walks COMMAND Python3::Interpreter compare.py $<TARGET_FILE:shim_walks> h200.txt.xz
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/walks)
  set_tests_properties(shim.walks PROPERTIES LABELS shim)
endif()
