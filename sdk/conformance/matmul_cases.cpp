// matmul.
#include <backplane/ops.hpp>
#include <optional>

#include "harness.hpp"
#include "reference.hpp"

namespace backplane::conformance {
namespace {

struct Product {
  Forms forms{};
  double alpha = 1;
  double beta = 0;
  std::optional<Dims> bias{};  ///< Its shape.
  Activation activation = Activation::none;
  bool is_mixed = false;  ///< The output is f32, whatever the factors are.
};

/// With a beta of 0 the output starts as NaN, which shows whether it is read.
void check(Bench& bench, const Array& a, const Array& b, const Product& p = {}) {
  const Dims shape = reference::matmul_shape(a.shape, b.shape);
  const DType dtype = p.is_mixed ? DType::f32 : a.dtype;
  const Array old = bench.random(dtype, shape);
  const Array bias = bench.random(dtype, p.bias.value_or(Dims{}));
  const Tensor out =
      p.beta != 0 ? bench.in_out(old, p.forms.out) : bench.output(dtype, shape, p.forms.out);
  const Tensor left = bench.input(a, p.forms.a);
  const Tensor right = bench.input(b, p.forms.b);
  ops::matmul(bench.stream, out, left, right,
              {p.alpha, p.beta, p.bias ? bench.input(bias, p.forms.b) : Tensor{}, p.activation});
  bench.expect("matmul with alpha " + std::to_string(p.alpha) + ", beta " + std::to_string(p.beta) +
                   ", activation " + std::to_string(static_cast<int>(p.activation)),
               out,
               reference::matmul(reference::cast(a, dtype), reference::cast(b, dtype),
                                 {p.alpha, p.beta, &old, p.bias ? &bias : nullptr, p.activation},
                                 bench.tensor_cores()));
}

void check(Bench& bench, DType dtype, const Dims& a, const Dims& b, const Product& p = {}) {
  const Array left = bench.random(dtype, a);
  check(bench, left, bench.random(dtype, b), p);
}

void shapes_and_strides(Bench& bench, DType dtype) {
  const std::int64_t sizes[][3] = {{1, 1, 1}, {1, 37, 1},   {1, 9, 11},  {11, 9, 1},
                                   {7, 1, 5}, {16, 32, 16}, {33, 17, 35}};
  for (const auto& [m, k, n] : sizes) {
    for (const Form form : {Form::dense, Form::transposed, Form::gapped}) {
      check(bench, dtype, {m, k}, {k, n}, {.forms = form});
    }
  }
  for (const Form out : {Form::dense, Form::transposed}) {
    for (const Form a : {Form::dense, Form::transposed}) {
      for (const Form b : {Form::dense, Form::transposed}) {
        check(bench, dtype, {5, 7}, {7, 9}, {.forms = {out, a, b}});
      }
    }
  }
  for (const Forms& forms : form_mixtures()) {
    check(bench, dtype, {2, 3, 5, 7}, {2, 3, 7, 4}, {.forms = forms});
  }
}

void batches_broadcast(Bench& bench, DType dtype) {
  const std::pair<Dims, Dims> shapes[] = {{{3, 5, 7}, {3, 7, 4}},
                                          {{3, 5, 7}, {7, 4}},
                                          {{5, 7}, {3, 7, 4}},
                                          {{1, 5, 7}, {3, 7, 4}},
                                          {{2, 1, 5, 7}, {3, 7, 4}},
                                          {{2, 3, 5, 7}, {2, 1, 7, 4}},
                                          {{2, 1, 2, 1, 2, 2, 3, 4}, {2, 1, 1, 2, 1, 4, 2}}};
  for (const auto& [a, b] : shapes) {
    check(bench, dtype, a, b);
    check(bench, dtype, a, b, {.forms = {Form::padded, Form::dense, Form::transposed}, .beta = 1});
  }
  const Array row = bench.random(dtype, {7});
  const Array column = bench.random(dtype, {7, 1});
  const Tensor out = bench.output(dtype, {5, 4});
  ops::matmul(bench.stream, out, bench.input(row).broadcast({5, 7}),
              bench.input(column).broadcast({7, 4}));
  bench.expect("matmul of inputs broadcast to [5, 7] and [7, 4]", out,
               reference::matmul(broadcast(row, {5, 7}), broadcast(column, {7, 4}), {},
                                 bench.tensor_cores()));
}

void alpha_and_beta(Bench& bench, DType dtype) {
  // One shape throughout, so that a kernel which kept its first scalars is found out.
  const std::pair<double, double> scalars[] = {{1, 0}, {0.3, 0}, {1, 1}, {-2, 0.7}, {0, 2}, {1, 0}};
  for (const auto& [alpha, beta] : scalars) {
    Product p{.alpha = alpha, .beta = beta};
    check(bench, dtype, {9, 13}, {13, 11}, p);
    p.forms = Form::gapped;
    check(bench, dtype, {9, 13}, {13, 11}, p);
    p = {.alpha = alpha, .beta = beta, .bias = Dims{11}, .activation = Activation::relu};
    check(bench, dtype, {9, 13}, {13, 11}, p);
  }
}

void bias_and_activation(Bench& bench, DType dtype) {
  for (const Dims& bias : {Dims{}, Dims{8}, Dims{5, 1}, Dims{5, 8}, Dims{3, 1, 8}, Dims{3, 5, 8}}) {
    check(bench, dtype, {3, 5, 7}, {7, 8}, {.bias = bias});
    check(bench, dtype, {3, 5, 7}, {3, 7, 8},
          {.forms = {Form::transposed, Form::dense, Form::gapped}, .bias = bias});
  }
  for (const Activation activation : {Activation::relu, Activation::tanh, Activation::sigmoid,
                                      Activation::gelu, Activation::gelu_tanh}) {
    check(bench, dtype, {9, 13}, {13, 11}, {.activation = activation});
    check(bench, dtype, {16, 24}, {24, 16},
          {.forms = {Form::dense, Form::dense, Form::transposed},
           .bias = Dims{16},
           .activation = activation});
    check(bench, dtype, {9, 13}, {13, 11}, {Form::padded, 1.5, -0.5, Dims{9, 1}, activation});
  }
}

/// As a language model decodes, and its transpose.
void few_rows(Bench& bench, DType dtype) {
  for (const Form form : {Form::dense, Form::transposed, Form::padded}) {
    check(bench, dtype, {1, 300}, {300, 261}, {.forms = {Form::dense, Form::dense, form}});
    check(bench, dtype, {2, 3, 70}, {2, 70, 65},
          {{Form::gapped, Form::padded, form}, 0.5, 2, Dims{65}});
    check(bench, dtype, {261, 300}, {300, 1}, {{form, form, Form::dense}, 1, 0, Dims{261, 1}});
  }
  check(bench, dtype, {1, 20}, {20, 9000});
}

void empty(Bench& bench, DType dtype) {
  check(bench, dtype, {0, 4}, {4, 5});
  check(bench, dtype, {3, 4}, {4, 0});
  check(bench, dtype, {0, 3, 4}, {4, 5});
  check(bench, dtype, {3, 0}, {0, 5});
  check(bench, dtype, {2, 3, 0}, {0, 5}, {.forms = Form::gapped, .beta = 0.5});
  check(bench, dtype, {3, 0}, {0, 5}, {.bias = Dims{5}, .activation = Activation::sigmoid});
}

void propagates_nan_and_infinity(Bench& bench, DType dtype) {
  Array a = bench.random(dtype, {5, 9});
  a.values[10] = not_a_number;
  a.values[30] = infinity;
  const Array b = bench.random(dtype, {9, 7});
  check(bench, a, b);
  check(bench, a, b, {.bias = Dims{7}, .activation = Activation::relu});
}

void accumulates_in_f32(Bench& bench, DType dtype) {
  check(bench, array_of(dtype, {3, 3000}, {1}), array_of(dtype, {3000, 2}, {1}));
}

void mixed_factors(Bench& bench, DType half) {
  for (const auto& [of_a, of_b] : {std::pair{DType::f32, half}, {half, DType::f32}, {half, half}}) {
    const auto mixed = [&, left = of_a, right = of_b](const Dims& a, const Dims& b, Product p) {
      p.is_mixed = true;
      const Array factor = bench.random(left, a);
      check(bench, factor, bench.random(right, b), p);
    };
    for (const Forms& forms : form_mixtures()) mixed({2, 5, 7}, {7, 9}, {.forms = forms});
    mixed({1, 600}, {600, 70}, {.forms = {Form::dense, Form::dense, Form::transposed}});
    mixed({200, 9}, {9, 70}, {Form::dense, 0.5, -1, Dims{70}, Activation::relu});
    mixed({3, 0}, {0, 5}, {.beta = 2});
  }
}

void keeps_every_f32_bit(Bench& bench) {
  if (bench.tensor_cores()) skip("tensor_cores is on, which allows TF32");
  const Array a = array_of(DType::f32, {64, 64}, {1 + 0x1p-12});
  Array identity(DType::f32, a.shape);
  for (std::size_t i = 0; i < 64; ++i) identity.values[i * 65] = 1;
  const Tensor out = bench.output(DType::f32, a.shape);
  ops::matmul(bench.stream, out, bench.input(a), bench.input(identity));
  bench.expect("matmul by the identity", out, a);
}

void large_products(Bench& bench) {
  check(bench, DType::f32, {130, 70}, {70, 150});
  check(bench, DType::f32, {130, 70}, {70, 150},
        {{Form::dense, Form::transposed, Form::transposed}, 0.5, 1, Dims{150}, Activation::gelu});
  check(bench, DType::f32, {3, 5000}, {5000, 5});
  check(bench, DType::f32, {13, 601}, {601, 70});
  check(bench, DType::f32, {13, 601}, {601, 70}, {.forms = Form::padded, .alpha = 2, .beta = -1});
}

/// The matrix that repeats `tile` along both axes.
Array repeat(const Array& tile, std::int64_t rows, std::int64_t columns) {
  std::vector<std::size_t> positions;
  positions.reserve(rows * columns);
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t column = 0; column < columns; ++column)
      positions.push_back(row % tile.shape[0] * tile.shape[1] + column % tile.shape[1]);
  }
  return take(tile, {rows, columns}, positions);
}

