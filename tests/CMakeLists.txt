find_package(GTest REQUIRED CONFIG)
find_package(Python3 REQUIRED COMPONENTS Interpreter)
find_package(nlohmann_json REQUIRED)
include(GoogleTest)

add_library(test_support STATIC support/helpers.cpp support/random_programs.cpp)
target_include_directories(test_support PUBLIC support)
target_link_libraries(test_support PUBLIC backplane_conformance GTest::gmock)
backplane_compile_quickly(test_support)

function(add_test_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE test_support)
  add_dependencies(${name} backplane_cpu)
  backplane_compile_quickly(${name})
  set_target_properties(${name} PROPERTIES
    UNITY_BUILD ${BACKPLANE_UNITY_BUILD} UNITY_BUILD_BATCH_SIZE 6)
endfunction()

function(discover_tests name)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 ${ARGN}
    PROPERTIES TIMEOUT 120)
endfunction()

function(add_python_test file)
  cmake_path(GET file STEM name)
  cmake_path(GET file PARENT_PATH folder)
  add_test(NAME ${name} COMMAND Python3::Interpreter -B -m unittest ${name}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/${folder})
  set_property(TEST ${name} PROPERTY ENVIRONMENT
    PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR}/support BACKPLANE_BUILD=${PROJECT_BINARY_DIR}
    BACKPLANE_LIBDIR=${CMAKE_INSTALL_LIBDIR} BACKPLANE_SANITIZE=${BACKPLANE_SANITIZE}
    BACKPLANE_CXX=${CMAKE_CXX_COMPILER})
  # They are the longest, so they start first.
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 COST 200)
endfunction()

add_subdirectory(abi)
add_python_test(abi/abi_test.py)
add_python_test(framework/floors_test.py)
add_python_test(framework/relocation_test.py)
add_python_test(sdk/check_test.py)
add_python_test(sdk/cli_test.py)
add_python_test(sdk/examples_test.py)
add_python_test(sdk/six_test.py)
# Open MPI itself leaks and races.
if(TARGET backplane_fashion_mpi AND NOT BACKPLANE_SANITIZE)
  add_python_test(sdk/mpi_test.py)
endif()
if(NOT BACKPLANE_NO_OPENCL_REASON)
  add_python_test(plugins/opencl/opencl_test.py)
endif()
# A sanitized library is no product to install or to pack.
if(NOT BACKPLANE_SANITIZE)
  add_python_test(docs/manual_test.py)
  set(cuda_includes "$<$<TARGET_EXISTS:backplane_cuda_headers>:$<TARGET_PROPERTY:backplane_cuda_headers,INTERFACE_INCLUDE_DIRECTORIES>>")
  set_property(TEST manual_test APPEND PROPERTY ENVIRONMENT "CUDA_INCLUDES=$<JOIN:${cuda_includes},:>")
  add_python_test(sdk/install_test.py)
  add_python_test(sdk/kernels_test.py)
  add_python_test(sdk/new_test.py)
  add_python_test(sdk/package_test.py)
  add_python_test(sdk/rust_test.py)
  if(NOT BACKPLANE_NO_CUDA_REASON)
    add_python_test(gpu/rehearsal_test.py)
  endif()
endif()

