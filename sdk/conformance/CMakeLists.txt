# These cases compute little themselves, so they are compiled quickly, as one file.
add_library(backplane_conformance_abi OBJECT
  offer.cpp
  received.cpp
  single_op_cases.cpp
  port.cpp
  support.cpp
  abi_device_cases.cpp
  abi_memory_cases.cpp
  abi_op_cases.cpp
  abi_queue_cases.cpp
  graph_cases.cpp
  function_cases.cpp
  host_code_cases.cpp
  integer_cases.cpp
  attention_cases.cpp
  quantized_cases.cpp
  reference_blocks.cpp
  map_cases.cpp
  primitive_cases.cpp)
target_link_libraries(backplane_conformance_abi PRIVATE Backplane::sdk)
backplane_compile_quickly(backplane_conformance_abi)
set_target_properties(backplane_conformance_abi PROPERTIES
  UNITY_BUILD ${BACKPLANE_UNITY_BUILD} UNITY_BUILD_BATCH_SIZE 0)

add_library(backplane_conformance STATIC
  $<TARGET_OBJECTS:backplane_conformance_abi>
  array.cpp
  conformance.cpp
  harness.cpp
  reference.cpp
  reference_layers.cpp
  reference_primitives.cpp
  data_cases.cpp
  elementwise_cases.cpp
  image_cases.cpp
  matmul_cases.cpp
  reduction_cases.cpp
  memory_cases.cpp
  stream_cases.cpp)
target_include_directories(backplane_conformance PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
target_link_libraries(backplane_conformance PUBLIC Backplane::backplane PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(backplane_conformance PROPERTIES
  UNITY_BUILD ${BACKPLANE_UNITY_BUILD} UNITY_BUILD_BATCH_SIZE 0)
