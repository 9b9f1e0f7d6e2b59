# The library of torch_backplane, which pip builds. docs/pytorch.md says how to use it.
cmake_minimum_required(VERSION 3.25)
project(torch-backplane LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter)
# With -E, Python sees the installed packages even from inside pip's isolated build.
execute_process(COMMAND ${Python_EXECUTABLE} -E -c
  "import backplane, torch; print(backplane.install_prefix(), *torch.__path__, torch.__version__, sep=';', end='')"
  OUTPUT_VARIABLE found RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "Install PyTorch and Backplane's Python package first.")
endif()
list(POP_FRONT found backplane_folder torch_folder torch_version)
find_package(Backplane 1.1 REQUIRED PATHS ${backplane_folder} NO_DEFAULT_PATH)

# ATen/NativeMetaFunctions.h would do this, but names headers that PyTorch's wheel lacks.
file(GLOB metas RELATIVE ${torch_folder}/include ${torch_folder}/include/ATen/ops/*_meta.h)
list(TRANSFORM metas REPLACE ".+" "#include <\\0>\n")
list(JOIN metas "" metas)
file(CONFIGURE OUTPUT structured_metas.hpp CONTENT "${metas}")

add_library(torch_backplane MODULE
  src/attention.cpp
  src/autocast.cpp
  src/collectives.cpp
  src/convolution.cpp
  src/copy.cpp
  src/devices.cpp
  src/fallback.cpp
  src/generator.cpp
  src/indexing.cpp
  src/kernel.cpp
  src/memory.cpp
  src/module.cpp
  src/norms.cpp
  src/operands.cpp
  src/optimizers.cpp
  src/pointwise.cpp
  src/pointwise_ops.cpp
  src/products.cpp
  src/random.cpp
  src/reductions.cpp
  src/structured.cpp
  src/views.cpp)
target_include_directories(torch_backplane SYSTEM PRIVATE ${torch_folder}/include ${CMAKE_BINARY_DIR})
target_compile_options(torch_backplane PRIVATE -Wall -Wextra -O1
  # GCC 12 sees these where there are none, in code from PyTorch's headers.
  $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized$<SEMICOLON>-Wno-stringop-overflow>)
target_link_libraries(torch_backplane PRIVATE
  Backplane::backplane ${torch_folder}/lib/libtorch_cpu.so ${torch_folder}/lib/libc10.so)
# Without a run path it gets the copies of those three that Python has loaded, and no others.
# PyTorch's headers take most of the compiler's time, so the sources go in two batches.
option(TORCH_BACKPLANE_UNITY_BUILD "Compile the sources in batches" ON)
set_target_properties(torch_backplane PROPERTIES SKIP_BUILD_RPATH ON CXX_VISIBILITY_PRESET hidden
  UNITY_BUILD ${TORCH_BACKPLANE_UNITY_BUILD} UNITY_BUILD_BATCH_SIZE 12)
if(NOT TORCH_BACKPLANE_UNITY_BUILD)
  target_precompile_headers(torch_backplane PRIVATE
    <ATen/ATen.h> <structured_metas.hpp> <torch/library.h> <backplane/backplane.hpp>)
endif()

file(WRITE ${CMAKE_BINARY_DIR}/torch_version.txt ${torch_version})
install(TARGETS torch_backplane DESTINATION .)
install(FILES ${CMAKE_BINARY_DIR}/torch_version.txt DESTINATION .)
