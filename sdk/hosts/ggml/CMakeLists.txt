# libggml-backplane.so: Backplane as a device of llama.cpp. docs/llama-cpp.md says how to use it.
cmake_minimum_required(VERSION 3.25)
project(ggml-backplane LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
find_package(Backplane 1.1 REQUIRED)
include(GNUInstallDirs)

set(GGML_SOURCE_DIR "" CACHE PATH "The source of the ggml, or of the llama.cpp, that will load it")
set(ggml ${GGML_SOURCE_DIR})
if(EXISTS ${ggml}/ggml/src/ggml-backend-impl.h)
  set(ggml ${ggml}/ggml)
elseif(NOT EXISTS ${ggml}/src/ggml-backend-impl.h)
  message(FATAL_ERROR "Set -DGGML_SOURCE_DIR to the source folder of llama.cpp or of ggml. "
    "\"${GGML_SOURCE_DIR}\" has no ggml-backend-impl.h.")
endif()
file(STRINGS ${ggml}/CMakeLists.txt version REGEX "^set\\(GGML_VERSION_(MAJOR|MINOR|PATCH) ")
list(TRANSFORM version REPLACE "[^0-9]" "")
list(JOIN version . version)

# It links no ggml: the program that loads it has one.
add_library(ggml-backplane MODULE
  adapter.cpp
  buffer.cpp
  device.cpp
  elementwise.cpp
  fusion.cpp
  layout_check.cpp
  moving.cpp
  products.cpp
  recordings.cpp
  rows.cpp
  translator.cpp
  views.cpp)
target_include_directories(ggml-backplane SYSTEM PRIVATE ${ggml}/include ${ggml}/src)
target_compile_definitions(ggml-backplane PRIVATE BUILT_FOR_GGML="${version}")
target_compile_options(ggml-backplane PRIVATE -Wall -Wextra)
target_link_libraries(ggml-backplane PRIVATE Backplane::backplane)
set_target_properties(ggml-backplane PROPERTIES
  CXX_VISIBILITY_PRESET hidden INSTALL_RPATH_USE_LINK_PATH ON UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
install(TARGETS ggml-backplane DESTINATION ${CMAKE_INSTALL_LIBDIR})
