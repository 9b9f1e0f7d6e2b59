add_executable(backplane_cli
  bench.cpp check_command.cpp check_report.cpp check_server.cpp child.cpp commands.cpp main.cpp new.cpp
  ops_command.cpp)
set_target_properties(backplane_cli PROPERTIES OUTPUT_NAME backplane UNITY_BUILD ${BACKPLANE_UNITY_BUILD})
target_link_libraries(backplane_cli PRIVATE
  Backplane::backplane backplane_conformance CLI11::CLI11 nlohmann_json::nlohmann_json)
backplane_compile_quickly(backplane_cli)
# It times calls of some tens of nanoseconds.
set_source_files_properties(bench.cpp PROPERTIES COMPILE_OPTIONS -O1)

# The templates of `backplane new` are compiled in, so the program needs no data folder.
set(template_files "")
foreach(path README.md c/CMakeLists.txt c/acme.c cpp/CMakeLists.txt cpp/acme.cpp
    kernels/CMakeLists.txt kernels/acme.cpp)
  file(READ ../template/${path} text)
  string(APPEND template_files "{\"${path}\", R\"file(${text})file\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ../template/${path})
endforeach()
configure_file(template_files.hpp.in template_files.hpp @ONLY)
target_include_directories(backplane_cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

install(TARGETS backplane_cli)
