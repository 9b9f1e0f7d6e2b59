#include "prebuilt.hpp"

#define BACKPLANE_EMBED(format)                                                         \
  asm(".pushsection .rodata\n" #format                                                  \
      "_begin:\n"                                                                       \
      ".incbin \"" BACKPLANE_PREBUILT "." #format "\"\n" #format "_end:\n.popsection"); \
  extern "C" [[gnu::visibility("hidden")]] const char format##_begin[], format##_end[]; \
  const std::string_view backplane::test::prebuilt_##format(format##_begin, format##_end)

BACKPLANE_EMBED(fatbin);
BACKPLANE_EMBED(cubin);
BACKPLANE_EMBED(ptx);
