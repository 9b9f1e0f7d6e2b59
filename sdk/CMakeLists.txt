add_library(backplane_sdk_headers INTERFACE)
add_library(Backplane::sdk ALIAS backplane_sdk_headers)
set_target_properties(backplane_sdk_headers PROPERTIES EXPORT_NAME sdk)
target_compile_features(backplane_sdk_headers INTERFACE cxx_std_20)
target_include_directories(backplane_sdk_headers INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/framework/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
include(cmake/BackplanePlugin.cmake)

# Installed programs find the library wherever the prefix is moved.
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set(CMAKE_INSTALL_RPATH "$ORIGIN/${bin_to_lib}")

if(BACKPLANE_WITH_COMMAND OR BACKPLANE_WITH_EXAMPLES)
  find_package(CLI11 REQUIRED)
  find_package(nlohmann_json REQUIRED)
endif()
if(BACKPLANE_WITH_COMMAND)
  add_subdirectory(conformance)
  add_subdirectory(cli)
endif()
if(BACKPLANE_WITH_EXAMPLES)
  add_subdirectory(examples)
endif()

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/Backplane)
write_basic_package_version_file(BackplaneConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(TARGETS backplane_sdk_headers EXPORT BackplaneTargets)
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT BackplaneTargets NAMESPACE Backplane:: DESTINATION ${package_dir})
install(FILES cmake/BackplaneConfig.cmake cmake/BackplanePlugin.cmake cmake/plugin.map
  ${CMAKE_CURRENT_BINARY_DIR}/BackplaneConfigVersion.cmake DESTINATION ${package_dir})

if(NOT SKBUILD)
  set(pkgconfig_dir ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
  file(RELATIVE_PATH pkgconfig_to_include ${pkgconfig_dir} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(cmake/backplane.pc.in backplane.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/backplane.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endif()
