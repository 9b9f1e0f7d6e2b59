# Test-only stand-ins for NVIDIA's libraries; see include/cuda_standin.hpp. Never installed.
# Needs find_package(CUDAToolkit), for the headers only.
set(BACKPLANE_CUDA_STANDIN_DIR ${PROJECT_BINARY_DIR}/tests/cuda_standin
    CACHE INTERNAL "The folder of the CUDA stand-in libraries")

find_package(Boost 1.74 REQUIRED CONFIG)
find_package(Threads REQUIRED)
# By file, because Boost's targets are static or shared for the whole project.
find_library(BACKPLANE_BOOST_CONTEXT NAMES libboost_context.a boost_context
             HINTS ${Boost_DIR}/../.. REQUIRED)
mark_as_advanced(BACKPLANE_BOOST_CONTEXT)

# A library in the stand-in folder. It is never unloaded, since queued work points into its code.
function(cuda_standin_library target)
  add_library(${target} SHARED ${ARGN})
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_include_directories(${target} SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_compile_options(${target} PRIVATE -O2)
  target_link_options(${target} PRIVATE LINKER:-z,nodelete)
  set_target_properties(${target} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY $<1:${BACKPLANE_CUDA_STANDIN_DIR}>
    CXX_VISIBILITY_PRESET default
    UNITY_BUILD "${BACKPLANE_UNITY_BUILD}"
    UNITY_BUILD_BATCH_SIZE 0
    BUILD_WITH_INSTALL_RPATH ON
    INSTALL_RPATH $ORIGIN)
endfunction()

# The target cuda_standin_<name>, built as lib<name>.so.<version>.
function(cuda_standin_vendor_library name version)
  cuda_standin_library(cuda_standin_${name} ${ARGN})
  target_link_libraries(cuda_standin_${name} PRIVATE cuda_standin)
  set_target_properties(cuda_standin_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version})
  add_dependencies(cuda_standin_all cuda_standin_${name})
endfunction()

