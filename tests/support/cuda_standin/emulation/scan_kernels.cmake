# Writes OUTPUT, a C++ file that compiles the CUDA file SOURCE for the host and registers its
# kernels. SCANNED is SOURCE as preprocessed with CUDA_STANDIN_SCAN; see emulation.hpp.
file(READ "${SCANNED}" text)
set(space "[ \t\n]")
set(macros "")

string(REGEX MATCHALL "cuda_standin_kernel${space}[^{;]*" kernels "${text}")
foreach(kernel IN LISTS kernels)
  string(REGEX REPLACE "${space}+" " " kernel "${kernel}")
  set(threads "::cuda_standin::max_block_threads")
  if(kernel MATCHES "cuda_standin_bounds (.*) cuda_standin_bounds_end")
    set(threads "${CMAKE_MATCH_1}")
    string(REPLACE "${CMAKE_MATCH_0}" "" kernel "${kernel}")
  endif()
  if(NOT kernel MATCHES "^cuda_standin_kernel ([0-9]+) +void +([A-Za-z0-9_]+) ?(\\(.*\\))")
    message(FATAL_ERROR "${SOURCE}: a kernel must read `extern \"C\" __global__ void "
                        "NAME(PARAMETERS)`, but one reads: ${kernel}")
  endif()
  set(number "${CMAKE_MATCH_1}")
  set(name "${CMAKE_MATCH_2}")
  string(APPEND macros
    "#define CUDA_STANDIN_MARK_${number} void ${name}${CMAKE_MATCH_3}; "
    "[[maybe_unused]] static const bool cuda_standin_registered_${number} = "
    "::cuda_standin::register_kernel("
    "::cuda_standin::code_of<${name}>(\"${name}\", ${threads})); extern \"C\"\n")
endforeach()

# Blocks run one at a time, so a static variable serves as shared memory.
string(REGEX MATCHALL "(static${space}+)?cuda_standin_shared [0-9]+(${space}+static${space})?"
       variables "${text}")
foreach(variable IN LISTS variables)
  string(REGEX MATCH "[0-9]+" number "${variable}")
  set(storage static)
  if(variable MATCHES static)
    set(storage "")
  endif()
  string(APPEND macros "#define CUDA_STANDIN_MARK_${number} ${storage}\n")
endforeach()

file(WRITE "${OUTPUT}" "#include \"emulation/emulation.hpp\"\n${macros}#include \"${SOURCE}\"\n")
file(REMOVE "${SCANNED}")
