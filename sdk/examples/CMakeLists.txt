find_package(ZLIB REQUIRED)

# Builds backplane-NAME, with dashes for underscores.
function(backplane_add_example name source)
  string(REPLACE _ - program backplane-${name})
  add_executable(backplane_${name} ${source})
  set_target_properties(backplane_${name} PROPERTIES OUTPUT_NAME ${program})
  target_link_libraries(backplane_${name} PRIVATE Backplane::backplane ${ARGN})
  backplane_compile_quickly(backplane_${name})
endfunction()

backplane_add_example(hello hello.cpp)
backplane_add_example(hello_c hello.c)
set_target_properties(backplane_hello_c PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
backplane_add_example(race race.cpp)
backplane_add_example(custom_op custom_op.cpp)
backplane_add_example(sampler sampler.cpp)
backplane_add_example(conjugate_gradient conjugate_gradient.cpp)
backplane_add_example(optics optics.cpp CLI11::CLI11 nlohmann_json::nlohmann_json)

add_library(backplane_fashion_model STATIC fashion/dataset.cpp fashion/network.cpp fashion/trainer.cpp)
target_include_directories(backplane_fashion_model PUBLIC .)
target_link_libraries(backplane_fashion_model PUBLIC Backplane::backplane PRIVATE ZLIB::ZLIB)

add_library(backplane_fashion_program STATIC fashion/program.cpp)
target_link_libraries(backplane_fashion_program
  PUBLIC backplane_fashion_model PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
backplane_compile_quickly(backplane_fashion_program)

backplane_add_example(fashion fashion/main.cpp backplane_fashion_program)
install(TARGETS backplane_fashion)

# It is not installed: a cluster builds it with its own MPI.
if(BACKPLANE_WITH_MPI)
  find_package(MPI QUIET COMPONENTS C)
endif()
if(BACKPLANE_WITH_MPI AND MPI_C_FOUND)
  backplane_add_example(fashion_mpi fashion/mpi_main.cpp backplane_fashion_program MPI::MPI_C)
  target_compile_definitions(backplane_fashion_mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
else()
  message(STATUS "Leaving out the MPI example: MPI was not found, or BACKPLANE_WITH_MPI is off")
endif()

# Unlike the others, this one links NVIDIA's library, and so starts only where that is.
if(NOT BACKPLANE_NO_CUDA_REASON AND CUDA_cublas_LIBRARY)
  backplane_add_example(cublas cublas.cpp backplane_cuda_headers ${CUDA_cublas_LIBRARY})
endif()
