// Each function of a program, at the edges of each dtype. A program has many outputs, so that a
// backend that compiles them has few to compile.
#include <backplane/math.hpp>
#include <backplane/primitive_ops.hpp>
#include <cmath>

#include "harness.hpp"
#include "reference.hpp"

namespace backplane::conformance {
namespace {

using Exact = __int128;

struct Formula {
  std::string name;
  Value (*traced)(const Value& a, const Value& b);
  /// Each is null if the function does not take that kind of dtype, or is not tried on it.
  double (*of_reals)(double a, double b);
  Exact (*of_integers)(Exact a, Exact b) = nullptr;
  double steps = 0;  ///< Of error.
  enum { like_arguments, test, not_of_bools } result = like_arguments;
};

Exact wrapped_product(Exact a, Exact b) {
  return static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b);
}

Exact floor_quotient(Exact a, Exact b) {
  if (b == 0) return 0;
  const Exact size = b < 0 ? -b : b;
  const Exact dividend = b < 0 ? -a : a;
  return dividend >= 0 ? dividend / size : -((size - 1 - dividend) / size);
}

Exact integer_power(Exact base, Exact exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? integer_power(base, -exponent) : 0;
  if (exponent == 0) return 1;
  const Exact root = integer_power(base, exponent / 2);
  return wrapped_product(wrapped_product(root, root), exponent % 2 == 1 ? base : 1);
}

double python_remainder(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

double python_quotient(double a, double b) {
  if (b == 0) return a / b;
  const long double rest = std::fmod(a, b);
  return static_cast<double>(std::round((a - rest) / b) -
                             (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0));
}

double log_add_exp(double a, double b) {
  if (a == b) return a + std::log(2.0);
  return std::isnan(a) || std::isnan(b) ? not_a_number
                                        : std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

#define TRACED(...) \
  []([[maybe_unused]] const Value& a, [[maybe_unused]] const Value& b) { return __VA_ARGS__; }
#define REALS(...) \
  []([[maybe_unused]] double a, [[maybe_unused]] double b) -> double { return __VA_ARGS__; }
#define INTEGERS(...) \
  []([[maybe_unused]] Exact a, [[maybe_unused]] Exact b) -> Exact { return __VA_ARGS__; }
#define BOTH(...) REALS(__VA_ARGS__), INTEGERS(__VA_ARGS__)
#define OPERATOR(symbol) \
  { #symbol, TRACED(a symbol b), BOTH(a symbol b), 0, Formula::test }
#define OF_ONE(name, steps) \
  { #name, TRACED(math::name(a)), REALS(std::name(a)), nullptr, steps }
#define OF_TWO(name, steps) \
  { #name, TRACED(math::name(a, b)), REALS(std::name(a, b)), nullptr, steps }

/// The errors that are allowed are those of OpenCL C, in halves of a unit in the last place.
std::vector<Formula> all_formulas() {
  return {
      {"+", TRACED(a + b), BOTH(a + b)},
      {"-", TRACED(a - b), BOTH(a - b), 0, Formula::not_of_bools},
      {"*", TRACED(a * b), REALS(a * b), wrapped_product},
      {"/", TRACED(a / b), REALS(a / b), nullptr, 6},
      {"%", TRACED(a % b), python_remainder, INTEGERS(b == 0 ? 0 : a - floor_quotient(a, b) * b)},
      {"floor_divide", math::floor_divide, python_quotient, floor_quotient, 8},
      {"pow", math::pow, REALS(std::pow(a, b)), integer_power, 32},
      {"negative", TRACED(-a), BOTH(-a), 0, Formula::not_of_bools},
      {"abs", TRACED(math::abs(a)), BOTH(a < 0 ? -a : a)},
      {"sign", TRACED(math::sign(a)),
       BOTH(a > 0   ? 1
            : a < 0 ? -1
                    : a)},
      {"square", TRACED(math::square(a)), REALS(a * a), INTEGERS(wrapped_product(a, a))},
      {"reciprocal", TRACED(math::reciprocal(a)), REALS(1 / a), nullptr, 6},
      {"minimum", math::minimum, REALS(std::isnan(a) || a < b ? a : b), INTEGERS(std::min(a, b))},
      {"maximum", math::maximum, REALS(std::isnan(a) || a > b ? a : b), INTEGERS(std::max(a, b))},
      {"clip", TRACED(math::clip(a, 1, 3)),
       BOTH(a < 1   ? 1
            : a > 3 ? 3
                    : a)},
      {"fma", TRACED(math::fma(a, b, a)), REALS(std::fma(a, b, a)),
       INTEGERS(wrapped_product(a, b) + a), 1},
      {"where", TRACED(math::where(a, b, a)), BOTH(a != 0 ? b : a)},
      {"floor", TRACED(math::floor(a)), REALS(std::floor(a)), INTEGERS(a)},
      {"ceil", TRACED(math::ceil(a)), REALS(std::ceil(a)), INTEGERS(a)},
      {"trunc", TRACED(math::trunc(a)), REALS(std::trunc(a)), INTEGERS(a)},
      {"round", TRACED(math::round(a)), REALS(std::nearbyint(a)), INTEGERS(a)},
      {"&", TRACED(a & b), nullptr, INTEGERS(a & b)},
      {"|", TRACED(a | b), nullptr, INTEGERS(a | b)},
      {"^", TRACED(a ^ b), nullptr, INTEGERS(a ^ b)},
      {"~", TRACED(~a), nullptr, INTEGERS(~a), 0, Formula::not_of_bools},
      {"<<", TRACED(a << b), nullptr,
       INTEGERS(b < 0 || b > 63 ? 0 : wrapped_product(a, Exact{1} << b)), 0, Formula::not_of_bools},
      {">>", TRACED(a >> b), nullptr, INTEGERS(a >> (b < 0 || b > 64 ? 64 : b)), 0,
       Formula::not_of_bools},
      OPERATOR(==),
      OPERATOR(!=),
      OPERATOR(<),
      OPERATOR(<=),
      OPERATOR(>),
      OPERATOR(>=),
      {"logical_and", math::logical_and, BOTH(a != 0 && b != 0), 0, Formula::test},
      {"logical_or", math::logical_or, BOTH(a != 0 || b != 0), 0, Formula::test},
      {"logical_xor", math::logical_xor, BOTH((a != 0) != (b != 0)), 0, Formula::test},
      {"logical_not", TRACED(!a), BOTH(a == 0), 0, Formula::test},
      {"> -1", TRACED(a > -1), BOTH(a > -1), 0, Formula::test},
      {"isnan", TRACED(math::isnan(a)), REALS(std::isnan(a)), INTEGERS(0), 0, Formula::test},
      {"isinf", TRACED(math::isinf(a)), REALS(std::isinf(a)), INTEGERS(0), 0, Formula::test},
      {"isfinite", TRACED(math::isfinite(a)), REALS(std::isfinite(a)), INTEGERS(1), 0,
       Formula::test},
      {"signbit", TRACED(math::signbit(a)), REALS(std::signbit(a)), INTEGERS(a < 0), 0,
       Formula::test},
      {"rsqrt", TRACED(math::rsqrt(a)), REALS(1 / std::sqrt(a)), nullptr, 6},
      {"sigmoid", TRACED(math::sigmoid(a)), REALS(1 / (1 + std::exp(-a))), nullptr, 16},
      {"logaddexp", math::logaddexp, log_add_exp, nullptr, 16},
      OF_ONE(sqrt, 6),
      OF_ONE(exp, 6),
      OF_ONE(expm1, 6),
      OF_ONE(log, 6),
      OF_ONE(log1p, 6),
      OF_ONE(log2, 6),
      OF_ONE(log10, 6),
      OF_ONE(sin, 8),
      OF_ONE(cos, 8),
      OF_ONE(tan, 10),
      OF_ONE(asin, 8),
      OF_ONE(acos, 8),
      OF_ONE(atan, 10),
      OF_ONE(sinh, 8),
      OF_ONE(cosh, 8),
      OF_ONE(tanh, 10),
      OF_ONE(asinh, 8),
      OF_ONE(acosh, 8),
      OF_ONE(atanh, 10),
      OF_ONE(erf, 32),
      OF_ONE(erfc, 32),
      OF_TWO(atan2, 12),
      OF_TWO(hypot, 8),
      OF_TWO(fmod, 0),
      OF_TWO(copysign, 0)};
}

#undef TRACED
#undef REALS
#undef INTEGERS
#undef BOTH
#undef OPERATOR
#undef OF_ONE
#undef OF_TWO

Exact exact_element(const Array& x, std::size_t i) {
  return x.dtype == DType::u64 ? Exact{static_cast<std::uint64_t>(x.integer(i))}
                               : Exact{x.integer(i)};
}

Array expected_of(const Formula& formula, const Array& a, const Array& b) {
  const DType dtype = formula.result == Formula::test ? DType::boolean : a.dtype;
  Array out(dtype, a.shape);
  std::vector<std::int64_t> integers;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (!is_floating(a.dtype)) {
      integers.push_back(
          static_cast<std::int64_t>(formula.of_integers(exact_element(a, i), exact_element(b, i))));
      continue;
    }
    out.values[i] = formula.of_reals(a.values[i], b.values[i]);
    // Its two terms may cancel.
    const double size = std::abs(out.values[i]) + (formula.name == "logaddexp" ? 1 : 0);
    out.errors[i] = formula.steps * step_error(a.dtype) * size;
  }
  return integers.empty() ? out : integer_array(dtype, a.shape, integers);
}

/// Every pair of edges: `a` changes down the rows, and `b` along them.
std::pair<Array, Array> pairs_of_edges(DType dtype) {
  Array edges = edges_of(dtype);
  const Dims shape{edges.shape[0], edges.shape[0]};
  const Array b = broadcast(edges, shape);
  edges.shape.push_back(1);
  return {broadcast(edges, shape), b};
}

void functions_at_the_edges(Bench& bench, DType dtype) {
  std::vector<Formula> formulas = all_formulas();
  std::erase_if(formulas, [&](const Formula& formula) {
    if (is_floating(dtype)) return formula.of_reals == nullptr;
    return formula.of_integers == nullptr ||
           (dtype == DType::boolean && formula.result == Formula::not_of_bools);
  });
  const auto [a, b] = pairs_of_edges(dtype);
  for (std::span rest(formulas); !rest.empty();) {
    const std::span batch = rest.first(std::min<std::size_t>(rest.size(), 30));
    rest = rest.subspan(batch.size());
    std::vector<Tensor> outputs;
    for (const Formula& formula : batch)
      outputs.push_back(
          bench.output(formula.result == Formula::test ? DType::boolean : dtype, a.shape));
    ops::map(bench.stream, std::vector<ops::Output>(outputs.begin(), outputs.end()),
             {bench.input(a), bench.input(b)}, Program([&](const Value& x, const Value& y) {
               std::vector<Value> results;
               for (const Formula& formula : batch) results.push_back(formula.traced(x, y));
               return results;
             }));
    for (std::size_t i = 0; i < batch.size(); ++i)
      bench.expect("map of " + batch[i].name + " on each pair of edges", outputs[i],
                   expected_of(batch[i], a, b));
  }
}

void next_after_moves_one_step(Bench& bench, DType dtype) {
  const double unit = unit_roundoff(dtype);
  const double least = dtype == DType::f16    ? 0x1p-24
                       : dtype == DType::bf16 ? 0x1p-133
                       : dtype == DType::f32  ? 0x1p-149
                                              : 0x1p-1074;
  const Array from = array_of(dtype, {8}, {1, 1, -1, -1, 0, 3, not_a_number, 1});
  const Array to = array_of(dtype, {8}, {2, -5, infinity, -2, -1, 3, 1, not_a_number});
  const Tensor out = bench.output(dtype, {8});
  ops::map(bench.stream, {out}, {bench.input(from), bench.input(to)}, Program(math::nextafter));
  bench.expect("map of nextafter", out,
               array_of(dtype, {8},
                        {1 + 2 * unit, 1 - unit, unit - 1, -1 - 2 * unit, -least, 3, not_a_number,
                         not_a_number}));
}

void casts_from(Bench& bench, DType from) {
  const Array x = edges_of(from);
  std::vector<Tensor> outputs;
  for (const DType to : all_dtypes) outputs.push_back(bench.output(to, x.shape));
  ops::map(bench.stream, std::vector<ops::Output>(outputs.begin(), outputs.end()), {bench.input(x)},
           Program([](const Value& element) {
             std::vector<Value> results;
             for (const DType to : all_dtypes) results.push_back(math::astype(element, to));
             return results;
           }));
  for (const Tensor& out : outputs)
    bench.expect("map of astype", out, reference::cast(x, out.dtype()));
}

}  // namespace

void add_function_cases(std::vector<Case>& list) {
  add_case(list, "Program.FunctionsAtTheEdges", all_dtypes, functions_at_the_edges);
  add_case(list, "Program.NextAfterMovesOneStep", float_dtypes, next_after_moves_one_step);
  add_case(list, "Program.CastsFrom", all_dtypes, casts_from);
}

}  // namespace backplane::conformance
