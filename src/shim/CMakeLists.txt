# The stand-ins for libcuda and libcudart. names/ lists what NVIDIA's libraries export, in CUDA 13.0
# and 12.9: nm -D --defined-only LIBRARY | awk '$2 == "T" {print $3}' | sed 's/@.*//' | sort -u
# cudart.txt has what both runtimes export, and cudart12.txt and cudart13.txt the rest of each.

set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/vmmref)

# vmmref_standin(NAME FILE_NAME SOVERSION SYMBOL_VERSION SOURCE...) makes vmmref_standin_NAME.
function(vmmref_standin name file_name soversion symbol_version)
  set(target vmmref_standin_${name})
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/${name})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS names/${file_name}.txt
                                                                 names/${name}.txt)
  file(STRINGS names/${file_name}.txt shared)
  file(STRINGS names/${name}.txt stubs)
  list(APPEND stubs ${shared})
  list(REMOVE_DUPLICATES stubs)
  list(TRANSFORM stubs REPLACE "(.+)" "VMMREF_STUB(\\1)\n")
  string(JOIN "" stubs ${stubs})
  file(CONFIGURE OUTPUT ${generated}/stubs.inc CONTENT "${stubs}")
  file(CONFIGURE OUTPUT ${generated}/exports.map
       CONTENT "${symbol_version} { global: cu*; __cuda*; vmmref_shim_*; local: *; };\n")

  add_library(${target} SHARED stubs.cpp ${ARGN})
  target_include_directories(${target} PRIVATE ${generated})
  # The two runtimes have the same names and may share a process: each calls its own.
  target_link_options(${target} PRIVATE LINKER:--version-script=${generated}/exports.map
                                        LINKER:-Bsymbolic LINKER:-z,nodelete)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${file_name} SUFFIX .so.${soversion} INSTALL_RPATH $ORIGIN
    LINK_DEPENDS ${generated}/exports.map)
endfunction()

# A stub is weak and gives way to a real definition, which must therefore be in another unit.
set_source_files_properties(stubs.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                            COMPILE_OPTIONS "-O0;-g0;-fno-sanitize=all")

file(GLOB driver_sources CONFIGURE_DEPENDS cuda/*.cpp)
add_library(vmmref_recording OBJECT recording.cpp ../oracle/isolate/stack_walk.cpp)
target_link_libraries(vmmref_recording PUBLIC vmmref::mock ${CMAKE_DL_LIBS})
vmmref_standin(cuda cuda 1 "" ${driver_sources})
target_link_libraries(vmmref_standin_cuda PRIVATE vmmref_recording)

file(GLOB runtime_sources CONFIGURE_DEPENDS cudart/*.cpp)
list(FILTER runtime_sources EXCLUDE REGEX "/versioned\\.cpp$")
add_library(vmmref_standin_runtime OBJECT ${runtime_sources})
foreach(major 12 13)
  vmmref_standin(cudart${major} cudart ${major} libcudart.so.${major} cudart/versioned.cpp)
  target_compile_definitions(vmmref_standin_cudart${major} PRIVATE VMMREF_CUDART_MAJOR=${major})
  target_link_libraries(vmmref_standin_cudart${major} PRIVATE vmmref_standin_runtime
                                                              vmmref_standin_cuda)
  # In place of the static runtime, a linker script that names the shared one.
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/lib/vmmref/cuda${major}/libcudart_static.a
       CONTENT "INPUT(../libcudart.so.${major})\n")
endforeach()

add_library(vmmref_standin_nvml SHARED nvml.cpp)
target_link_libraries(vmmref_standin_nvml PRIVATE vmmref_standin_cuda)
set_target_properties(vmmref_standin_nvml PROPERTIES
                      OUTPUT_NAME nvidia-ml SUFFIX .so.1 INSTALL_RPATH $ORIGIN)

file(GLOB gpu_sources CONFIGURE_DEPENDS gpu/*.cpp)
add_library(vmmref_gpu MODULE ${gpu_sources})
target_link_libraries(vmmref_gpu PRIVATE vmmref_recording)
target_link_options(vmmref_gpu PRIVATE LINKER:-Bsymbolic
                    LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/cuda/exports.map)
# Away from the stand-ins, so that its folder can be searched.
set_target_properties(vmmref_gpu PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/vmmref/gpu)

# The loader gives each of these a C library of its own, beside which no sanitizer can run.
foreach(name static_runtime gpu_lookups)
  add_library(vmmref_${name} MODULE loader/${name}.cpp)
  target_compile_options(vmmref_${name} PRIVATE -O2 -fno-exceptions -fno-sanitize=all)
  target_link_options(vmmref_${name} PRIVATE -fno-sanitize=all LINKER:--as-needed)
endforeach()

# For -lcuda and -lcudart.
file(CREATE_LINK libcuda.so.1 ${PROJECT_BINARY_DIR}/lib/vmmref/libcuda.so SYMBOLIC)
file(CREATE_LINK libcudart.so.13 ${PROJECT_BINARY_DIR}/lib/vmmref/libcudart.so SYMBOLIC)

# An installation has libraries in place of those links. A wheel would turn a link into a copy, and
# dlopen("libcuda.so") would then load a second driver. These have the stand-in's soname and names,
# and as ELF filters they send each lookup on to it.
function(vmmref_forwarder name file_name soversion)
  set(target vmmref_forwarder_${name})
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/${name})
  set(soname lib${file_name}.so.${soversion})
  file(CONFIGURE OUTPUT ${generated}/forwarder.cpp CONTENT [[
#define VMMREF_STUB(name) extern "C" void name() { __builtin_trap(); }
#include "stubs.inc"
]])
  add_library(${target} SHARED ${generated}/forwarder.cpp)
  target_compile_options(${target} PRIVATE -O0 -g0 -fno-sanitize=all)
  # In a file, no generator's escaping touches the $. With LINKER:, Clang would read it itself.
  file(CONFIGURE OUTPUT ${generated}/forwarder.flags
       CONTENT "-soname ${soname} --filter $ORIGIN/${soname}\n")
  target_link_options(${target} PRIVATE LINKER:--version-script=${generated}/exports.map
                                        -Wl,@${generated}/forwarder.flags)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file_name} NO_SONAME ON
                                             LIBRARY_OUTPUT_DIRECTORY ${generated})
endfunction()

vmmref_forwarder(cuda cuda 1)
vmmref_forwarder(cudart13 cudart 13)
