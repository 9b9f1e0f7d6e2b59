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
  compiler.cpp
  context.cpp
  devices.cpp
  drivers.cpp
  gemm.cpp
  host_module.cpp
  matmul.cpp
  module.cpp
  queue.cpp)
target_include_directories(backplane_opencl PRIVATE include)
target_link_libraries(backplane_opencl PRIVATE backplane_opencl_libraries ${CMAKE_DL_LIBS})
# It only writes sources and passes arguments, which more optimisation would not speed up.
target_compile_options(backplane_opencl PRIVATE $<$<CONFIG:Release>:-O1>)
if(BACKPLANE_UNITY_BUILD)
  set_target_properties(backplane_opencl PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()
install(TARGETS backplane_opencl DESTINATION ${CMAKE_INSTALL_LIBDIR}/backplane)
install(DIRECTORY include/ TYPE INCLUDE)
