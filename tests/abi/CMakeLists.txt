# Compiling it is the test.
add_library(abi_layouts OBJECT v1/layouts.cpp v1_1/layouts.cpp v1_1/c_api.cpp)
target_include_directories(abi_layouts PRIVATE ${PROJECT_SOURCE_DIR}/plugins/opencl/include)
target_link_libraries(abi_layouts PRIVATE Backplane::backplane)
target_compile_options(abi_layouts PRIVATE -fno-access-control -Wno-invalid-offsetof)

# It sees no header of today's.
add_library(backplane_frozen MODULE v1/plugin.c)
target_include_directories(backplane_frozen PRIVATE v1)
target_compile_options(backplane_frozen PRIVATE -Wpedantic -Wno-unused-parameter)
set_target_properties(backplane_frozen PROPERTIES
  C_STANDARD 99 C_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
