find_package(CLI11 REQUIRED)
add_executable(stress client.cpp main.cpp preemption.cpp)
target_link_libraries(stress PRIVATE Backplane::backplane toy_backend CLI11::CLI11)
add_dependencies(stress backplane_cpu)
backplane_compile_quickly(stress)
set_target_properties(stress PROPERTIES UNITY_BUILD ${BACKPLANE_UNITY_BUILD})

add_test(NAME Stress COMMAND stress --seed 1 --rounds 30)
set_tests_properties(Stress PROPERTIES TIMEOUT 400 PROCESSORS 2)
