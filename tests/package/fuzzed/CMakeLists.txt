# Somebody else's allocator, and its fuzz target. It needs Clang and an installed vmmref.
cmake_minimum_required(VERSION 3.22)
project(fuzzed LANGUAGES CXX)
find_package(vmmref REQUIRED COMPONENTS command)

add_library(slabs MODULE slabs.cpp)
target_link_libraries(slabs PRIVATE vmmref::checks)
vmmref_add_fuzzer(slabs_fuzzer SUBJECT slabs)
vmmref_add_fuzzer(accepting_fuzzer SUBJECT slabs ACCEPTED accepted.txt)
