/// Every standard op in f32 beside PyTorch's eager kernels, called from C++ and into a given output
/// where they take one.
#include <ATen/ops/_log_softmax.h>
#include <ATen/ops/_log_softmax_backward_data.h>
#include <ATen/ops/_softmax.h>
#include <ATen/ops/abs.h>
#include <ATen/ops/add.h>
#include <ATen/ops/amax.h>
#include <ATen/ops/amin.h>
#include <ATen/ops/argmax.h>
#include <ATen/ops/avg_pool2d.h>
#include <ATen/ops/avg_pool2d_backward.h>
#include <ATen/ops/clamp_min.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>
#include <ATen/ops/div.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/exp.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/index_select.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/log.h>
#include <ATen/ops/max_pool2d.h>
#include <ATen/ops/max_pool2d_with_indices.h>
#include <ATen/ops/max_pool2d_with_indices_backward.h>
#include <ATen/ops/maximum.h>
#include <ATen/ops/mean.h>
#include <ATen/ops/minimum.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/neg.h>
#include <ATen/ops/nll_loss_backward.h>
#include <ATen/ops/nll_loss_forward.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/sigmoid.h>
#include <ATen/ops/sqrt.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/sub.h>
#include <ATen/ops/sum.h>
#include <ATen/ops/tanh.h>
#include <ATen/ops/threshold_backward.h>

#include "torch_tensors.hpp"

namespace backplane::bench {
namespace {

/// The operands of one case. PyTorch's side gives its result, in `z` or in a tensor of its own.
struct Bench {
  Shared random(const Dims& shape) const { return Shared(random_tensor(s, shape)); }
  Shared indices(std::int64_t count, std::int64_t limit) const {
    const Tensor made = s.empty({count}, DType::i64);
    ops::random_uniform(s, made, {.high = static_cast<double>(limit)});
    return Shared(made);
  }
  void set_output(const Tensor& tensor) { z = at::empty_like(Shared(out = tensor).theirs); }
  void set_output(const Dims& shape) { set_output(random_tensor(s, shape)); }

  template <class Ours, class Theirs>
  Sides sides(Ours ours, Theirs theirs, bool is_random = false) const {
    const auto check = [=, result = Shared(out)]() mutable {
      ours();
      const auto summary = [&](const at::Tensor& values) {
        return (is_random ? at::stack({values.mean(), values.std()}) : values)
            .to(at::kFloat)
            .contiguous();
      };
      const at::Tensor got = summary(result.theirs);
      const at::Tensor expected = summary(theirs());
      expect_close(span_of(got), span_of(expected),
                   is_random ? 6 / std::sqrt(result.ours.count()) : 2e-4);
    };
    return {repeat(ours), {repeat(theirs)}, check};
  }

