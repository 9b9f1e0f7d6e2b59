#pragma once

#include <array>
#include <backplane/sdk/op.hpp>

namespace backplane::sdk {

/// How a convolution's or a pooling's window moves: height, then width.
struct Window {
  using Pair = std::array<std::int64_t, 2>;

  static Window of_pooling(Op& op) {
    return {pair(op, "window"), pair(op, "stride"), pair(op, "padding")};
  }
  static Window of_convolution(Op& op, const Layout& weights) {
    return {{weights.shape[2], weights.shape[3]},
            pair(op, "stride"),
            pair(op, "padding"),
            pair(op, "dilation"),
            op.attribute("groups")};
  }

  Pair size, stride, padding;
  Pair dilation{1, 1};
  std::int64_t groups = 1;

 private:
  static Pair pair(Op& op, std::string_view name) {
    return {op.attribute(name, 0), op.attribute(name, 1)};
  }
};

/// A convolution or one of its gradients, by the operands' parts in the forward op.
struct Convolution {
  enum Part { x, w, y, bias };

  explicit Convolution(Op& op)
      : written(op.id() == OpId::conv2d                  ? y
                : op.id() == OpId::conv2d_backward_input ? x
                                                         : w) {
    if (written == y) activation = op.activation();
    for (const Part part : {x, w, y})
      operands[part] = part == written ? op.output() : op.input(input_of(part));
    const Operand* given = written == y   ? op.optional_input(2)
                           : written == w ? op.optional_output(1)
                                          : nullptr;
    has_bias = given != nullptr;
    if (has_bias) operands[bias] = *given;
    window = Window::of_convolution(op, operands[w]);
  }

  bp_address address(const bp_launch& launch, Part part) const {
    if (part == bias) return written == y ? launch.inputs[2] : launch.outputs[1];
    return part == written ? launch.outputs[0] : launch.inputs[input_of(part)];
  }
  /// The bias as a view with the shape of `y`.
  Layout spread_bias() const {
    return {operands[bias].dtype, operands[y].shape, {0, operands[bias].strides[0], 0, 0}};
  }

  Part written;  ///< With `w`, the bias is written too.
  std::array<Operand, 4> operands{};
  bool has_bias = false;
  Activation activation = Activation::none;
  Window window{};

 private:
  std::size_t input_of(Part part) const { return part == (written == y ? x : y) ? 0 : 1; }
};

}  // namespace backplane::sdk
