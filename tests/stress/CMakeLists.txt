find_package(CLI11 REQUIRED)
add_executable(stress client.cpp main.cpp preemption.cpp)
target_link_libraries(stress PRIVATE Backplane::backplane toy_backend CLI11::CLI11)
add_dependencies(stress backplane_cpu)
backplane_compile_quickly(stress)
set_target_properties(stress PROPERTIES UNITY_BUILD ${BACKPLANE_UNITY_BUILD})

add_test(NAME Stress COMMAND stress --seed 1 --rounds 60)
set_tests_properties(Stress PROPERTIES TIMEOUT 400 PROCESSORS 2)

add_test_program(deadlock_tests deadlock_test.cpp preemption.cpp)
target_link_libraries(deadlock_tests PRIVATE toy_backend)
discover_tests(deadlock_tests)
