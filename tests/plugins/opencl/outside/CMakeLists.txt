# A host that makes OpenCL calls of its own, and drivers that fall short, built against an install.
cmake_minimum_required(VERSION 3.25)
project(OpenCLHost C CXX)

find_package(Backplane 1.0 REQUIRED)
find_package(OpenCL REQUIRED)
find_package(CLBlast CONFIG REQUIRED)
add_compile_definitions(CL_TARGET_OPENCL_VERSION=120)
add_executable(host host.cpp)
target_link_libraries(host PRIVATE Backplane::backplane OpenCL::OpenCL clblast)

add_library(failing_driver MODULE failing_driver.c)
target_include_directories(failing_driver PRIVATE ${OpenCL_INCLUDE_DIRS})

add_library(embedded_claim MODULE embedded_claim.c)
target_link_libraries(embedded_claim PRIVATE OpenCL::OpenCL ${CMAKE_DL_LIBS})
