# tests/benchmarks/run.sh builds these. Without libtorch, the rows that need it are left out.
find_package(benchmark REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
set(BACKPLANE_TORCH_DIR "" CACHE PATH "The folder of PyTorch's Python package, for the benchmarks")

add_executable(peer_benchmark EXCLUDE_FROM_ALL
  bandwidth.cpp comparison.cpp footprint.cpp fused_loops.cpp fusion.cpp onednn.cpp queueing.cpp requests.cpp)
set_target_properties(peer_benchmark PROPERTIES UNITY_BUILD ${BACKPLANE_UNITY_BUILD})
find_package(hwy REQUIRED)
set_source_files_properties(fused_loops.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(peer_benchmark PRIVATE .)
target_link_libraries(peer_benchmark PRIVATE hwy::hwy)
if(TARGET backplane_opencl)
  target_sources(peer_benchmark PRIVATE gemv.cpp)
  target_include_directories(peer_benchmark PRIVATE ${PROJECT_SOURCE_DIR}/plugins/opencl/include)
  target_link_libraries(peer_benchmark PRIVATE backplane_opencl_libraries)
  add_dependencies(peer_benchmark backplane_opencl)
endif()
add_executable(start_with_backplane EXCLUDE_FROM_ALL start_with_backplane.cpp)
add_executable(start_with_onednn EXCLUDE_FROM_ALL start_with_onednn.cpp)
add_dependencies(peer_benchmark backplane_cpu start_with_backplane start_with_onednn backplane_toy)
target_compile_definitions(peer_benchmark PRIVATE
  START_WITH_BACKPLANE="$<TARGET_FILE:start_with_backplane>"
  START_WITH_ONEDNN="$<TARGET_FILE:start_with_onednn>"
  SOME_PLUGIN="$<TARGET_FILE:backplane_toy>")
target_link_libraries(start_with_backplane PRIVATE Backplane::backplane)
target_link_libraries(peer_benchmark PRIVATE Backplane::backplane benchmark::benchmark OpenMP::OpenMP_CXX)
foreach(target peer_benchmark start_with_onednn)
  target_include_directories(${target} SYSTEM PRIVATE ${BACKPLANE_DNNL_INCLUDE_DIR})
  target_link_libraries(${target} PRIVATE ${BACKPLANE_DNNL_LIBRARY})
endforeach()

if(BACKPLANE_TORCH_DIR)
  # A target of their own, since PyTorch's headers include those of another oneDNN.
  add_library(torch_benchmarks OBJECT EXCLUDE_FROM_ALL torch_calls.cpp torch_ops.cpp torch_primitives.cpp torch_products.cpp)
  # The calls that these files time take microseconds, and ATen's headers are slow to optimise.
  set_source_files_properties(torch_ops.cpp torch_primitives.cpp torch_products.cpp PROPERTIES COMPILE_OPTIONS -O1)
  target_include_directories(torch_benchmarks SYSTEM PRIVATE ${BACKPLANE_TORCH_DIR}/include)
  target_link_libraries(torch_benchmarks PUBLIC Backplane::backplane benchmark::benchmark OpenMP::OpenMP_CXX
    ${BACKPLANE_TORCH_DIR}/lib/libtorch_cpu.so ${BACKPLANE_TORCH_DIR}/lib/libc10.so)
  target_link_libraries(peer_benchmark PRIVATE torch_benchmarks)
endif()
