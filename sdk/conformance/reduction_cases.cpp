// Reductions, and the ops that work along rows.
#include <backplane/ops.hpp>
#include <cmath>
#include <optional>

#include "harness.hpp"
#include "reference.hpp"

namespace backplane::conformance {
namespace {

/// argmax has cases of its own, since a backend without i64 can still do the others.
constexpr OpId reductions[] = {OpId::sum, OpId::mean, OpId::reduce_max, OpId::reduce_min};
constexpr OpId argmax[] = {OpId::argmax};
constexpr DType only_f32[] = {DType::f32};
using Ops = std::span<const OpId>;

void launch(const Stream& on, OpId id, const Tensor& out, const Tensor& x, const Dims& axes) {
  const ops::ReduceOptions options{axes};
  switch (id) {
    case OpId::sum: return ops::sum(on, out, x, options);
    case OpId::mean: return ops::mean(on, out, x, options);
    case OpId::reduce_max: return ops::max(on, out, x, options);
    case OpId::reduce_min: return ops::min(on, out, x, options);
    default: return ops::argmax(on, out, x, options);
  }
}

std::string name_of(OpId id, const Dims& axes) {
  return std::string(spec_of(id).name) + " over " + (axes.empty() ? "all axes" : to_string(axes));
}

void check_reduction(Bench& bench, OpId id, const Array& x, const Dims& axes, Forms forms = {},
                     bool keep_axes = false) {
  const Array expected = reference::reduce(id, x, axes, keep_axes);
  const Tensor out = bench.output(expected.dtype, expected.shape, forms.out);
  launch(bench.stream, id, out, bench.input(x, forms.a), axes);
  bench.expect(name_of(id, axes), out, expected);
}

void check_reductions(Bench& bench, Ops ids, const Array& x, const Dims& axes, Forms forms = {},
                      bool keep_axes = false) {
  for (const OpId id : ids) check_reduction(bench, id, x, axes, forms, keep_axes);
}

void reduce_any_axes(Bench& bench, DType dtype, Ops ids) {
  const Array x = bench.random(dtype, {3, 5, 7});
  for (const Dims& axes : {Dims{}, Dims{0}, Dims{1}, Dims{-1}, Dims{0, 1}, Dims{0, 2}}) {
    check_reductions(bench, ids, x, axes);
  }
  check_reductions(bench, ids, x, {1, 2}, {}, true);
  check_reductions(bench, ids, bench.random(dtype, {}), {});
  check_reductions(bench, ids, bench.random(dtype, {4, 1, 3}), {1});
  check_reductions(bench, ids, bench.random(dtype, {2, 2, 3, 2, 2, 2, 3, 2}), {0, 2, 5, 7});
  // A running extreme that starts from 0 would win in one of these.
  check_reductions(bench, ids, bench.random(dtype, {3, 37}, -9, -1), {1});
  check_reductions(bench, ids, bench.random(dtype, {3, 37}, 1, 9), {1});
}

void reduce_follows_strides(Bench& bench, DType dtype, Ops ids) {
  const Array x = bench.random(dtype, {2, 3, 4, 5});
  for (const Form form : all_forms) {
    check_reductions(bench, ids, x, {0, 2, 3}, {after(form, 1), form, form});
    check_reductions(bench, ids, x, {1}, {after(form, 3), form, form}, true);
  }
  const Array row = bench.random(dtype, {5});
  for (const OpId id : ids) {
    for (const Dims& axes : {Dims{0}, Dims{1}}) {
      const Array expected = reference::reduce(id, broadcast(row, {6, 5}), axes, false);
      const Tensor out = bench.output(expected.dtype, expected.shape);
      launch(bench.stream, id, out, bench.input(row).broadcast({6, 5}), axes);
      bench.expect(name_of(id, axes) + " of an input broadcast to [6, 5]", out, expected);
    }
  }
}

/// Rows of 37, each with infinities or NaN in another arrangement, and a last row without any.
Array special_rows(Bench& bench, DType dtype) {
  Array x = bench.random(dtype, {8, 37}, -4, 4);
  const auto at = [&x](std::size_t row, std::size_t column) -> double& {
    return x.values[row * 37 + column];
  };
  at(0, 0) = not_a_number;
  at(1, 36) = not_a_number;
  at(2, 3) = infinity;
  at(2, 9) = at(2, 33) = not_a_number;
  at(3, 5) = at(3, 20) = infinity;
  at(4, 5) = infinity;
  at(4, 6) = -infinity;
  for (std::size_t column = 0; column < 37; ++column) at(5, column) = -infinity;
  for (std::size_t column = 0; column < 33; ++column) at(6, column) = -infinity;
  return x;
}

void reduce_special_values(Bench& bench, DType dtype, Ops ids) {
  const Array x = special_rows(bench, dtype);
  for (const Dims& axes : {Dims{0}, Dims{1}, Dims{}}) check_reductions(bench, ids, x, axes);
}

void reduce_empty(Bench& bench, DType dtype) {
  const Array x(dtype, {3, 0});
  check_reductions(bench, reductions, x, {0});
  check_reductions(bench, argmax, x, {0});
  for (const OpId id : {OpId::sum, OpId::mean}) {
    check_reduction(bench, id, x, {1}, Form::gapped);
    check_reduction(bench, id, x, {});
  }
  for (const OpId id : {OpId::reduce_max, OpId::reduce_min, OpId::argmax}) {
    const Tensor out = bench.output(id == OpId::argmax ? DType::i64 : dtype, {3});
    const Tensor in = bench.input(x);
    require_error(ErrorCode::invalid_argument, name_of(id, {1}) + " of no elements",
                  [&] { launch(bench.stream, id, out, in, {1}); });
  }
}

void argmax_takes_first_tie(Bench& bench, DType dtype) {
  const Array x = bench.integers(dtype, {6, 5, 67}, 0, 9);
  for (const Form form : {Form::dense, Form::reversed}) {
    for (const Dims& axes : {Dims{}, Dims{0}, Dims{2}, Dims{0, 2}}) {
      check_reduction(bench, OpId::argmax, x, axes, form);
    }
  }
}

void sum_accumulates_in_f32(Bench& bench, DType dtype) {
  // A running sum in either dtype stops growing by 2048.
  for (const OpId id : {OpId::sum, OpId::mean}) {
    check_reduction(bench, id, array_of(dtype, {5000}, {1}), {});
    check_reduction(bench, id, array_of(dtype, {3000, 3}, {1}), {0});
  }
  // Partial sums in f16 would overflow, and in bf16 would lose the ones.
  Array x = array_of(dtype, {256}, {1});
  for (std::size_t i = 0; i < 100; ++i) {
    x.values[i] = 49152;
    x.values[255 - i] = -49152;
  }
  check_reduction(bench, OpId::sum, x, {});
}

void reduce_large(Bench& bench, DType dtype, Ops ids) {
  // Integers sum exactly, so one lost element shows. The extremes tie, far apart.
  Array x = bench.integers(dtype, {70'000}, 1, 9);
  x.values[41'234] = x.values[69'998] = 12;
  x.values[69'999] = -3;
  check_reductions(bench, ids, x, {});
  x.values[50'001] = x.values[60'002] = not_a_number;
  check_reductions(bench, ids, x, {});
  const Array table = bench.integers(dtype, {3000, 37}, -2000, 2000);
  check_reductions(bench, ids, table, {0});
  check_reductions(bench, ids, table, {1});
  check_reductions(bench, ids, bench.random(dtype, {3, 5000}), {1});
}

/// Sizes that are multiples of every vector width, for which backends have paths of their own.
void reduce_whole_vectors(Bench& bench, DType dtype, Ops ids) {
  const Array table = bench.integers(dtype, {1030, 72}, -9, 9);
  check_reductions(bench, ids, table, {0});
  check_reductions(bench, ids, table, {1});
  const Array images = bench.integers(dtype, {3, 16, 40, 40}, -9, 9);
  check_reductions(bench, ids, images, {0, 2, 3}, {Form::dense, Form::channels_last, Form::dense});
  check_reductions(bench, ids, images, {0, 2, 3});
  check_reductions(bench, ids, images, {1});
}

void check_softmax(Bench& bench, const Array& x, int axis = -1, Forms forms = {},
                   bool in_place = false) {
  for (const bool logarithm : {false, true}) {
    const Tensor out =
        in_place ? bench.in_out(x, forms.out) : bench.output(x.dtype, x.shape, forms.out);
    const Tensor in = in_place ? out : bench.input(x, forms.a);
    (logarithm ? ops::log_softmax : ops::softmax)(bench.stream, out, in, {axis});
    bench.expect((logarithm ? "log_softmax along " : "softmax along ") + std::to_string(axis), out,
                 (logarithm ? reference::log_softmax : reference::softmax)(x, axis));
  }
}

void softmax_shapes_and_strides(Bench& bench, DType dtype) {
  for (const Dims& shape : {Dims{1}, Dims{5, 1}, Dims{7, 10}, Dims{3, 131}, Dims{0, 5}, Dims{3, 0},
                            Dims{2, 1, 2, 2, 1, 2, 2, 3}}) {
    check_softmax(bench, bench.random(dtype, shape, -4, 4));
  }
  const Array x = bench.random(dtype, {3, 5, 7}, -4, 4);
  for (const Forms& forms : form_mixtures()) check_softmax(bench, x, -1, forms);
  for (const int axis : {0, -2, 2}) {
    check_softmax(bench, x, axis);
    check_softmax(bench, x, axis, Form::dense, true);
    check_softmax(bench, x, axis, Form::gapped, true);
  }
}

void softmax_special_values(Bench& bench, DType dtype) {
  check_softmax(bench, bench.random(dtype, {3, 37}, 9990, 10'000));
  check_softmax(bench, bench.random(dtype, {3, 37}, -10'000, -9990));
  check_softmax(bench, array_of(dtype, {4, 5}, {-3e4, 0, 3e4, 200, -200, 1}));
  check_softmax(bench, special_rows(bench, dtype));
}

struct Norm {
  bool has_weight = true;
  bool has_bias = true;
  double epsilon = 1e-5;
  Forms forms{};
  bool in_place = false;
};

void check_layer_norm(Bench& bench, const Array& x, const Norm& norm = {}) {
  const Array weight = bench.random(x.dtype, {x.shape.back()}, -2, 2);
  const Array bias = bench.random(x.dtype, {x.shape.back()});
  const Tensor out = norm.in_place ? bench.in_out(x, norm.forms.out)
                                   : bench.output(x.dtype, x.shape, norm.forms.out);
  const Tensor in = norm.in_place ? out : bench.input(x, norm.forms.a);
  ops::layer_norm(bench.stream, out, in,
                  {norm.has_weight ? bench.input(weight, norm.forms.b) : Tensor{},
                   norm.has_bias ? bench.input(bias, norm.forms.a) : Tensor{}, norm.epsilon});
  bench.expect("layer_norm with epsilon " + std::to_string(norm.epsilon), out,
               reference::layer_norm(x, norm.has_weight ? &weight : nullptr,
                                     norm.has_bias ? &bias : nullptr, norm.epsilon));
}

void layer_norm_shapes_and_strides(Bench& bench, DType dtype) {
  for (const Dims& shape : {Dims{9}, Dims{5, 1}, Dims{4, 64}, Dims{3, 131}, Dims{0, 5}, Dims{3, 0},
                            Dims{2, 1, 2, 2, 1, 2, 2, 5}}) {
    check_layer_norm(bench, bench.random(dtype, shape));
  }
  const Array x = bench.random(dtype, {3, 5, 7});
  for (const Forms& forms : form_mixtures()) check_layer_norm(bench, x, {.forms = forms});
  check_layer_norm(bench, x, {.has_weight = false});
  check_layer_norm(bench, x, {.has_bias = false});
  check_layer_norm(bench, x, {.has_weight = false, .has_bias = false});
  check_layer_norm(bench, x, {.epsilon = 0.25});
  check_layer_norm(bench, x, {.in_place = true});
  check_layer_norm(bench, x, {.forms = Form::gapped, .in_place = true});
}

void layer_norm_special_values(Bench& bench, DType dtype) {
  const double mean = dtype == DType::f64 ? 1e9 : dtype == DType::f32 ? 1e4 : 1e3;
  check_layer_norm(bench, bench.random(dtype, {5, 67}, mean - 8, mean + 8));
  check_layer_norm(bench, bench.random(dtype, {5, 67}, -3e4, 3e4));
  check_layer_norm(bench, array_of(dtype, {2, 16}, {3}));
  check_layer_norm(bench, special_rows(bench, dtype));
}

void check_rms_norm(Bench& bench, const Array& x, const Norm& norm = {}) {
  const Array weight = bench.random(x.dtype, {x.shape.back()}, -2, 2);
  const Tensor out = norm.in_place ? bench.in_out(x, norm.forms.out)
                                   : bench.output(x.dtype, x.shape, norm.forms.out);
  ops::rms_norm(bench.stream, out, norm.in_place ? out : bench.input(x, norm.forms.a),
                {norm.has_weight ? bench.input(weight, norm.forms.b) : Tensor{}, norm.epsilon});

  Array wanted(x.dtype, x.shape);
  const std::size_t length = weight.size();
  const double relative_error = step_error(x.dtype) * (16 + std::sqrt(static_cast<double>(length)));
  for (std::size_t row = 0; row < x.size(); row += length) {
    long double squares = 0;
    for (std::size_t j = 0; j < length; ++j) squares += std::pow(x.values[row + j], 2.0L);
    const long double rms = std::sqrt(squares / length + norm.epsilon);
    for (std::size_t j = 0; j < length; ++j) {
      const double value =
          static_cast<double>(x.values[row + j] / rms) * (norm.has_weight ? weight.values[j] : 1);
      wanted.values[row + j] = value;
      wanted.errors[row + j] = std::abs(value) * relative_error;
    }
  }
  bench.expect("rms_norm with epsilon " + std::to_string(norm.epsilon), out, wanted);
}

void rms_norm_shapes_and_values(Bench& bench, DType dtype) {
  for (const Dims& shape : {Dims{9}, Dims{5, 1}, Dims{3, 2056}, Dims{701, 37}, Dims{0, 5},
                            Dims{3, 0}, Dims{2, 1, 2, 2, 1, 2, 2, 5}}) {
    check_rms_norm(bench, bench.random(dtype, shape));
  }
  const Array x = bench.random(dtype, {3, 5, 7});
  for (const Forms& forms : form_mixtures()) check_rms_norm(bench, x, {.forms = forms});
  check_rms_norm(bench, x, {.has_weight = false, .epsilon = 0.25});
  check_rms_norm(bench, x, {.forms = Form::gapped, .in_place = true});
  const double huge = dtype == DType::f16 ? 3e4 : 1e36;
  check_rms_norm(bench, bench.random(dtype, {5, 67}, -huge, huge));
  check_rms_norm(bench, array_of(dtype, {2, 16}, {0}));
  check_rms_norm(bench, special_rows(bench, dtype));
}

struct Loss {
  bool has_gradient = true;
  std::optional<double> scale{};
  Forms forms{};
  bool in_place = false;
};

void check_cross_entropy(Bench& bench, const Array& logits, const Array& labels,
                         const Loss& o = {}) {
  const Tensor loss = bench.output(logits.dtype, labels.shape, o.forms.b);
  const Tensor in = o.in_place ? bench.in_out(logits, o.forms.a) : bench.input(logits, o.forms.a);
  Tensor gradient;
  if (o.has_gradient) {
    gradient = o.in_place ? in : bench.output(logits.dtype, logits.shape, o.forms.out);
  }
  ops::softmax_cross_entropy(bench.stream, loss, gradient, in, bench.input(labels, o.forms.out),
                             {o.scale});
  bench.expect("softmax_cross_entropy, loss", loss, reference::cross_entropy(logits, labels));
  if (!o.has_gradient) return;
  const double scale = o.scale.value_or(1 / static_cast<double>(labels.size()));
  bench.expect("softmax_cross_entropy, dlogits", gradient,
               reference::cross_entropy_gradient(logits, labels, scale));
}

void cross_entropy_and_gradient(Bench& bench, DType dtype) {
  for (const Dims& shape : {Dims{1, 1}, Dims{33, 10}, Dims{3, 131}, Dims{0, 5}}) {
    const Array labels = bench.integers(DType::i64, {shape[0]}, 0, static_cast<int>(shape[1]) - 1);
    check_cross_entropy(bench, bench.random(dtype, shape, -4, 4), labels);
  }
  const Array logits = bench.random(dtype, {5, 7}, -4, 4);
  const Array labels = integer_array(DType::i32, {5}, {6, 0, 3, 3, 1});
  for (const Forms& forms : form_mixtures()) {
    check_cross_entropy(bench, logits, labels, {.forms = forms});
  }
  check_cross_entropy(bench, logits, labels, {.has_gradient = false});
  check_cross_entropy(bench, logits, labels, {.scale = -2.5});
  check_cross_entropy(bench, logits, labels, {.in_place = true});
  check_cross_entropy(bench, logits, labels, {.forms = Form::gapped, .in_place = true});
  check_cross_entropy(bench, bench.random(dtype, {5, 7}, 990, 1000), labels);
  check_cross_entropy(bench, array_of(dtype, {5, 7}, {-1e4, 0, 1e4, 200, -infinity}), labels);
  check_cross_entropy(bench, special_rows(bench, dtype), integer_array(DType::i32, {8}, {34}));
}

void label_out_of_range_fails(Bench& bench) {
  const Array logits = bench.random(DType::f32, {3, 5});
  const std::pair<DType, std::int64_t> bad_labels[] = {{DType::i32, 5},
                                                       {DType::i32, -1},
                                                       {DType::i32, INT32_MAX},
                                                       {DType::i64, (std::int64_t{1} << 32) + 1}};
  for (const auto& [dtype, bad] : bad_labels) {
    const std::string call = "softmax_cross_entropy with label " + std::to_string(bad);
    const Tensor loss = bench.output(DType::f32, {3});
    const Tensor gradient = bench.output(DType::f32, logits.shape);
    ops::softmax_cross_entropy(bench.stream, loss, gradient, bench.input(logits),
                               bench.input(integer_array(dtype, {3}, {bad, 1, bad})));
    require_error(ErrorCode::invalid_argument, call, [&] { bench.stream.synchronize(); });
    bench.expect_guards(call, loss);
    bench.expect_guards(call, gradient);
    check_cross_entropy(bench, logits, integer_array(dtype, {3}, {4, 1, 0}));
  }
}

void rows_of_whole_vectors(Bench& bench, DType dtype) {
  for (const Dims& shape : {Dims{3, 2056}, Dims{37, 24}}) {
    const Array x = bench.random(dtype, shape, -4, 4);
    check_softmax(bench, x);
    check_layer_norm(bench, x);
    check_cross_entropy(bench, x,
                        bench.integers(DType::i32, {shape[0]}, 0, static_cast<int>(shape[1]) - 1));
  }
}

void rows_large(Bench& bench) {
  for (const Dims& shape : {Dims{3, 5000}, Dims{701, 37}}) {
    const Array x = bench.random(DType::f32, shape, -4, 4);
    check_softmax(bench, x);
    check_layer_norm(bench, x);
    check_cross_entropy(bench, x,
                        bench.integers(DType::i32, {shape[0]}, 0, static_cast<int>(shape[1]) - 1));
  }
}

template <void (*body)(Bench&, DType, Ops)>
void add_both(std::vector<Case>& list, const std::string& behaviour,
              std::span<const DType> dtypes) {
  add_case(list, "Reduce." + behaviour, dtypes,
           [](Bench& bench, DType dtype) { body(bench, dtype, Ops(reductions)); });
  add_case(list, "Argmax." + behaviour, dtypes,
           [](Bench& bench, DType dtype) { body(bench, dtype, Ops(argmax)); });
}

}  // namespace

void add_reduction_cases(std::vector<Case>& list) {
  add_both<reduce_any_axes>(list, "AnyAxes", float_dtypes);
  add_both<reduce_follows_strides>(list, "FollowsStrides", float_dtypes);
  add_both<reduce_special_values>(list, "SpecialValues", float_dtypes);
  add_case(list, "Reduce.Empty", float_dtypes, reduce_empty);
  add_case(list, "Argmax.TakesFirstTie", float_dtypes, argmax_takes_first_tie);
  add_case(list, "Reduce.AccumulatesInF32", half_dtypes, sum_accumulates_in_f32);
  add_both<reduce_large>(list, "Large", only_f32);
  add_both<reduce_whole_vectors>(list, "WholeVectors", float_dtypes);
  add_case(list, "Softmax.ShapesAndStrides", float_dtypes, softmax_shapes_and_strides);
  add_case(list, "Softmax.SpecialValues", float_dtypes, softmax_special_values);
  add_case(list, "LayerNorm.ShapesAndStrides", float_dtypes, layer_norm_shapes_and_strides);
  add_case(list, "LayerNorm.SpecialValues", float_dtypes, layer_norm_special_values);
  add_case(list, "Op.rms_norm", [](Bench& bench) {
    check_rms_norm(bench, bench.random(DType::f32, {8, 8}));
  });
  add_case(list, "Rows.RmsNorm", float_dtypes, rms_norm_shapes_and_values);
  add_case(list, "CrossEntropy.LossAndGradient", float_dtypes, cross_entropy_and_gradient);
  add_case(list, "CrossEntropy.LabelOutOfRangeFailsTheStream", label_out_of_range_fails);
  add_case(list, "Rows.Large", rows_large);
  add_case(list, "Rows.WholeVectors", float_dtypes, rows_of_whole_vectors);
}

}  // namespace backplane::conformance
