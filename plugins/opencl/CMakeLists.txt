# It builds in Backplane's tree, or by itself against an install, as a vendor's plugin does.
if(NOT TARGET Backplane::sdk)
  cmake_minimum_required(VERSION 3.25)
  project(BackplaneOpenCL LANGUAGES CXX)
  include(GNUInstallDirs)
  find_package(Backplane REQUIRED)
  include(FindLibraries.cmake)
  if(BACKPLANE_NO_OPENCL_REASON)
    message(FATAL_ERROR "Cannot build the OpenCL plugin: ${BACKPLANE_NO_OPENCL_REASON}")
  endif()
endif()

backplane_add_plugin(opencl
  api.cpp
  context.cpp
  data.cpp
  devices.cpp
  drivers.cpp
  elementwise.cpp
  gemm.cpp
  host_module.cpp
  matmul.cpp
  module.cpp
  queue.cpp
  reduction.cpp
  rows.cpp)
target_include_directories(backplane_opencl PRIVATE include ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(backplane_opencl PRIVATE backplane_opencl_libraries ${CMAKE_DL_LIBS})
if(BACKPLANE_UNITY_BUILD)
  set_target_properties(backplane_opencl PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()
install(TARGETS backplane_opencl DESTINATION ${CMAKE_INSTALL_LIBDIR}/backplane)
install(DIRECTORY include/ TYPE INCLUDE)

# Each file of kernels becomes a string literal, which module.cpp includes.
foreach(name common data elementwise reduction rows)
  file(READ kernels/${name}.cl text)
  file(CONFIGURE OUTPUT ${name}.cl.inc CONTENT "R\"cl(#line 1 \"@name@.cl\"\n@text@)cl\"\n" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS kernels/${name}.cl)
endforeach()
