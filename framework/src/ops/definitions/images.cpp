/// Convolution, pooling and their gradients, on images of the shape [N, C, H, W].
#include "ops/definitions/families.hpp"
#include "ops/definitions/image_parts.hpp"

namespace backplane::detail {
namespace {

const Dims& image_shape(Checker& call, std::size_t image) {
  call.expect_rank(image, 4);
  const Dims& shape = call[image].shape;
  if (shape[2] == 0 || shape[3] == 0) refuse(call.name(image), " has no height or no width");
  return shape;
}

/// How often a window that spans `reach` fits along an axis.
std::int64_t window_positions(std::int64_t size, std::int64_t margin, std::int64_t reach,
                              std::int64_t step) {
  const std::int64_t padded = checked_add(size, 2 * margin);
  if (padded < reach)
    refuse("a window that spans ", reach, " does not fit in a padded size of ", padded);
  return (padded - reach) / step + 1;
}

/// The operands are named as in the forward op, whichever of them this op writes.
void check_convolution(Checker& call, std::size_t x, std::size_t w, std::size_t y,
                       std::optional<std::size_t> bias) {
  enum { strides, paddings, dilations, group_counts };
  const Dims& image = image_shape(call, x);
  call.expect_rank(w, 4);
  const Dims& filter = call[w].shape;
  const std::int64_t group_count = call.attribute_within(group_counts, 0, 1);
  if (filter.product() == 0) refuse(call.name(w), " is empty; only the batch may be");
  if (filter[0] % group_count != 0)
    refuse(filter[0], " filters do not divide into ", group_count, " groups");
  if (image[1] != checked_mul(filter[1], group_count)) {
    refuse(call.name(x), " must have ", filter[1] * group_count, " channels, for ", group_count,
           " groups of ", filter[1]);
  }
  Dims result{image[0], filter[0]};
  for (std::size_t i = 0; i < 2; ++i) {
    const std::int64_t reach =
        checked_mul(filter[2 + i] - 1, call.attribute_within(dilations, i, 1)) + 1;
    result.push_back(window_positions(image[2 + i], call.attribute_within(paddings, i, 0), reach,
                                      call.attribute_within(strides, i, 1)));
  }
  call.expect_shape(y, result);
  if (bias) call.expect_shape(*bias, {filter[0]});
}

void check_pooling(Checker& call, std::size_t x, std::size_t y) {
  enum { windows, strides, paddings };
  if (call.attribute(strides).empty()) call.attribute(strides) = call.attribute(windows);
  Dims result = image_shape(call, x);
  for (std::size_t i = 0; i < 2; ++i) {
    const std::int64_t size = call.attribute_within(windows, i, 1);
    result[2 + i] = window_positions(result[2 + i], call.attribute_within(paddings, i, 0, size / 2),
                                     size, call.attribute_within(strides, i, 1));
  }
  call.expect_shape(y, result);
}

}  // namespace

void add_image_ops(Family& all) {
  std::string_view contract =
      "The forward op's x is [N, C, H, W], w [K, C / groups, R, S], bias [K] and out [N, K, P, Q], "
      "and each gradient has the shape of what it is the gradient of. out[n, k, p, q] sums w[k, c, "
      "r, s] * x[n, g + c, p * stride - padding + r * dilation, and so for q], where g is the "
      "first channel of k's group, and x is 0 outside the image. The bias is added before the "
      "activation. Only N may be 0.";
  const auto add = [&](std::string_view name, std::string_view doc, std::vector<Parameter> outputs,
                       std::vector<Parameter> inputs, std::vector<Parameter> attributes,
                       void (*check)(Checker&), void (*decompose)(Decomposition&)) {
    all.push_back({{.name = name,
                    .doc = doc,
                    .contract = contract,
                    .dtypes = numbers,
                    .outputs = std::move(outputs),
                    .inputs = std::move(inputs),
                    .attributes = std::move(attributes)},
                   {.check = check, .inner_rank = 2, .decompose = decompose},
                   floats_to_f32});
  };

  const std::vector<Parameter> sliding{
      attribute("stride", Type::size2d, 1), attribute("padding", Type::size2d, 0),
      attribute("dilation", Type::size2d, 1), attribute("groups", Type::integer, 1)};
  add(
      "conv2d", "Cross-correlates x with the weights w, [K, C / groups, R, S].", {tensor("out")},
      {tensor("x"), tensor("w"), tensor("bias", Parameter::optional)}, sliding,
      [](Checker& call) {
        check_convolution(call, 1, 2, 0, 3);
        check_activation(call, 4);
      },
      decompose_conv2d);
  all.back().attributes.push_back(activation_choice());
  add(
      "conv2d_backward_input", "The gradient of conv2d's x, from dy before any activation.",
      {tensor("dx")}, {tensor("dy"), tensor("w")}, sliding,
      [](Checker& call) { check_convolution(call, 0, 2, 1, std::nullopt); },
      decompose_conv2d_backward_input);
  add(
      "conv2d_backward_weight", "The gradients of conv2d's w and bias.",
      {tensor("dw"), tensor("dbias", Parameter::optional)}, {tensor("dy"), tensor("x")}, sliding,
      [](Checker& call) { check_convolution(call, 3, 0, 2, 1); }, decompose_conv2d_backward_weight);

  contract =
      "The forward op's x is [N, C, H, W] and out [N, C, P, Q], and each gradient has the shape of "
      "what it is the gradient of. Window p starts at row p * stride - padding, and so for q. The "
      "padding is at most half a window, and is never a maximum.";
  const std::vector<Parameter> pooling{{"window", Type::size2d, 0, 2, 1},
                                       {"stride", Type::size2d, 0, std::nullopt, 1},
                                       attribute("padding", Type::size2d, 0)};
  const auto image = [](std::string_view name) { return tensor(name, Parameter::batched); };
  add(
      "max_pool2d", "Each window's largest element. The stride is the window, unless it is given.",
      {image("out")}, {image("x")}, pooling, [](Checker& call) { check_pooling(call, 1, 0); },
      decompose_max_pool2d);
  add(
      "max_pool2d_backward", "Gives each window's gradient to its first maximum, or its last NaN.",
      {image("dx")}, {image("dy"), image("x")}, pooling,
      [](Checker& call) {
        call.expect_shape(0, call[2].shape);
        check_pooling(call, 0, 1);
      },
      decompose_max_pool2d_backward);
  add(
      "avg_pool2d", "Each window's mean. Padding counts as zeros.", {image("out")}, {image("x")},
      pooling, [](Checker& call) { check_pooling(call, 1, 0); }, decompose_avg_pool2d);
  all.back().dtypes = floats;
  add(
      "avg_pool2d_backward", "The gradient of avg_pool2d's x.", {image("dx")}, {image("dy")},
      pooling, [](Checker& call) { check_pooling(call, 0, 1); }, decompose_avg_pool2d_backward);
  all.back().dtypes = floats;
}

}  // namespace backplane::detail
