# The install rules. `vmmref_command` is all that a wheel carries; `vmmref_development` is the rest.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

list(TRANSFORM vmmref_layers PREPEND vmmref_ OUTPUT_VARIABLE libraries)
install(TARGETS ${libraries} EXPORT vmmref
        ARCHIVE COMPONENT vmmref_development
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/vmmref TYPE INCLUDE COMPONENT vmmref_development)

if(vmmref_builds_command)
  # The command looks for lib/vmmref beside its own folder, also where libraries go to lib64.
  cmake_path(APPEND CMAKE_INSTALL_BINDIR .. lib vmmref OUTPUT_VARIABLE support)
  cmake_path(NORMAL_PATH support)
  install(TARGETS vmmref EXPORT vmmref RUNTIME COMPONENT vmmref_command)
  install(TARGETS vmmref_standin_cuda vmmref_standin_cudart12 vmmref_standin_cudart13
                  vmmref_forwarder_cuda vmmref_forwarder_cudart13 vmmref_plugin vmmref_standin_nvml
                  vmmref_static_runtime vmmref_gpu_lookups vmmref_command
          LIBRARY DESTINATION ${support} COMPONENT vmmref_command)
  install(TARGETS vmmref_gpu LIBRARY DESTINATION ${support}/gpu COMPONENT vmmref_command)
  foreach(folder adapters cuda12 cuda13)
    install(DIRECTORY ${PROJECT_BINARY_DIR}/lib/vmmref/${folder}
            DESTINATION ${support} COMPONENT vmmref_command)
  endforeach()
endif()

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/vmmref)
configure_file(cmake/vmmrefConfig.cmake.in package/vmmrefConfig.cmake @ONLY)
write_basic_package_version_file(package/vmmrefConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT vmmref NAMESPACE vmmref:: FILE vmmrefTargets.cmake
        DESTINATION ${package} COMPONENT vmmref_development)
install(FILES ${PROJECT_BINARY_DIR}/package/vmmrefConfig.cmake
              ${PROJECT_BINARY_DIR}/package/vmmrefConfigVersion.cmake
              cmake/VmmrefFuzzer.cmake cmake/VmmrefPrograms.cmake
        DESTINATION ${package} COMPONENT vmmref_development)
