find_package(ZLIB REQUIRED)

# Builds backplane-NAME, with dashes for underscores.
function(add_example name source)
  string(REPLACE _ - program backplane-${name})
  add_executable(backplane_${name} ${source})
  set_target_properties(backplane_${name} PROPERTIES OUTPUT_NAME ${program})
  target_link_libraries(backplane_${name} PRIVATE Backplane::backplane ${ARGN})
  backplane_compile_quickly(backplane_${name})
endfunction()

add_example(hello hello.cpp)
add_example(race race.cpp)
add_example(custom_op custom_op.cpp)
add_example(optics optics.cpp CLI11::CLI11 nlohmann_json::nlohmann_json)

add_library(fashion STATIC fashion/dataset.cpp fashion/network.cpp fashion/trainer.cpp)
target_include_directories(fashion PUBLIC .)
target_link_libraries(fashion PUBLIC Backplane::backplane PRIVATE ZLIB::ZLIB)

add_example(fashion fashion/main.cpp fashion CLI11::CLI11 nlohmann_json::nlohmann_json)
install(TARGETS backplane_fashion)

# Unlike the others, this one links NVIDIA's library, and so starts only where that is.
if(NOT BACKPLANE_NO_CUDA_REASON AND CUDA_cublas_LIBRARY)
  add_example(cublas cublas.cpp backplane_cuda_headers ${CUDA_cublas_LIBRARY})
endif()
