# The package is an install prefix: the module lies beside bin/, include/ and lib/.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
  OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind REQUIRED CONFIG)
find_package(Boost 1.74 REQUIRED CONFIG)

nanobind_add_module(_core STABLE_ABI NB_DOMAIN backplane NB_SUPPRESS_WARNINGS
  src/device.cpp
  src/dlpack.cpp
  src/graph.cpp
  src/indexing.cpp
  src/interpreter.cpp
  src/module.cpp
  src/ops.cpp
  src/programs.cpp
  src/registry.cpp
  src/standard_ops.cpp
  src/stream.cpp
  src/tensor.cpp
  src/transfer.cpp
  src/values.cpp)
get_target_property(nanobind_library _core LINK_LIBRARIES)
list(FILTER nanobind_library INCLUDE REGEX "^nanobind")
target_compile_options(${nanobind_library} PRIVATE -w)
target_link_libraries(_core PRIVATE Backplane::backplane Boost::headers)
set(package ${CMAKE_CURRENT_BINARY_DIR}/backplane)
set_target_properties(_core PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${package}
  INSTALL_RPATH "$ORIGIN/${CMAKE_INSTALL_LIBDIR}"
  UNITY_BUILD ${BACKPLANE_UNITY_BUILD} UNITY_BUILD_BATCH_SIZE 0)
install(TARGETS _core DESTINATION .)

# The stubs are read off the module, which must have its full name for that.
file(CONFIGURE OUTPUT ${package}/__init__.py CONTENT "")
nanobind_add_stub(backplane_stubs MODULE backplane._core RECURSIVE
  OUTPUT ${package}/_core/__init__.pyi ${package}/_core/math.pyi ${package}/_core/ops.pyi
  PYTHON_PATH ${CMAKE_CURRENT_BINARY_DIR} DEPENDS _core)
install(DIRECTORY ${package}/_core DESTINATION .)

# So are the standard ops, as Python functions.
add_custom_command(OUTPUT ${package}/_standard_ops.py
  COMMAND ${CMAKE_COMMAND} -E env PYTHONPATH=${CMAKE_CURRENT_BINARY_DIR}
    ${Python_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/src/write_ops.py ${package}/_standard_ops.py
  DEPENDS _core src/write_ops.py VERBATIM)
add_custom_target(backplane_python_ops ALL DEPENDS ${package}/_standard_ops.py)
install(FILES ${package}/_standard_ops.py DESTINATION .)
