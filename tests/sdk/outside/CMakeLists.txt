# A user's project: a host and a plugin, built against an install.
cmake_minimum_required(VERSION 3.25)
project(Outside CXX)

find_package(Backplane 1.0 REQUIRED)
add_executable(host host.cpp)
target_link_libraries(host PRIVATE Backplane::backplane)

backplane_add_plugin(outside ${PLUGIN_SOURCE})
target_compile_definitions(backplane_outside PRIVATE NAME=outside)

find_package(spdlog REQUIRED)
add_executable(logging_host logging_host.cpp)
target_link_libraries(logging_host PRIVATE Backplane::backplane spdlog::spdlog)
set_target_properties(logging_host PROPERTIES ENABLE_EXPORTS ON)
