set(BACKPLANE_PLUGIN_OUTPUT_DIRECTORY ${BACKPLANE_TEST_PLUGIN_DIR})
add_custom_target(test_plugins)

function(add_test_plugin name)
  backplane_add_plugin(${name} ${ARGN})
  backplane_compile_quickly(backplane_${name})
  target_compile_definitions(backplane_${name} PRIVATE NAME=${name} FAULT_${name})
  add_dependencies(test_plugins backplane_${name})
endfunction()

add_test_plugin(toy toy.cpp)
target_link_libraries(backplane_toy PRIVATE toy_backend)

add_test_plugin(flawed flawed.cpp flawed_extensions.cpp flawed_ops.cpp flawed_queues.cpp)
set_target_properties(backplane_flawed PROPERTIES UNITY_BUILD ${BACKPLANE_UNITY_BUILD})
target_compile_definitions(backplane_flawed PRIVATE CPU_PLUGIN="$<TARGET_FILE:backplane_cpu>")
target_link_libraries(backplane_flawed PRIVATE ${CMAKE_DL_LIBS})

# It trains a CNN, so it is optimised. ASan and UBSan see the same primitives in the CPU plugin.
backplane_add_plugin(six six.cpp)
target_compile_options(backplane_six PRIVATE -O2 -ffp-contract=off -fno-sanitize=address,undefined)
add_dependencies(test_plugins backplane_six)

add_test_plugin(lively lively.cpp)
add_test_plugin(oldstrings lively.cpp)
target_compile_definitions(backplane_oldstrings PRIVATE _GLIBCXX_USE_CXX11_ABI=0)

# By hand, as a vendor without CMake might: with no version script, and every symbol visible.
find_program(BACKPLANE_CLANG clang++)
if(BACKPLANE_CLANG)
  set(output ${BACKPLANE_TEST_PLUGIN_DIR}/libbackplane_clang.so)
  add_custom_command(OUTPUT ${output}
    COMMAND ${BACKPLANE_CLANG} -std=c++20 -shared -fPIC -DNAME=clang -I${PROJECT_SOURCE_DIR}/sdk/include
            -I${PROJECT_SOURCE_DIR}/framework/include -MD -MF clang.d
            ${CMAKE_CURRENT_SOURCE_DIR}/lively.cpp -o ${output}
    DEPENDS lively.cpp backplane_lively
    DEPFILE clang.d
    VERBATIM)
  add_custom_target(backplane_clang DEPENDS ${output})
  add_dependencies(test_plugins backplane_clang)
endif()

foreach(name future noentry orphan trap unresolved)
  add_test_plugin(${name} faulty.c)
  set_target_properties(backplane_${name} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
  target_compile_options(backplane_${name} PRIVATE -Wpedantic)
endforeach()

add_test_plugin(deadly deadly.c)
target_link_libraries(backplane_deadly PRIVATE ${CMAKE_DL_LIBS})

# The loader is not told where this is.
add_library(vanished_helper SHARED faulty.c)
target_compile_definitions(vanished_helper PRIVATE FAULT_helper)
target_link_libraries(vanished_helper PRIVATE Backplane::sdk)
set_target_properties(vanished_helper PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/elsewhere)
target_link_libraries(backplane_orphan PRIVATE vanished_helper)
set_target_properties(backplane_orphan PROPERTIES SKIP_BUILD_RPATH ON)
