# Compiles the hosts, plugins and templates in the source tree RELEASE against an installed
# Backplane. The release's own CMake files list their sources.
cmake_minimum_required(VERSION 3.25)
project(ReleaseAgainstInstall LANGUAGES C CXX)
include(GNUInstallDirs)
find_package(Backplane 1 REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_program(CMAKE_CXX_COMPILER_LAUNCHER ccache)

# What those files expect of the release's top-level one.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS "-O1 -DNDEBUG")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(BACKPLANE_UNITY_BUILD ON)
set(BACKPLANE_NO_CUDA_REASON "it is not recompiled")
function(backplane_compile_quickly target)
  target_compile_options(${target} PRIVATE -O0)
endfunction()
include(${RELEASE}/plugins/opencl/FindLibraries.cmake)

set(BACKPLANE_PLUGIN_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/backplane)
foreach(folder sdk/conformance sdk/cli sdk/examples plugins/cpu plugins/opencl)
  add_subdirectory(${RELEASE}/${folder} ${folder})
endforeach()

# Both templates are called acme, so each gets a folder.
foreach(language c cpp)
  set(BACKPLANE_PLUGIN_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${language})
  backplane_add_plugin(${language} ${RELEASE}/sdk/template/${language}/acme.${language})
  set_target_properties(backplane_${language} PROPERTIES OUTPUT_NAME backplane_acme)
endforeach()
add_custom_target(templates DEPENDS backplane_c backplane_cpp)
