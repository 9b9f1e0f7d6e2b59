cmake_minimum_required(VERSION 3.25)
project(backplane_acme LANGUAGES CXX)

find_package(Backplane 1 REQUIRED)
backplane_add_plugin(acme acme.cpp)
target_link_libraries(backplane_acme PRIVATE ${CMAKE_DL_LIBS})

include(GNUInstallDirs)
install(TARGETS backplane_acme DESTINATION ${CMAKE_INSTALL_LIBDIR}/backplane)
