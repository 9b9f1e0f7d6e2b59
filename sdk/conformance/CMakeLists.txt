add_library(backplane_conformance STATIC
  array.cpp
  conformance.cpp
  harness.cpp
  reference.cpp
  reference_layers.cpp
  data_cases.cpp
  elementwise_cases.cpp
  image_cases.cpp
  matmul_cases.cpp
  reduction_cases.cpp
  memory_cases.cpp
  stream_cases.cpp)
target_include_directories(backplane_conformance PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
target_link_libraries(backplane_conformance PUBLIC Backplane::backplane)
