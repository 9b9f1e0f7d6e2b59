cmake_minimum_required(VERSION 3.25)
project(backplane_acme LANGUAGES C)

find_package(Backplane 1 REQUIRED)
backplane_add_plugin(acme acme.c)
set_target_properties(backplane_acme PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)

include(GNUInstallDirs)
install(TARGETS backplane_acme DESTINATION ${CMAKE_INSTALL_LIBDIR}/backplane)