  Stream s = cpu_stream();
  Tensor out;
  at::Tensor z;
};

struct Size {
  const char* name;
  std::int64_t rows, columns;  ///< Of a matrix.
  std::int64_t cube;           ///< Of a matmul.
  Dims image;
};
const Size sizes[] = {{"small", 8, 16, 16, {1, 4, 8, 8}},
                      {"medium", 256, 256, 256, {8, 32, 28, 28}},
                      {"large", 2048, 4096, 1024, {16, 64, 56, 56}}};

void add_op(const std::string& name, const std::function<Sides(Bench&, const Size&)>& make) {
  for (const Size& size : sizes) {
    compare("ops/" + name + " " + size.name, [=, &size] {
      Bench bench;
      return make(bench, size);
    });
  }
}

/// `s` and `out` are ours, and `z` PyTorch's output. Both may use the operands that are in scope.
#define SIDES(our_call, their_call, ...)                                                     \
  bench.sides([=, s = bench.s, out = bench.out] { our_call; },                               \
              [=, z = bench.z]() mutable -> at::Tensor { return their_call; } __VA_OPT__(, ) \
                                             __VA_ARGS__)

/// On the matrices `a` and `b`, of which `b` is positive.
#define MATRIX_OP(name, output, our_call, ...)                     \
  add_op(name, [](Bench& bench, const Size& size) {                \
    const Dims shape{size.rows, size.columns};                     \
    const Shared a = bench.random(shape);                          \
    const Shared b = bench.random(shape);                          \
    ops::random_uniform(bench.s, b.ours, {.low = 0.5, .high = 2}); \
    bench.set_output(output);                                      \
    return SIDES(our_call, __VA_ARGS__);                           \
  })
#define UNARY(name, x, their_name) \
  MATRIX_OP(#name, shape, ops::name(s, out, x.ours), at::their_name(z, x.theirs))
#define BINARY(name, their_name) \
  MATRIX_OP(#name, shape, ops::name(s, out, a.ours, b.ours), at::their_name(z, a.theirs, b.theirs))
#define REDUCTION(label, name, their_name)                                    \
  MATRIX_OP(label, Dims{size.rows}, ops::name(s, out, a.ours, {.axes = {1}}), \
            at::their_name(z, a.theirs, {1}))

void add_data_ops() {
  MATRIX_OP("fill", shape, ops::fill(s, out, 2), z.fill_(2));
  MATRIX_OP("copy", shape, ops::copy(s, out, a.ours), z.copy_(a.theirs));
  MATRIX_OP("random_uniform", shape, ops::random_uniform(s, out), z.uniform_(), true);
  MATRIX_OP("random_normal", shape, ops::random_normal(s, out), z.normal_(), true);
  add_op("copy transposed", [](Bench& bench, const Size& size) {
    const Shared a(random_tensor(bench.s, {size.columns, size.rows}).transpose());
    bench.set_output(a.ours.shape());
    return SIDES(ops::copy(s, out, a.ours), z.copy_(a.theirs));
  });
  add_op("gather_rows", [](Bench& bench, const Size& size) {
    const Shared a = bench.random({size.rows, size.columns});
    const Shared rows = bench.indices(size.rows, size.rows);
    bench.set_output(a.ours.shape());
    return SIDES(ops::gather_rows(s, out, a.ours, rows.ours),
                 at::index_select_out(z, a.theirs, 0, rows.theirs));
  });
}

void add_elementwise_ops() {
  BINARY(add, add_out);
  BINARY(sub, sub_out);
  BINARY(mul, mul_out);
  BINARY(div, div_out);
  BINARY(min, minimum_out);
  BINARY(max, maximum_out);
  MATRIX_OP("axpby", shape, ops::axpby(s, out, a.ours, b.ours, {1, 3}),
            at::add_out(z, a.theirs, b.theirs, 3));
  MATRIX_OP("relu_backward", shape, ops::relu_backward(s, out, b.ours, a.ours),
            at::threshold_backward_out(z, b.theirs, a.theirs, 0));
  MATRIX_OP("relu", shape, ops::relu(s, out, a.ours), at::clamp_min_out(z, a.theirs, 0));
  UNARY(neg, a, neg_out);
  UNARY(abs, a, abs_out);
  UNARY(exp, a, exp_out);
  UNARY(log, b, log_out);
  UNARY(sqrt, b, sqrt_out);
  UNARY(tanh, a, tanh_out);
  UNARY(sigmoid, a, sigmoid_out);
  UNARY(gelu, a, gelu_out);
}

void add_row_ops() {
  REDUCTION("sum", sum, sum_out);
  REDUCTION("mean", mean, mean_out);
  REDUCTION("reduce_max", max, amax_out);
  REDUCTION("reduce_min", min, amin_out);
  MATRIX_OP("sum of columns", Dims{size.columns}, ops::sum(s, out, a.ours, {.axes = {0}}),
            at::sum_out(z, a.theirs, {0}));
  MATRIX_OP("argmax", bench.s.empty({size.rows}, DType::i64),
            ops::argmax(s, out, a.ours, {.axes = {1}}), at::argmax_out(z, a.theirs, 1));
  MATRIX_OP("softmax", shape, ops::softmax(s, out, a.ours),
            at::_softmax_out(z, a.theirs, 1, false));
  MATRIX_OP("log_softmax", shape, ops::log_softmax(s, out, a.ours),
            at::_log_softmax_out(z, a.theirs, 1, false));
  add_op("layer_norm", [](Bench& bench, const Size& size) {
    const Shared a = bench.random({size.rows, size.columns});
    const Shared w = bench.random({size.columns});
    const Shared b = bench.random({size.columns});
    const ops::LayerNormOptions options{w.ours, b.ours};
    bench.set_output(a.ours.shape());
    return SIDES(ops::layer_norm(s, out, a.ours, options),
                 at::layer_norm(a.theirs, {size.columns}, w.theirs, b.theirs));
  });
  add_op("softmax_cross_entropy", [](Bench& bench, const Size& size) {
    const Shared a = bench.random({size.rows, size.columns});
    const Shared labels = bench.indices(size.rows, size.columns);
    const Tensor losses = bench.s.empty({size.rows});
    bench.set_output(a.ours.shape());
    const auto gradient = [=, ones = at::ones({size.rows}), logs = at::empty_like(a.theirs),
                           spare = at::empty_like(a.theirs)](at::Tensor& z) mutable {
      at::_log_softmax_out(logs, a.theirs, 1, false);
      const at::Tensor weight = std::get<1>(at::nll_loss_forward(logs, labels.theirs, {}, 0, -100));
      at::nll_loss_backward_out(spare, ones, logs, labels.theirs, {}, 0, -100, weight);
      return at::_log_softmax_backward_data_out(z, spare, logs, 1, at::kFloat);
    };
    return bench.sides(
        [=, s = bench.s, out = bench.out] {
          ops::softmax_cross_entropy(s, losses, out, a.ours, labels.ours, {1});
        },
        [theirs = gradient, z = bench.z]() mutable { return theirs(z); });
  });
  add_op("matmul", [](Bench& bench, const Size& size) {
    const Shared a = bench.random({size.cube, size.cube});
    const Shared b = bench.random(a.ours.shape());
    bench.set_output(a.ours.shape());
    return SIDES(ops::matmul(s, out, a.ours, b.ours), at::mm_out(z, a.theirs, b.theirs));
  });
}

/// On channels-last images `x` and `dy`, 3x3 weights `w`, and `half`, which has the pooled shape.
#define IMAGE_OP(name, like, our_call, their_call)                                      \
  add_op(name, [](Bench& bench, const Size& size) {                                     \
    const Dims& shape = size.image;                                                     \
    const Shared x = bench.random(shape);                                               \
    const Shared dy = bench.random(shape);                                              \
    const Shared w = bench.random({shape[1], shape[1], 3, 3});                          \
    const Shared half = bench.random({shape[0], shape[1], shape[2] / 2, shape[3] / 2}); \
    const at::Tensor winners = std::get<1>(at::max_pool2d_with_indices(x.theirs, 2));   \
    bench.set_output(like.ours.shape());                                                \
    return SIDES(our_call, their_call);                                                 \
  })

template <int Which>
at::Tensor convolution_gradient(const Shared& dy, const Shared& x, const Shared& w) {
  return std::get<Which>(at::convolution_backward(dy.theirs, x.theirs, w.theirs, std::nullopt,
                                                  {1, 1}, {1, 1}, {1, 1}, false, {0, 0}, 1,
                                                  {Which == 0, Which == 1, false}));
}

void add_image_ops() {
  IMAGE_OP("conv2d", x, ops::conv2d(s, out, x.ours, w.ours, {.padding = 1}),
           at::convolution(x.theirs, w.theirs, {}, {1, 1}, {1, 1}, {1, 1}, false, {0, 0}, 1));
  IMAGE_OP("conv2d_backward_input", x,
           ops::conv2d_backward_input(s, out, dy.ours, w.ours, {.padding = 1}),
           convolution_gradient<0>(dy, x, w));
  IMAGE_OP("conv2d_backward_weight", w,
           ops::conv2d_backward_weight(s, out, {}, dy.ours, x.ours, {.padding = 1}),
           convolution_gradient<1>(dy, x, w));
  IMAGE_OP("max_pool2d", half, ops::max_pool2d(s, out, x.ours), at::max_pool2d(x.theirs, 2));
  IMAGE_OP("max_pool2d_backward", x, ops::max_pool2d_backward(s, out, half.ours, x.ours),
           at::max_pool2d_with_indices_backward_out(z, half.theirs, x.theirs, 2, 2, 0, 1, false,
                                                    winners));
  IMAGE_OP("avg_pool2d", half, ops::avg_pool2d(s, out, x.ours), at::avg_pool2d_out(z, x.theirs, 2));
  IMAGE_OP(
      "avg_pool2d_backward", x, ops::avg_pool2d_backward(s, out, half.ours),
      at::avg_pool2d_backward_out(z, half.theirs, x.theirs, 2, 2, 0, false, true, std::nullopt));
}

const bool has_torch_ops = on_start([] {
  add_data_ops();
  add_elementwise_ops();
  add_row_ops();
  add_image_ops();
});

}  // namespace
}  // namespace backplane::bench
