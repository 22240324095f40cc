# vmmref as PyTorch's allocator. It needs neither PyTorch's headers nor CUDA's.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "_exports\\.cpp$")
add_library(vmmref_plugin_parts STATIC ${sources})
target_link_libraries(vmmref_plugin_parts PUBLIC vmmref::allocator vmmref::cuda)

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
add_library(vmmref_plugin MODULE subject_exports.cpp torch_exports.cpp)
target_link_libraries(vmmref_plugin PRIVATE vmmref_plugin_parts)
target_link_options(vmmref_plugin PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
set_target_properties(vmmref_plugin PROPERTIES OUTPUT_NAME vmmref_torch LINK_DEPENDS ${exports}
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/vmmref)