# Compiles CUDA SOURCES for the host into `target`; their kernels register when it is loaded.
function(cuda_standin_add_kernels target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;INCLUDES")
  set(root ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  set(includes ${root} ${arg_INCLUDES})
  list(TRANSFORM includes PREPEND -I OUTPUT_VARIABLE scan_flags)
  foreach(folder IN LISTS CUDAToolkit_INCLUDE_DIRS)
    if(NOT folder IN_LIST CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES)
      list(APPEND scan_flags -isystem ${folder})
    endif()
  endforeach()
  # TSan cannot follow the fibers. A misaligned access traps, unless UBSan is there to report it.
  set(options -O2 -fvisibility=hidden -fno-strict-aliasing -Wno-unknown-pragmas -fno-sanitize=thread)
  if(NOT BACKPLANE_SANITIZE MATCHES undefined)
    list(APPEND options -fsanitize=alignment -fsanitize-undefined-trap-on-error)
  endif()
  foreach(source IN LISTS arg_SOURCES)
    cmake_path(GET source STEM stem)
    set(output ${CMAKE_CURRENT_BINARY_DIR}/${target}_${stem}.cpp)
    add_custom_command(OUTPUT ${output}
      COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -E -P -x c++ -DCUDA_STANDIN_SCAN ${scan_flags}
              -include ${root}/emulation/emulation.hpp -MMD -MF ${output}.d -MT ${output}
              ${source} -o ${output}.ii
      COMMAND ${CMAKE_COMMAND} -DSOURCE=${source} -DSCANNED=${output}.ii -DOUTPUT=${output}
              -P ${root}/emulation/scan_kernels.cmake
      DEPENDS ${source} ${root}/emulation/scan_kernels.cmake
      DEPFILE ${output}.d
      COMMENT "Finding the kernels of ${stem}.cu"
      VERBATIM)
    target_sources(${target} PRIVATE ${output})
    set_source_files_properties(${output} PROPERTIES
      COMPILE_OPTIONS "${options}" INCLUDE_DIRECTORIES "${includes}" SKIP_UNITY_BUILD_INCLUSION ON)
  endforeach()
endfunction()

cuda_standin_library(cuda_standin
  core/call.cpp core/capture.cpp core/control.cpp core/fiber.cpp core/grid.cpp core/kernel_table.cpp
  core/machine.cpp core/memory.cpp core/numeric.cpp core/queue.cpp core/settings.cpp core/tool.cpp)
target_include_directories(cuda_standin PUBLIC include)
target_link_libraries(cuda_standin PRIVATE Boost::headers ${BACKPLANE_BOOST_CONTEXT} Threads::Threads)
target_link_options(cuda_standin PRIVATE LINKER:--exclude-libs,libboost_context.a)
set_source_files_properties(core/fiber.cpp core/grid.cpp PROPERTIES
  COMPILE_OPTIONS -fno-sanitize=thread SKIP_UNITY_BUILD_INCLUSION ON)
# These loops touch only ranges that were checked when the work was queued.
set_source_files_properties(core/numeric.cpp PROPERTIES
  COMPILE_OPTIONS "-ftree-vectorize;-fno-sanitize=all" SKIP_UNITY_BUILD_INCLUSION ON)

add_custom_target(cuda_standin_all)
cuda_standin_vendor_library(cudart ${CUDAToolkit_VERSION_MAJOR}
  cudart/contexts.cpp cudart/devices.cpp cudart/errors.cpp cudart/graphs.cpp cudart/launch.cpp
  cudart/memory.cpp cudart/modules.cpp cudart/streams.cpp)
target_compile_definitions(cuda_standin_cudart PRIVATE
  CUDA_STANDIN_PTXAS="${CUDAToolkit_BIN_DIR}/ptxas")

cuda_standin_vendor_library(nvrtc ${CUDAToolkit_VERSION_MAJOR} nvrtc/host_build.cpp nvrtc/programs.cpp)
target_link_libraries(cuda_standin_nvrtc PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(cuda_standin_nvrtc PRIVATE
  CUDA_STANDIN_REAL_NVRTC="${CUDA_nvrtc_LIBRARY}"
  CUDA_STANDIN_COMPILER="${CMAKE_CXX_COMPILER}"
  CUDA_STANDIN_SOURCES="${CMAKE_CURRENT_SOURCE_DIR}"
  CUDA_STANDIN_HEADERS="${BACKPLANE_NVRTC_INCLUDE_DIR}"
  CUDA_STANDIN_CORE="$<TARGET_FILE:cuda_standin>")
cmake_path(GET CUDA_nvrtc_LIBRARY PARENT_PATH nvrtc_folder)
file(GLOB builtins RELATIVE ${nvrtc_folder} ${nvrtc_folder}/libnvrtc-builtins.so.*)
file(MAKE_DIRECTORY ${BACKPLANE_CUDA_STANDIN_DIR})
foreach(name IN LISTS builtins)
  file(CREATE_LINK ${nvrtc_folder}/${name} ${BACKPLANE_CUDA_STANDIN_DIR}/${name} SYMBOLIC)
endforeach()

cuda_standin_vendor_library(cublas ${CUDAToolkit_VERSION_MAJOR} cublas/handles.cpp cublas/products.cpp)
cuda_standin_vendor_library(cublasLt ${CUDAToolkit_VERSION_MAJOR} cublas/lt.cpp)
cuda_standin_vendor_library(curand 10 curand/generators.cpp)
target_include_directories(cuda_standin_curand PRIVATE $<TARGET_PROPERTY:Backplane::sdk,INTERFACE_INCLUDE_DIRECTORIES>)
cuda_standin_vendor_library(cudnn 9
  cudnn/convolution.cpp cudnn/convolve.cpp cudnn/descriptors.cpp cudnn/handles.cpp)
set(parts graph ops cnn)
foreach(part IN LISTS parts)
  list(FIND parts ${part} number)
  cuda_standin_vendor_library(cudnn_${part} 9 cudnn/part.cpp)
  target_compile_definitions(cuda_standin_cudnn_${part} PRIVATE CUDA_STANDIN_PART=${number})
endforeach()

file(GLOB plugin_kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/plugins/cuda/kernels/*.cu)
cuda_standin_add_kernels(cuda_standin_cudart
  SOURCES ${plugin_kernels} ${PROJECT_SOURCE_DIR}/tests/plugins/cuda/prebuilt.cu
  INCLUDES ${PROJECT_SOURCE_DIR}/plugins/cuda ${PROJECT_SOURCE_DIR}/sdk/include
           ${PROJECT_SOURCE_DIR}/framework/include)

# A program of its own, because it links libraries that have NVIDIA's sonames.
if(TARGET GTest::gtest_main)
  add_executable(cuda_standin_test
    test/standin_test.cpp test/kernel_test.cpp test/library_test.cpp test/capture_test.cpp)
  cuda_standin_add_kernels(cuda_standin_test SOURCES ${CMAKE_CURRENT_SOURCE_DIR}/test/sample.cu)
  target_include_directories(cuda_standin_test PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_include_directories(cuda_standin_test SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(cuda_standin_test PRIVATE GTest::gtest_main cuda_standin cuda_standin_cudart
    cuda_standin_cublas cuda_standin_cudnn cuda_standin_curand ${CMAKE_DL_LIBS})
  # An RPATH, unlike a RUNPATH, comes before a toolkit in LD_LIBRARY_PATH.
  target_link_options(cuda_standin_test PRIVATE LINKER:--disable-new-dtags)
  set_target_properties(cuda_standin_test PROPERTIES
    UNITY_BUILD "${BACKPLANE_UNITY_BUILD}" BUILD_RPATH_USE_ORIGIN ON)
  add_dependencies(cuda_standin_test cuda_standin_all)
endif()
