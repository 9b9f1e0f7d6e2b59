find_package(CLI11 REQUIRED)
add_executable(sweep images.cpp main.cpp products.cpp trial.cpp)
target_link_libraries(sweep PRIVATE backplane_conformance CLI11::CLI11)
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
add_dependencies(sweep backplane_cpu)

# oneDNN takes the best of these that the processor has, so without AVX-512 two runs are alike but
# for their seeds.
set(seed 1)
foreach(instructions IN ITEMS AVX512_CORE AVX2 SSE41)
  add_test(NAME Sweep.${instructions} COMMAND sweep --seed ${seed} --calls 250 --terms 5e8)
  add_test(NAME Sweep.${instructions}.Borders COMMAND sweep --seed ${seed} --calls 1500 --borders)
  set_tests_properties(Sweep.${instructions} Sweep.${instructions}.Borders PROPERTIES
    TIMEOUT 400 ENVIRONMENT DNNL_MAX_CPU_ISA=${instructions})
  math(EXPR seed "${seed} + 1000")
endforeach()
