# One target for each layer. A layer links only those above it in this file.

include_directories(${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
# Our own tests use the private headers, and with them fmt. A parent project sees neither.
if(PROJECT_IS_TOP_LEVEL)
  set(inner_scope PUBLIC)
else()
  set(inner_scope PRIVATE)
endif()
# To leave room for another path at installation, CMake would pad this one with empty entries, which
# stand for the working folder.
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
if(NOT DEFINED CMAKE_INSTALL_RPATH_USE_LINK_PATH)
  set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
endif()
# Set below, for the layers that use fmt.
set(formatting "")

# vmmref_layer(NAME GLOB [LIBRARY...]) makes vmmref::NAME from the sources that GLOB matches, if a
# chosen component needs it.
function(vmmref_layer name glob)
  if(NOT vmmref_builds_command AND NOT name IN_LIST vmmref_layers)
    return()
  endif()
  file(GLOB sources CONFIGURE_DEPENDS ${glob})
  add_library(vmmref_${name} STATIC ${sources})
  add_library(vmmref::${name} ALIAS vmmref_${name})
  set_target_properties(vmmref_${name} PROPERTIES EXPORT_NAME ${name})
  target_include_directories(vmmref_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                             ${inner_scope} $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>)
  target_compile_features(vmmref_${name} PUBLIC cxx_std_20)
  # Or else position-independent code could not inline its own functions.
  target_compile_options(vmmref_${name} PRIVATE -fno-semantic-interposition)
  target_link_libraries(vmmref_${name} PUBLIC ${ARGN} ${inner_scope} ${formatting})
endfunction()

# The checks of a block list are headers alone.
add_library(vmmref_checks INTERFACE)
add_library(vmmref::checks ALIAS vmmref_checks)
set_target_properties(vmmref_checks PROPERTIES EXPORT_NAME checks)
target_include_directories(vmmref_checks INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(vmmref_checks INTERFACE cxx_std_17)

vmmref_layer(driver "driver/*.cpp" Threads::Threads)
vmmref_layer(mock "driver/mock/*.cpp" vmmref::driver)
if(TARGET vmmref_mock)
  target_include_directories(vmmref_mock SYSTEM PRIVATE ${VMMREF_BOOST_INCLUDE_DIR})
endif()
vmmref_layer(cuda "driver/cuda/*.cpp" vmmref::driver ${CMAKE_DL_LIBS})
if(TARGET vmmref_cuda)
  foreach(name kernels mover)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS driver/cuda/${name}.ptx)
    file(READ driver/cuda/${name}.ptx ptx)
    file(CONFIGURE OUTPUT ptx/${name}.ptx.inc CONTENT "R\"ptx(@ptx@)ptx\"\n" @ONLY)
  endforeach()
  target_include_directories(vmmref_cuda PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/ptx)
endif()
vmmref_layer(mirror "driver/mirror/*.cpp" vmmref::mock)
vmmref_layer(allocator "allocator/*.cpp" vmmref::driver)
# As one unit, the cached path is inlined.
set_target_properties(vmmref_allocator PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set(formatting ${vmmref_fmt})
vmmref_layer(program "program/*.cpp;program/*/*.cpp" vmmref::allocator)
vmmref_layer(recorder "recorder/*.cpp" vmmref::program)
vmmref_layer(oracle "oracle/*.cpp;oracle/*/*.cpp;oracle/*/*/*.cpp" vmmref::program vmmref::mirror
             ${CMAKE_DL_LIBS})
if(TARGET vmmref_oracle)
  target_include_directories(vmmref_oracle SYSTEM PRIVATE ${VMMREF_BOOST_INCLUDE_DIR})
endif()
if(NOT vmmref_builds_command)
  return()
endif()

vmmref_layer(trace "trace/*.cpp;trace/*/*.cpp" vmmref::program ZLIB::ZLIB
             nlohmann_json::nlohmann_json)
target_include_directories(vmmref_trace SYSTEM PRIVATE ${VMMREF_BOOST_INCLUDE_DIR})
vmmref_layer(explain "explain/*.cpp;explain/*/*.cpp" vmmref::oracle vmmref::trace)
vmmref_layer(report "report/*.cpp;report/*/*.cpp" vmmref::explain nlohmann_json::nlohmann_json)
add_subdirectory(shim)
add_subdirectory(plugin)
vmmref_layer(adapters "adapters/*.cpp;adapters/installed/*.cpp" vmmref::oracle ${CMAKE_DL_LIBS})
vmmref_layer(fuzzer "fuzzer/*.cpp" vmmref::adapters)
set_property(GLOBAL PROPERTY VMMREF_SUPPORT_FOLDER ${PROJECT_BINARY_DIR}/lib/vmmref)
set(stand_ins vmmref_standin_cuda vmmref_standin_cudart12 vmmref_standin_cudart13
              vmmref_standin_nvml)
add_dependencies(vmmref_fuzzer ${stand_ins})
# These are compiled on first use against the user's installation, or run by the user's Python.
set(adapters_folder ${PROJECT_BINARY_DIR}/lib/vmmref/adapters)
file(GLOB adapters CONFIGURE_DEPENDS adapters/plugins/*.cpp adapters/python/*.py)
foreach(adapter IN LISTS adapters)
  cmake_path(GET adapter FILENAME name)
  configure_file(${adapter} ${adapters_folder}/${name} COPYONLY)
endforeach()
configure_file(../include/vmmref/subject.h ${adapters_folder}/vmmref/subject.h COPYONLY)
vmmref_layer(commands "cli/commands/*.cpp" vmmref::report vmmref::adapters vmmref::cuda
             vmmref::recorder)

add_library(vmmref_main OBJECT cli/main.cpp)
target_link_libraries(vmmref_main PUBLIC vmmref::commands CLI11::CLI11 ${formatting})
# Or else a child that is reset would look each function up again.
target_link_options(vmmref_main PUBLIC LINKER:-z,now)
target_compile_definitions(vmmref_main PRIVATE VMMREF_VERSION="${PROJECT_VERSION}")

# The command again, for Python to load.
add_library(vmmref_command MODULE)
target_link_libraries(vmmref_command PRIVATE vmmref_main)
file(CONFIGURE OUTPUT command.map CONTENT "{ global: main; vmmref_python_*; local: *; };\n")
target_link_options(vmmref_command PRIVATE
                    LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/command.map)
set_target_properties(vmmref_command PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/vmmref)

add_executable(vmmref cli/interpose.cpp)
add_executable(vmmref::vmmref ALIAS vmmref)
add_dependencies(vmmref ${stand_ins} vmmref_static_runtime vmmref_gpu_lookups vmmref_gpu vmmref_command)
target_link_libraries(vmmref PRIVATE vmmref_main)
set_target_properties(vmmref PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
