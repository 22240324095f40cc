# The C++ half of ci/prove.sh. It needs no Coq.
add_executable(transcribe EXCLUDE_FROM_ALL compare/transcribe.cpp)
target_link_libraries(transcribe PRIVATE vmmref::oracle)
