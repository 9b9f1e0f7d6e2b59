/// prebuilt.cu, as nvcc compiled it. The cubin is for sm_90, and the others run on any GPU.
#pragma once

#include <string_view>

namespace backplane::test {

extern const std::string_view prebuilt_fatbin, prebuilt_cubin, prebuilt_ptx;

}  // namespace backplane::test
