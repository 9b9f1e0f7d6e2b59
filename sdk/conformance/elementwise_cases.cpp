// The element-wise ops.
#include <backplane/ops.hpp>
#include <cmath>

#include "harness.hpp"
#include "reference.hpp"

namespace backplane::conformance {
namespace {

using reference::Function;

constexpr DType wide_dtypes[] = {DType::f32, DType::f64};

constexpr Function functions[] = {{OpId::add},
                                  {OpId::sub},
                                  {OpId::mul},
                                  {OpId::div},
                                  {OpId::min},
                                  {OpId::max},
                                  {OpId::axpby, 0.7, -1.3},
                                  {OpId::relu_backward},
                                  {OpId::neg},
                                  {OpId::abs},
                                  {OpId::exp},
                                  {OpId::log},
                                  {OpId::sqrt},
                                  {OpId::tanh},
                                  {OpId::sigmoid},
                                  {OpId::relu},
                                  {OpId::gelu},
                                  {.id = OpId::gelu, .approximate = true}};

using Functions = std::span<const Function>;

bool is_binary(const Function& function) { return !spec_of(function.id).inputs[1].empty(); }

std::string name_of(const Function& function) {
  return std::string(spec_of(function.id).name) + (function.approximate ? " (approximate)" : "");
}

void launch(const Stream& on, const Function& f, const Tensor& out, const Tensor& a,
            const Tensor& b) {
  switch (f.id) {
    case OpId::add: return ops::add(on, out, a, b);
    case OpId::sub: return ops::sub(on, out, a, b);
    case OpId::mul: return ops::mul(on, out, a, b);
    case OpId::div: return ops::div(on, out, a, b);
    case OpId::min: return ops::min(on, out, a, b);
    case OpId::max: return ops::max(on, out, a, b);
    case OpId::axpby: return ops::axpby(on, out, a, b, {f.alpha, f.beta});
    case OpId::relu_backward: return ops::relu_backward(on, out, a, b);
    case OpId::neg: return ops::neg(on, out, a);
    case OpId::abs: return ops::abs(on, out, a);
    case OpId::exp: return ops::exp(on, out, a);
    case OpId::log: return ops::log(on, out, a);
    case OpId::sqrt: return ops::sqrt(on, out, a);
    case OpId::tanh: return ops::tanh(on, out, a);
    case OpId::sigmoid: return ops::sigmoid(on, out, a);
    case OpId::relu: return ops::relu(on, out, a);
    default: return ops::gelu(on, out, a, {f.approximate});
  }
}

/// Values in the function's domain.
Array sample(Bench& bench, const Function& f, DType dtype, const Dims& shape) {
  const bool needs_positive = f.id == OpId::log || f.id == OpId::sqrt;
  return bench.random(dtype, shape, needs_positive ? 0.01 : -6, 6);
}

void check(Bench& bench, const Function& f, const Dims& shape, const Array& a, const Array& b,
           Forms forms = {}) {
  const Tensor out = bench.output(a.dtype, shape, forms.out);
  const Tensor first = bench.input(a, forms.a);
  launch(bench.stream, f, out, first, is_binary(f) ? bench.input(b, forms.b) : Tensor{});
  bench.expect(name_of(f), out, reference::elementwise(f, shape, a, b));
}

void check_random(Bench& bench, const Function& f, DType dtype, const Dims& shape,
                  Forms forms = {}) {
  const Array a = sample(bench, f, dtype, shape);
  check(bench, f, shape, a, sample(bench, f, dtype, shape), forms);
}

void odd_shapes(Bench& bench, DType dtype) {
  for (const Function& f : functions) {
    for (const Dims& shape : {Dims{}, Dims{3}, Dims{16, 8}, Dims{1031}, Dims{0}, Dims{3, 0, 2}}) {
      check_random(bench, f, dtype, shape);
    }
    check_random(bench, f, dtype, {2, 2, 3, 2, 2, 2, 3, 2},
                 {Form::dense, Form::reversed, Form::gapped});
  }
}

void follows_strides(Bench& bench, DType dtype, Functions tried) {
  for (const Function& f : tried) {
    for (const Forms& forms : form_mixtures()) check_random(bench, f, dtype, {2, 3, 4, 5}, forms);
  }
}

void broadcasts(Bench& bench, DType dtype, Functions tried) {
  const Dims shape{3, 5, 8};
  const std::pair<Dims, Dims> pairs[] = {{shape, {8}}, {shape, {5, 1}},     {shape, {}},
                                         {{}, shape},  {{3, 1, 8}, {5, 1}}, {{8}, {8}}};
  for (const Function& f : tried) {
    for (const auto& [of_a, of_b] : pairs) {
      if (!is_binary(f) && of_a == shape) continue;
      const Array a = sample(bench, f, dtype, of_a);
      check(bench, f, shape, a, sample(bench, f, dtype, of_b));
    }
  }
}

void in_place(Bench& bench, DType dtype, Functions tried) {
  const Dims shape{7, 19};
  for (const Function& f : tried) {
    for (const Form form : {Form::dense, Form::gapped}) {
      const std::string name = name_of(f) + " in place of ";
      const Array a = sample(bench, f, dtype, shape);
      const Array row = sample(bench, f, dtype, {19});
      Tensor out = bench.in_out(a, form);
      launch(bench.stream, f, out, out, is_binary(f) ? bench.input(row) : Tensor{});
      bench.expect(name + "its first input", out, reference::elementwise(f, shape, a, row));
      if (!is_binary(f)) continue;

      const Array b = sample(bench, f, dtype, shape);
      out = bench.in_out(b, form);
      launch(bench.stream, f, out, bench.input(a), out);
      bench.expect(name + "its second input", out, reference::elementwise(f, shape, a, b));

      out = bench.in_out(a, form);
      launch(bench.stream, f, out, out, out);
      bench.expect(name + "both inputs", out, reference::elementwise(f, shape, a, a));
    }
  }
}

void special_values(Bench& bench, DType dtype, Functions tried) {
  const std::vector<double> values{
      0,    -0.0, 1,    -1,  1.001, 1e-4, -1e-4, 1e-20, 10,    -10,      20,        -20,
      88.5, -87,  -100, 200, -200,  6e4,  -6e4,  1e30,  -1e30, infinity, -infinity, not_a_number};
  const std::int64_t count = std::ssize(values);
  const Dims shape{count, count};
  const Array b = array_of(dtype, shape, values);
  for (const Function& f : tried) {
    Array a = broadcast(array_of(dtype, {count, 1}, values), shape);
    // gelu(-inf) is NaN by its formula and 0 as a limit; a backend may give either.
    for (double& value : a.values) {
      if (f.id == OpId::gelu && value == -infinity) value = 0;
    }
    check(bench, f, shape, a, b);
    check(bench, f, shape, a, b, Form::gapped);
  }
}

void axpby_takes_new_scalars(Bench& bench, DType dtype) {
  const std::pair<double, double> scalars[] = {{1, 1}, {1, -0.05}, {0, 2}, {3, 0}, {1e-3, 1e3}};
  for (const auto& [alpha, beta] : scalars) {
    check_random(bench, {OpId::axpby, alpha, beta}, dtype, {37});
  }
}

void accurate_at_every_scale(Bench& bench, DType dtype) {
  for (const Function& f : functions) {
    if (is_binary(f)) continue;
    Array x = sample(bench, f, dtype, {2000});
    for (std::size_t i = 0; i < x.size(); ++i) {
      x.values[i] = std::ldexp(x.values[i], 4 - static_cast<int>(i % 24));
    }
    check(bench, f, x.shape, x, x);
  }
}

void large(Bench& bench) {
  check_random(bench, {OpId::add}, DType::f32, {100'003});
  check_random(bench, {OpId::gelu}, DType::f32, {100'003}, Form::offset);
  check_random(bench, {OpId::mul}, DType::f32, {259, 301},
               {Form::dense, Form::transposed, Form::padded});
  const Array rows = bench.random(DType::f32, {2001, 37});
  check(bench, {OpId::sub}, rows.shape, rows, bench.random(DType::f32, {37}));
}

template <void (*Body)(Bench&, DType, Functions)>
void of_every_op(Bench& bench, DType dtype) {
  Body(bench, dtype, Functions(functions));
}

}  // namespace

void add_elementwise_cases(std::vector<Case>& list) {
  for (const Function& f : functions) {
    const auto body = [&f](const Opener& open, const bp_backend* /*table*/) {
      Bench bench(open());
      for (const auto part : {follows_strides, broadcasts, in_place, special_values})
        part(bench, DType::f32, {&f, 1});
    };
    list.push_back(
        {"AnyLayout." + std::string(spec_of(f.id).name) + (f.approximate ? "_tanh" : ""), body});
  }
  add_case(list, "Elementwise.OddShapes", float_dtypes, odd_shapes);
  add_case(list, "Elementwise.FollowsStrides", float_dtypes, of_every_op<follows_strides>);
  add_case(list, "Elementwise.Broadcasts", float_dtypes, of_every_op<broadcasts>);
  add_case(list, "Elementwise.InPlace", float_dtypes, of_every_op<in_place>);
  add_case(list, "Elementwise.SpecialValues", float_dtypes, of_every_op<special_values>);
  add_case(list, "Elementwise.AxpbyTakesNewScalars", float_dtypes, axpby_takes_new_scalars);
  add_case(list, "Elementwise.AccurateAtEveryScale", wide_dtypes, accurate_at_every_scale);
  add_case(list, "Elementwise.Large", large);
}

}  // namespace backplane::conformance
