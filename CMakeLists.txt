cmake_minimum_required(VERSION 3.22)
project(vmmref VERSION 0.1.0 LANGUAGES CXX)

option(VMMREF_TESTS "Build the tests, properties and examples" OFF)
option(VMMREF_FUZZERS "Build the libFuzzer targets (needs Clang)" OFF)
option(VMMREF_WERROR "Treat warnings as errors" OFF)
set(VMMREF_FMT_TARGET fmt::fmt CACHE STRING "fmt::fmt, or fmt::fmt-header-only to link no libfmt")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# A static library need not wait for those that it links.
set(CMAKE_OPTIMIZE_DEPENDENCIES ON)

find_program(CCACHE ccache)
if(CCACHE AND PROJECT_IS_TOP_LEVEL AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

add_compile_options(-Wall -Wextra -Wshadow $<$<BOOL:${VMMREF_WERROR}>:-Werror>)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # When optimising, GCC reports impossible sizes inside std::string and Boost's small_vector.
  add_compile_options(-Wno-restrict -Wno-stringop-overread)
endif()

find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(CLI11 REQUIRED)
find_path(BOOST_INCLUDE_DIR boost/container/small_vector.hpp REQUIRED)

add_subdirectory(src)

include(cmake/VmmrefPrograms.cmake)

if(VMMREF_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  include(GoogleTest)
  add_subdirectory(tests)
  add_subdirectory(examples)
endif()
if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(properties)
endif()
if(VMMREF_TESTS OR VMMREF_FUZZERS)
  add_subdirectory(fuzz)
endif()
