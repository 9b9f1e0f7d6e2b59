cmake_minimum_required(VERSION 3.25)
project(Backplane VERSION 1.0.0 LANGUAGES C CXX)

option(BUILD_TESTING "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(BACKPLANE_UNITY_BUILD "Compile small sources in batches" ON)
set(BACKPLANE_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(GNUInstallDirs)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
add_compile_options(-Wall -Wextra -Wshadow)
if(BACKPLANE_SANITIZE)
  add_compile_options(-fsanitize=${BACKPLANE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${BACKPLANE_SANITIZE})
endif()

# The build tree is laid out as an install is, so the same rule finds the plugins in both.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(BACKPLANE_PLUGIN_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/backplane)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

# For code whose speed does not matter: argument parsing, printing and tests.
function(backplane_compile_quickly target)
  target_compile_options(${target} PRIVATE -O0)
endfunction()

add_subdirectory(framework)
add_subdirectory(sdk)
add_subdirectory(plugins/cpu)
if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
