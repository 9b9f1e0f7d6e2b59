/// Plain data that an accelerator's kernels share with its host code. It compiles as CUDA or HIP
/// device code.
#pragma once

#include <cstdint>

namespace backplane::sdk {

/// `scale` is `alpha * a`.
enum class Binary { none, add, sub, mul, div, min, max, axpby, relu_backward, scale };
enum class Unary { none, neg, abs, exp, log, sqrt, tanh, sigmoid, relu, gelu, gelu_tanh };

/// `unary(binary(a, b))`. One kernel of this form does every element-wise op, and a layer's bias
/// and activation.
struct Formula {
  Binary binary = Binary::none;
  Unary unary = Unary::none;
};

/// Where kernels report numbers that are out of range. Of several, any one may be kept.
struct Fault {
  struct Report {
    std::int64_t happened, value, limit;
  };
  Report index, label;
};

}  // namespace backplane::sdk
