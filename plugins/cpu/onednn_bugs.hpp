/// The convolutions on which oneDNN is known to crash or to give wrong numbers. tests/sweep looks
/// for more.
#pragma once

#include <backplane/sdk/window.hpp>
#include <string_view>

#include "onednn_call.hpp"

namespace backplane::cpu::onednn {

/// `kernel` is oneDNN's name for the implementation that it has chosen.
inline bool meets_known_bug(const sdk::Convolution& op, std::string_view kernel) {
  using Part = sdk::Convolution::Part;
  const sdk::Window& window = op.window;
  if (op.written == Part::w) {
    // oneDNN's bug 6035, in every version up to 3.13: its copy of `x` overruns a buffer.
    const bool is_strided_1x1 =
        window.size[0] * window.size[1] == 1 && window.stride[0] * window.stride[1] > 1;
    if (is_strided_1x1 && op.operands[Part::w].shape[1] < 16) return true;
    // The AVX-512 kernel of 2.6 and 3.13 gives wrong sums for a strided, dilated window. That has
    // been seen from 15 columns of padding on; any padding is avoided, to be safe.
    return kernel.starts_with("jit:avx512") && window.stride[1] > 1 && window.dilation[1] > 1 &&
           window.padding[1] > 0;
  }
  // A window that hangs over both sides of the image can read outside it. It has been seen from 4
  // columns of padding on, in 2.6 and not in 3.13; 3 columns are avoided too, to be safe.
  const dnnl_version_t& version = *dnnl_version();
  return std::pair(version.major, version.minor) < std::pair(3, 13) && kernel.starts_with("brg") &&
         window.padding[1] >= 3 &&
         (window.size[1] - 1) * window.dilation[1] >= op.operands[Part::x].shape[3];
}

}  // namespace backplane::cpu::onednn
