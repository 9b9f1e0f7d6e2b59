# Looks for what the CUDA plugin is compiled with, and sets BACKPLANE_NO_CUDA_REASON if it is missing.
find_package(CUDAToolkit 12.8 QUIET)
find_path(BACKPLANE_CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_path(BACKPLANE_CUBLAS_INCLUDE_DIR cublas_v2.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_path(BACKPLANE_CURAND_INCLUDE_DIR curand.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_path(BACKPLANE_NVRTC_INCLUDE_DIR nvrtc.h HINTS ${CUDAToolkit_INCLUDE_DIRS})

if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  set(BACKPLANE_NO_CUDA_REASON "no CUDA toolkit, 12.8 or later, was found (set CUDAToolkit_ROOT)")
elseif(NOT BACKPLANE_CUBLAS_INCLUDE_DIR OR NOT BACKPLANE_CURAND_INCLUDE_DIR
       OR NOT BACKPLANE_NVRTC_INCLUDE_DIR)
  set(BACKPLANE_NO_CUDA_REASON "the CUDA toolkit lacks the headers of cuBLAS, cuRAND or NVRTC")
elseif(NOT BACKPLANE_CUDNN_INCLUDE_DIR)
  set(BACKPLANE_NO_CUDA_REASON
    "the headers of cuDNN 9 were not found (set BACKPLANE_CUDNN_INCLUDE_DIR)")
else()
  add_library(backplane_cuda_headers INTERFACE)
  target_include_directories(backplane_cuda_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS}
    ${BACKPLANE_CUBLAS_INCLUDE_DIR} ${BACKPLANE_CURAND_INCLUDE_DIR} ${BACKPLANE_CUDNN_INCLUDE_DIR}
    ${BACKPLANE_NVRTC_INCLUDE_DIR})
endif()
