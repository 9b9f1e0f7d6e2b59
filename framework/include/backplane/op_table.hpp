/// The 39 ops of version 1.0, as a backend sees them. The table is frozen, since plugins index it
/// and count its rows. A later standard op has no `OpId`, and a backend knows it by its name.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace backplane {

/// A row of `op_table`.
enum class OpId : std::int32_t {
  // clang-format off
  fill, copy, gather_rows, random_uniform, random_normal,
  add, sub, mul, div, min, max, axpby, relu_backward,
  neg, abs, exp, log, sqrt, tanh, sigmoid, relu, gelu,
  sum, mean, reduce_max, reduce_min, argmax,
  matmul,
  conv2d, conv2d_backward_input, conv2d_backward_weight,
  max_pool2d, max_pool2d_backward, avg_pool2d, avg_pool2d_backward,
  softmax, log_softmax, layer_norm, softmax_cross_entropy,
  // clang-format on
};

/// The values of the attribute `activation`.
enum class Activation : std::int64_t { none, relu, tanh, sigmoid, gelu, gelu_tanh };

/// One number, or one for height and one for width.
struct AttributeSpec {
  std::string_view name{};
  std::size_t count = 0;
  std::int64_t default_value = 0;  ///< Of each number.
};

struct OpSpec {
  std::string_view name{};
  std::array<std::string_view, 2> outputs{};  ///< A name that ends in '?' is optional.
  std::array<std::string_view, 4> inputs{};
  std::array<std::string_view, 4> scalars{};
  std::array<AttributeSpec, 6> attributes{};
  /// Whether the first input, or any if the op is element-wise, may be the very same view as an
  /// output of its shape. No other overlap with an output is legal.
  bool in_place = false;
};

namespace detail {
constexpr OpSpec unary_op(std::string_view name) { return {name, {"out"}, {"x"}, {}, {}, true}; }
constexpr OpSpec binary_op(std::string_view name) {
  return {name, {"out"}, {"a", "b"}, {}, {}, true};
}
constexpr OpSpec reduction_op(std::string_view name) { return {name, {"out"}, {"x"}}; }

inline constexpr AttributeSpec activation{"activation", 1, 0}, stride{"stride", 2, 1},
    padding{"padding", 2, 0}, dilation{"dilation", 2, 1}, groups{"groups", 1, 1},
    window{"window", 2, 1};
}  // namespace detail

/// The framework brings operands into one form first, so that a backend needs no axes:
/// - Element-wise inputs, and matmul's bias, have the output's shape; a stride of 0 repeats.
/// - A reduction's output has the input's rank, with size 1 on the axes to reduce.
/// - Matmul's operands have one rank, at least 2, and the same batch sizes.
/// - Softmax and layer norm work along the last axis.
inline constexpr std::array op_table = [] {
  using namespace detail;
  return std::array{
      OpSpec{"fill", {"out"}, {}, {"value"}},
      unary_op("copy"),
      OpSpec{"gather_rows", {"out"}, {"x", "indices"}},
      OpSpec{"random_uniform", {"out"}, {}, {"low", "high", "seed", "counter"}},
      OpSpec{"random_normal", {"out"}, {}, {"mean", "stddev", "seed", "counter"}},
      binary_op("add"),
      binary_op("sub"),
      binary_op("mul"),
      binary_op("div"),
      binary_op("min"),
      binary_op("max"),
      OpSpec{"axpby", {"out"}, {"x", "y"}, {"alpha", "beta"}, {}, true},
      OpSpec{"relu_backward", {"dx"}, {"dy", "y"}, {}, {}, true},
      unary_op("neg"),
      unary_op("abs"),
      unary_op("exp"),
      unary_op("log"),
      unary_op("sqrt"),
      unary_op("tanh"),
      unary_op("sigmoid"),
      unary_op("relu"),
      OpSpec{"gelu", {"out"}, {"x"}, {}, {AttributeSpec{"approximate", 1, 0}}, true},
      reduction_op("sum"),
      reduction_op("mean"),
      reduction_op("reduce_max"),
      reduction_op("reduce_min"),
      reduction_op("argmax"),
      OpSpec{"matmul", {"out"}, {"a", "b", "bias?"}, {"alpha", "beta"}, {activation}},
      OpSpec{"conv2d",
             {"out"},
             {"x", "w", "bias?"},
             {},
             {stride, padding, dilation, groups, activation}},
      OpSpec{"conv2d_backward_input", {"dx"}, {"dy", "w"}, {}, {stride, padding, dilation, groups}},
      OpSpec{"conv2d_backward_weight",
             {"dw", "dbias?"},
             {"dy", "x"},
             {},
             {stride, padding, dilation, groups}},
      OpSpec{"max_pool2d", {"out"}, {"x"}, {}, {window, stride, padding}},
      OpSpec{"max_pool2d_backward", {"dx"}, {"dy", "x"}, {}, {window, stride, padding}},
      OpSpec{"avg_pool2d", {"out"}, {"x"}, {}, {window, stride, padding}},
      OpSpec{"avg_pool2d_backward", {"dx"}, {"dy"}, {}, {window, stride, padding}},
      unary_op("softmax"),
      unary_op("log_softmax"),
      OpSpec{"layer_norm", {"out"}, {"x", "weight?", "bias?"}, {"epsilon"}, {}, true},
      OpSpec{"softmax_cross_entropy",
             {"loss", "dlogits?"},
             {"logits", "labels"},
             {"gradient_scale"},
             {},
             true},
  };
}();

static_assert(op_table.size() == static_cast<std::size_t>(OpId::softmax_cross_entropy) + 1);

constexpr const OpSpec& spec_of(OpId id) { return op_table[static_cast<std::size_t>(id)]; }

}  // namespace backplane
