# One target for each layer. A layer links only those above it in this file.

# vmmref_layer(NAME GLOB [LIBRARY...]) makes vmmref::NAME from the sources that GLOB matches.
function(vmmref_layer name glob)
  file(GLOB sources CONFIGURE_DEPENDS ${glob})
  if(NOT sources)
    return()
  endif()
  add_library(vmmref_${name} STATIC ${sources})
  add_library(vmmref::${name} ALIAS vmmref_${name})
  target_include_directories(vmmref_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include
                                                   ${PROJECT_SOURCE_DIR}/src)
  target_compile_features(vmmref_${name} PUBLIC cxx_std_20)
  target_link_libraries(vmmref_${name} PUBLIC ${ARGN})
endfunction()

vmmref_layer(driver "driver/*.cpp" Threads::Threads)
vmmref_layer(mock "driver/mock/*.cpp" vmmref::driver)
target_include_directories(vmmref_mock SYSTEM PRIVATE ${BOOST_INCLUDE_DIR})
vmmref_layer(cuda "driver/cuda/*.cpp" vmmref::driver ${CMAKE_DL_LIBS})
vmmref_layer(mirror "driver/mirror/*.cpp" vmmref::mock)
vmmref_layer(allocator "allocator/*.cpp" vmmref::driver)
vmmref_layer(trace "trace/*.cpp" vmmref::driver ZLIB::ZLIB fmt::fmt nlohmann_json::nlohmann_json)