add_library(toy_backend STATIC support/threaded_backend.cpp support/toy_backend.cpp)
set_target_properties(toy_backend PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(toy_backend PUBLIC support)
target_link_libraries(toy_backend PUBLIC Backplane::sdk)
set(BACKPLANE_TEST_PLUGIN_DIR ${CMAKE_CURRENT_BINARY_DIR}/plugins)
add_subdirectory(support/plugins)

add_test_program(backplane_tests
  framework/config_test.cpp
  framework/cost_test.cpp
  framework/decomposition_test.cpp
  framework/graph_test.cpp
  framework/host_settings_test.cpp
  framework/lifetime_test.cpp
  framework/loading_test.cpp
  framework/memory_test.cpp
  framework/named_op_test.cpp
  framework/ops_test.cpp
  framework/porting_test.cpp
  framework/probe_test.cpp
  framework/program_test.cpp
  framework/property_test.cpp
  framework/selection_test.cpp
  framework/stream_test.cpp
  framework/tracer_test.cpp
  framework/transformer_test.cpp
  framework/validator_test.cpp
  plugins/cpu/cpu_test.cpp
  plugins/cpu/edge_test.cpp
  plugins/cpu/sharing_test.cpp
  framework/c_host_test.cpp
  sdk/conformance_test.cpp
  sdk/op_test.cpp
  sdk/primitives_test.cpp
  ${PROJECT_SOURCE_DIR}/plugins/cpu/system.cpp)
target_include_directories(backplane_tests PRIVATE ${PROJECT_SOURCE_DIR}/plugins/cpu)
target_compile_definitions(backplane_tests PRIVATE
  BACKPLANE_TEST_PLUGIN_DIR="${BACKPLANE_TEST_PLUGIN_DIR}")
target_link_libraries(backplane_tests PRIVATE toy_backend nlohmann_json::nlohmann_json)
add_dependencies(backplane_tests test_plugins)
# The conformance cases of a backend share a process, since starting one costs more than most cases.
discover_tests(backplane_tests TEST_FILTER -On*)
foreach(backend Cpu Minimal Toy OneQueue)
  set(filter On${backend}*)
  # The others leave these long cases to the CPU's kernels, which a sanitizer need see only once.
  if(BACKPLANE_SANITIZE AND NOT backend STREQUAL Cpu)
    string(APPEND filter "-*Program.*_*:*Fold.*_*:*Scan.*_*:*Sort.*_*:*Scatter.*_*:*Attention.*:*Quantized.Q*")
  endif()
  add_test(NAME Conformance.${backend} COMMAND backplane_tests --gtest_filter=${filter} --gtest_brief)
  set_tests_properties(Conformance.${backend} PROPERTIES
    TIMEOUT 400 COST 100 FAIL_REGULAR_EXPRESSION " 0 tests from")
endforeach()

find_package(ZLIB REQUIRED)
add_test_program(fault_tests framework/exit_test.cpp framework/fault_test.cpp
  framework/limits_test.cpp framework/saboteur.cpp framework/shortage_test.cpp)
target_compile_definitions(fault_tests PRIVATE BACKPLANE_TEST_PLUGIN_DIR="${BACKPLANE_TEST_PLUGIN_DIR}")
target_link_libraries(fault_tests PRIVATE toy_backend backplane_fashion_model ZLIB::ZLIB)
add_dependencies(fault_tests backplane_flawed backplane_toy)
discover_tests(fault_tests)

find_package(OpenMP REQUIRED COMPONENTS CXX)
add_library(tbb_claim MODULE plugins/cpu/tbb_claim.cpp)
target_include_directories(tbb_claim SYSTEM PRIVATE $<TARGET_PROPERTY:backplane_cpu,INCLUDE_DIRECTORIES>)
add_test_program(openmp_tests plugins/cpu/openmp_test.cpp)
target_compile_definitions(openmp_tests PRIVATE BACKPLANE_TBB_CLAIM="$<TARGET_FILE:tbb_claim>")
target_link_libraries(openmp_tests PRIVATE OpenMP::OpenMP_CXX)
add_dependencies(openmp_tests tbb_claim)
discover_tests(openmp_tests)

# A sanitizer holds freed memory back, so under one nothing would be flat.
if(NOT BACKPLANE_SANITIZE)
  add_executable(soak benchmarks/soak.cpp)
  target_link_libraries(soak PRIVATE Backplane::backplane Backplane::sdk)
  add_dependencies(soak backplane_cpu backplane_toy)
  foreach(device cpu toy)
    add_test(NAME Soak.${device} COMMAND soak --device ${device} --operations 100000 --opens 500 --wait 0)
    set_tests_properties(Soak.${device} PROPERTIES
      TIMEOUT 400 PROCESSORS 2
      ENVIRONMENT "BACKPLANE_PLUGIN_PATH=${BACKPLANE_TEST_PLUGIN_DIR}")
  endforeach()

  # fuzz/run.sh links and runs these. Here they are only compiled, each entry point under a new name.
  add_library(fuzz_targets OBJECT
    fuzz/config_fuzz.cpp fuzz/dataset_fuzz.cpp fuzz/program_fuzz.cpp fuzz/selector_fuzz.cpp fuzz/size_fuzz.cpp)
  target_include_directories(fuzz_targets PRIVATE ${PROJECT_SOURCE_DIR}/framework/src)
  target_link_libraries(fuzz_targets PRIVATE backplane_fashion_model Backplane::sdk)
  backplane_compile_quickly(fuzz_targets)
  set_target_properties(fuzz_targets PROPERTIES
    UNITY_BUILD ${BACKPLANE_UNITY_BUILD} UNITY_BUILD_UNIQUE_ID LLVMFuzzerTestOneInput)
endif()

add_subdirectory(stress)
add_subdirectory(sweep)
add_subdirectory(benchmarks/peers)
# tests/benchmarks/run.sh builds and runs it.
add_executable(workloads EXCLUDE_FROM_ALL benchmarks/workloads.cpp)
target_link_libraries(workloads PRIVATE Backplane::backplane)

if(NOT BACKPLANE_NO_CUDA_REASON)
  find_package(benchmark REQUIRED)
  add_subdirectory(support/cuda_standin)
  discover_tests(cuda_standin_test)

  add_subdirectory(plugins/cuda)

  # tests/gpu/run.sh runs it.
  add_executable(cuda_benchmark benchmarks/cuda_benchmark.cpp)
  target_link_libraries(cuda_benchmark PRIVATE
    Backplane::backplane backplane_cuda_loader benchmark::benchmark)
endif()
