// The named ops on integers, which no backend sees but as primitives.
#include <backplane/ops.hpp>

#include "harness.hpp"
#include "reference.hpp"

namespace backplane::conformance {
namespace {

/// Beyond what f64 holds, where the dtype is wide enough.
constexpr std::int64_t big = (std::int64_t{1} << 55) + 101;

void arithmetic_is_exact(Bench& bench, DType dtype) {
  const auto of = [&](const std::vector<std::int64_t>& values) {
    return integer_array(dtype, {std::ssize(values)}, values);
  };
  const auto check = [&](const char* name, const Array& expected, const auto& op) {
    const Tensor out = bench.output(dtype, expected.shape);
    op(out, bench.input(of({16'777'217, big, 100})), bench.input(of({0, 3, 100})));
    bench.expect(name, out, expected);
  };
  const Stream& on = bench.stream;
  using T = const Tensor&;
  check("add", of({16'777'217, big + 3, 200}), [&](T out, T a, T b) { ops::add(on, out, a, b); });
  check("mul", of({0, 3 * big, 10'000}), [&](T out, T a, T b) { ops::mul(on, out, a, b); });
  check("max", of({16'777'217, big, 100}), [&](T out, T a, T b) { ops::max(on, out, a, b); });
  check("neg", of({-16'777'217, -big, -100}), [&](T out, T a, T) { ops::neg(on, out, a); });
  check("axpby", of({2 * 16'777'217, 2 * big - 9, -100}), [&](T out, T a, T b) {
    ops::axpby(on, out, a, b, {2, -3});
  });
  check("sum", integer_array(dtype, {}, {16'777'317 + big}),
        [&](T out, T a, T) { ops::sum(on, out, a); });
  check("matmul", integer_array(dtype, {}, {2 * (3 * big + 10'000)}),
        [&](T out, T a, T b) { ops::matmul(on, out, a, b, {.alpha = 2}); });
}

/// Small integers give the same results as floats do.
void images_take_integers(Bench& bench) {
  const Array x = bench.integers(DType::f64, {2, 3, 6, 5}, -9, -1);
  const Array w = bench.integers(DType::f64, {4, 3, 3, 2}, -9, 9);
  const auto integers = [](const Array& reals) { return reference::cast(reals, DType::i32); };
  const Array sums =
      integers(reference::conv2d(x, w, {.size = {3, 2}, .padding = {1, 1}}, {}, false));
  Tensor out = bench.output(DType::i32, sums.shape);
  ops::conv2d(bench.stream, out, bench.input(integers(x)), bench.input(integers(w)),
              {.padding = 1});
  bench.expect("conv2d", out, sums);
  const Array largest = integers(reference::max_pool2d(x, {{2, 2}, {2, 2}, {1, 1}}));
  out = bench.output(DType::i32, largest.shape);
  ops::max_pool2d(bench.stream, out, bench.input(integers(x)), {.padding = 1});
  bench.expect("max_pool2d", out, largest);
}

}  // namespace

void add_integer_cases(std::vector<Case>& list) {
  constexpr DType dtypes[] = {DType::i8, DType::u32, DType::i64};
  add_case(list, "Integers.ArithmeticIsExact", dtypes, arithmetic_is_exact);
  add_case(list, "Integers.Images", images_take_integers);
}

}  // namespace backplane::conformance
