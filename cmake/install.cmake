# The install is relocatable and the same on every platform: headers, the sources of
# fovea::dispatch, and the files that let CMake and pkg-config find them.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(config_dir "${CMAKE_INSTALL_DATADIR}/cmake/fovea")
set(pkgconfig_dir "${CMAKE_INSTALL_DATADIR}/pkgconfig")
file(RELATIVE_PATH FOVEA_PC_TO_PREFIX "${CMAKE_INSTALL_FULL_DATADIR}/pkgconfig" "${CMAKE_INSTALL_PREFIX}")

configure_package_config_file(cmake/foveaConfig.cmake.in foveaConfig.cmake
                              INSTALL_DESTINATION "${config_dir}" PATH_VARS CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file(foveaConfigVersion.cmake COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
configure_file(cmake/fovea.pc.in fovea.pc @ONLY)

install(DIRECTORY include/fovea DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(FILES cmake/foveaLibrary.cmake "${PROJECT_BINARY_DIR}/foveaConfig.cmake"
              "${PROJECT_BINARY_DIR}/foveaConfigVersion.cmake" DESTINATION "${config_dir}")
install(FILES "${PROJECT_BINARY_DIR}/fovea.pc" DESTINATION "${pkgconfig_dir}")
install(FILES LICENSE README.md DESTINATION "${CMAKE_INSTALL_DOCDIR}")

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME "fovea-${PROJECT_VERSION}")
  include(CPack)
endif()
