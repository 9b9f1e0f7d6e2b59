find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(hwy REQUIRED)
# oneDNN's own CMake package demands OpenCL's headers on Debian, which the CPU has no use for.
find_path(BACKPLANE_DNNL_INCLUDE_DIR dnnl.hpp REQUIRED)
find_library(BACKPLANE_DNNL_LIBRARY dnnl REQUIRED)

backplane_add_plugin(cpu
  attention.cpp
  blocks.cpp
  context.cpp
  convert.cpp
  convolution.cpp
  convolution_cut.cpp
  data.cpp
  direct_convolution.cpp
  elementwise.cpp
  few_row_product.cpp
  matmul.cpp
  mixed_matmul.cpp
  onednn_call.cpp
  onednn_convolution.cpp
  onednn_product.cpp
  openmp.cpp
  packed_product.cpp
  pooling.cpp
  processor.cpp
  product.cpp
  quantized.cpp
  reduction.cpp
  rows.cpp
  simd.cpp
  simd_steps.cpp
  static_destructors.cpp
  system.cpp
  thread_pool.cpp
  weight_gradient.cpp
  winograd.cpp
  winograd_gradient.cpp)
target_include_directories(backplane_cpu PRIVATE .)
target_include_directories(backplane_cpu SYSTEM PRIVATE ${BACKPLANE_DNNL_INCLUDE_DIR})
target_link_libraries(backplane_cpu PRIVATE ${BACKPLANE_DNNL_LIBRARY} hwy::hwy OpenMP::OpenMP_CXX)
target_link_options(backplane_cpu PRIVATE LINKER:--as-needed)
# On x86 that leaves AVX-512, AVX2, SSE4 and plain code.
set(left_out "HWY_SSSE3|(HWY_AVX3-1)")
# Sanitized kernels are slow to compile, and run where they are built: only the best ones can run.
if(BACKPLANE_SANITIZE)
  file(STRINGS /proc/cpuinfo flags REGEX "^flags" LIMIT_COUNT 1)
  if(NOT flags MATCHES avx512)
    string(APPEND left_out "|HWY_AVX3")
  endif()
  if(flags MATCHES avx512_vnni)
    string(APPEND left_out "|HWY_AVX2")
  endif()
  if(flags MATCHES avx2)
    string(APPEND left_out "|HWY_SSE4")
  endif()
endif()
set_source_files_properties(simd.cpp PROPERTIES
  COMPILE_DEFINITIONS "HWY_DISABLED_TARGETS=(${left_out})")
set_source_files_properties(blocks.cpp simd_steps.cpp PROPERTIES
  COMPILE_DEFINITIONS "HWY_DISABLED_TARGETS=(HWY_SSE4|${left_out})")
# A program's arithmetic is never fused. Without errno and traps, its roots and roundings vectorise.
set_source_files_properties(processor.cpp simd_steps.cpp PROPERTIES
  COMPILE_OPTIONS "-ffp-contract=off;-fno-math-errno;-fno-trapping-math")
# The sources with options of their own stay out of the batches.
set_target_properties(backplane_cpu PROPERTIES
  INSTALL_RPATH_USE_LINK_PATH ON UNITY_BUILD ${BACKPLANE_UNITY_BUILD} UNITY_BUILD_BATCH_SIZE 14)
install(TARGETS backplane_cpu DESTINATION ${CMAKE_INSTALL_LIBDIR}/backplane)
