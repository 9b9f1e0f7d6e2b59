add_library(sdk INTERFACE)
add_library(Backplane::sdk ALIAS sdk)
target_compile_features(sdk INTERFACE cxx_std_20)
target_include_directories(sdk INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/framework/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
include(cmake/BackplanePlugin.cmake)

# Installed programs find the library wherever the prefix is moved.
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set(CMAKE_INSTALL_RPATH "$ORIGIN/${bin_to_lib}")

find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
add_subdirectory(conformance)
add_subdirectory(cli)
add_subdirectory(examples)

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/Backplane)
write_basic_package_version_file(BackplaneConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(TARGETS sdk EXPORT BackplaneTargets)
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT BackplaneTargets NAMESPACE Backplane:: DESTINATION ${package_dir})
install(FILES cmake/BackplaneConfig.cmake cmake/BackplanePlugin.cmake cmake/plugin.map
  ${CMAKE_CURRENT_BINARY_DIR}/BackplaneConfigVersion.cmake DESTINATION ${package_dir})