/// Libraries switch to their tiled kernels at about 1,000 cubed, and on some GPUs at 2,000. The
/// factors repeat with prime periods, so a small reference serves, and a misplaced tile shows.
void tiled_products(Bench& bench) {
  const DeviceInfo& info = bench.device.info();
  const std::int64_t k = info.kind == DeviceKind::cpu || info.simulated ? 900 : 2100;
  const std::int64_t m = k + 101;
  const std::int64_t n = k + 203;
  const Array rows = bench.integers(DType::f32, {13, k}, -3, 3);
  const Array columns = bench.integers(DType::f32, {k, 17}, -3, 3);
  const Array expected = repeat(reference::matmul(rows, columns, {}, false), m, n);
  const Tensor out = bench.output(DType::f32, {m, n});
  const Tensor a = bench.input(repeat(rows, m, k));
  ops::matmul(bench.stream, out, a, bench.input(repeat(columns, k, n), Form::transposed));
  bench.expect("matmul", out, expected);
}

void zero_alpha_ignores_the_factors(Bench& bench) {
  for (const std::int64_t size : {3, 70}) {
    Array factor = bench.random(DType::f32, {size, size});
    factor.values[1] = not_a_number;
    const Array before = bench.random(DType::f32, {size, size});
    const Tensor out = bench.in_out(before);
    ops::matmul(bench.stream, out, bench.input(factor), bench.input(factor),
                {.alpha = 0, .beta = 1});
    bench.expect("matmul with alpha 0", out, before);
  }
}

}  // namespace

void add_matmul_cases(std::vector<Case>& list) {
  add_case(list, "Matmul.ShapesAndStrides", float_dtypes, shapes_and_strides);
  add_case(list, "Matmul.BatchesBroadcast", float_dtypes, batches_broadcast);
  add_case(list, "Matmul.AlphaAndBeta", float_dtypes, alpha_and_beta);
  add_case(list, "Matmul.BiasAndActivation", float_dtypes, bias_and_activation);
  add_case(list, "Matmul.ZeroAlphaIgnoresTheFactors", zero_alpha_ignores_the_factors);
  add_case(list, "Matmul.FewRows", float_dtypes, few_rows);
  add_case(list, "Matmul.Empty", float_dtypes, empty);
  add_case(list, "Matmul.PropagatesNanAndInfinity", float_dtypes, propagates_nan_and_infinity);
  add_case(list, "Matmul.AccumulatesInF32", half_dtypes, accumulates_in_f32);
  add_case(list, "Matmul.MixedFactors", half_dtypes, mixed_factors);
  add_case(list, "Matmul.KeepsEveryF32Bit", keeps_every_f32_bit);
  add_case(list, "Matmul.Large", large_products);
  add_case(list, "Tiled.Products", tiled_products);
}

}  // namespace backplane::conformance
