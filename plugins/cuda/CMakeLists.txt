set(BACKPLANE_CUDA_ARCHITECTURES "75;80;90;100;120" CACHE STRING
  "GPUs to compile kernels for, oldest first. Any later one compiles the first one's PTX as it loads")

# Finding NVIDIA's libraries and the embedded kernels. It takes only NVIDIA's headers: the libraries
# are loaded at run time, and may be missing.
add_library(backplane_cuda_loader STATIC api.cpp library.cpp module.cpp)
set_target_properties(backplane_cuda_loader PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(backplane_cuda_loader INTERFACE .)
target_link_libraries(backplane_cuda_loader PUBLIC Backplane::sdk backplane_cuda_headers ${CMAKE_DL_LIBS})

backplane_add_plugin(cuda
  binary.cpp
  capture.cpp
  compiler.cpp
  context.cpp
  convert.cpp
  convolution.cpp
  data.cpp
  devices.cpp
  dnn.cpp
  elementwise.cpp
  extension.cpp
  host_module.cpp
  matmul.cpp
  pooling.cpp
  portable.cpp
  queue.cpp
  reduction.cpp
  rows.cpp)
target_link_libraries(backplane_cuda PRIVATE backplane_cuda_loader)
set_target_properties(backplane_cuda PROPERTIES UNITY_BUILD ${BACKPLANE_UNITY_BUILD})
# It mostly writes sources, and takes long to optimise.
set_source_files_properties(portable.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
install(TARGETS backplane_cuda DESTINATION ${CMAKE_INSTALL_LIBDIR}/backplane)

# CMake 3.25 cannot compile CUDA as C++20, so nvcc is called directly. module.cpp embeds the results.
foreach(architecture IN LISTS BACKPLANE_CUDA_ARCHITECTURES)
  list(APPEND codes -gencode=arch=compute_${architecture},code=sm_${architecture})
endforeach()
list(GET BACKPLANE_CUDA_ARCHITECTURES 0 oldest)
list(APPEND codes -gencode=arch=compute_${oldest},code=compute_${oldest})
if(CMAKE_COMPILE_WARNING_AS_ERROR)
  list(APPEND codes --Werror=all-warnings)
endif()
foreach(family data elementwise pooling reduction rows)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/kernels/${family}.cu)
  set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/${family}.fatbin)
  add_custom_command(OUTPUT ${fatbin}
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -fatbin -std=c++20 ${codes} -Xfatbin=-compress-all
            "-I$<JOIN:$<TARGET_PROPERTY:Backplane::sdk,INTERFACE_INCLUDE_DIRECTORIES>,;-I>"
            -MD -MF ${fatbin}.d -o ${fatbin} ${source}
    DEPENDS ${source}
    DEPFILE ${fatbin}.d
    COMMENT "Compiling the CUDA kernels of ${family}.cu"
    COMMAND_EXPAND_LISTS VERBATIM)
  list(APPEND fatbins ${fatbin})
endforeach()
target_sources(backplane_cuda_loader PRIVATE ${fatbins})
list(JOIN BACKPLANE_CUDA_ARCHITECTURES , architectures)
target_compile_definitions(backplane_cuda PRIVATE BACKPLANE_ARCHITECTURES=${architectures})
set_source_files_properties(module.cpp PROPERTIES
  OBJECT_DEPENDS "${fatbins}"
  COMPILE_DEFINITIONS BACKPLANE_FATBIN_FOLDER="${CMAKE_CURRENT_BINARY_DIR}")
