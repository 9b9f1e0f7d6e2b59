add_executable(backplane_cli commands.cpp main.cpp)
set_target_properties(backplane_cli PROPERTIES OUTPUT_NAME backplane)
target_compile_definitions(backplane_cli PRIVATE BACKPLANE_VERSION="${PROJECT_VERSION}")
target_link_libraries(backplane_cli PRIVATE
  Backplane::backplane backplane_conformance CLI11::CLI11 nlohmann_json::nlohmann_json)
backplane_compile_quickly(backplane_cli)
install(TARGETS backplane_cli)
