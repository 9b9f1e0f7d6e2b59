find_package(ZLIB REQUIRED)

add_executable(backplane_hello hello.cpp)
set_target_properties(backplane_hello PROPERTIES OUTPUT_NAME backplane-hello)
target_link_libraries(backplane_hello PRIVATE Backplane::backplane)

add_library(fashion STATIC fashion/dataset.cpp fashion/network.cpp fashion/trainer.cpp)
target_include_directories(fashion PUBLIC .)
target_link_libraries(fashion PUBLIC Backplane::backplane PRIVATE ZLIB::ZLIB)

add_executable(backplane_fashion fashion/main.cpp)
set_target_properties(backplane_fashion PROPERTIES OUTPUT_NAME backplane-fashion)
target_link_libraries(backplane_fashion PRIVATE fashion CLI11::CLI11 nlohmann_json::nlohmann_json)
backplane_compile_quickly(backplane_fashion)
install(TARGETS backplane_fashion)

# Unlike the others, this one links NVIDIA's library, and so starts only where that is.
if(NOT BACKPLANE_NO_CUDA_REASON AND CUDA_cublas_LIBRARY)
  add_executable(backplane_cublas cublas.cpp)
  set_target_properties(backplane_cublas PROPERTIES OUTPUT_NAME backplane-cublas)
  target_link_libraries(backplane_cublas PRIVATE
    Backplane::backplane backplane_cuda_headers ${CUDA_cublas_LIBRARY})
endif()
