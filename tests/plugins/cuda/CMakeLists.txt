# A host's own kernel, as nvcc builds it. prebuilt.cpp embeds the results.
set(fatbin_options -gencode=arch=compute_90,code=sm_90 -gencode=arch=compute_75,code=compute_75)
set(cubin_options -arch=sm_90)
set(ptx_options -arch=compute_75)
foreach(format fatbin cubin ptx)
  set(image ${CMAKE_CURRENT_BINARY_DIR}/prebuilt.${format})
  add_custom_command(OUTPUT ${image}
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -${format} ${${format}_options} -o ${image}
            ${CMAKE_CURRENT_SOURCE_DIR}/prebuilt.cu
    DEPENDS prebuilt.cu
    VERBATIM)
  list(APPEND images ${image})
endforeach()

# What runs on the stand-in and on hardware alike.
add_library(cuda_common_tests OBJECT graph_test.cpp host_capture_test.cpp module_test.cpp
  native_test.cpp)
add_library(cuda_prebuilt OBJECT prebuilt.cpp ${images})
set_source_files_properties(prebuilt.cpp PROPERTIES
  OBJECT_DEPENDS "${images}"
  COMPILE_DEFINITIONS BACKPLANE_PREBUILT="${CMAKE_CURRENT_BINARY_DIR}/prebuilt")
target_link_libraries(cuda_common_tests PUBLIC test_support backplane_cuda_loader backplane_fashion_model)
backplane_compile_quickly(cuda_common_tests)
set_target_properties(cuda_common_tests PROPERTIES UNITY_BUILD ${BACKPLANE_UNITY_BUILD})

add_test_program(cuda_tests porting_test.cpp standin_code_test.cpp standin_machine_test.cpp
  standin_test.cpp)
target_compile_definitions(cuda_tests PRIVATE
  BACKPLANE_CUDA_STANDIN_DIR="${BACKPLANE_CUDA_STANDIN_DIR}")
target_link_libraries(cuda_tests PRIVATE cuda_common_tests cuda_prebuilt cuda_standin)
add_dependencies(cuda_tests backplane_cuda cuda_standin_all)
# These cases compile kernels, at half a second each, so some of them run here, and in one process.
# `cuda_tests` by itself runs them all.
set(for_each_dtype Program.*_* Fold.*_* Scan.*_* Sort.*_* Scatter.*_* Integers.* Rows.RmsNorm_*)
set(sharing_kernels Prepare.* Launch.* Fence.* Attention.Shapes_f32 Quantized.Q4_K Quantized.An*)
list(TRANSFORM for_each_dtype REPLACE "_\\*$" _f32 OUTPUT_VARIABLE for_one_dtype)
list(TRANSFORM for_one_dtype REPLACE "^Integers.*" Integers.*_i64)
string(JOIN :Cuda left_out ${for_each_dtype} ${sharing_kernels} Attention.* Quantized.*)
string(JOIN :Cuda together ${for_one_dtype} ${sharing_kernels})
discover_tests(cuda_tests TEST_FILTER -Cuda${left_out})
add_test(NAME Conformance.CudaKernels COMMAND cuda_tests --gtest_filter=Cuda${together} --gtest_brief)
set_tests_properties(Conformance.CudaKernels PROPERTIES
  TIMEOUT 400 COST 100 FAIL_REGULAR_EXPRESSION " 0 tests from")

# tests/gpu/run.sh runs it.
add_test_program(cuda_hardware_tests hardware_test.cpp)
target_link_libraries(cuda_hardware_tests PRIVATE cuda_common_tests cuda_prebuilt)
