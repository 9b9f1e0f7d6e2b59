#include "program_properties.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  backplane::fuzz::check_program(backplane::fuzz::words_from({data, size}));
  return 0;
}
