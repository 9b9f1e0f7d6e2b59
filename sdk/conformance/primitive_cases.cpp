// reduce, scan, sort and scatter.
#include <backplane/math.hpp>

#include "harness.hpp"
#include "reference_primitives.hpp"

namespace backplane::conformance {
namespace {

using ops::Combine;
using ops::Reduction;

/// One or two for each dtype that a fold can be done in, and for each way to get there.
constexpr DType folded_dtypes[] = {DType::bf16, DType::f32, DType::f64,    DType::i8,
                                   DType::i64,  DType::u64, DType::boolean};
constexpr const char* kind_names[] = {"sum", "prod", "min", "max", "argmin", "argmax"};

/// Draws from the edges of a dtype, with many ties.
Array drawn_edges(Bench& bench, DType dtype, const Dims& shape) {
  const Array edges = edges_of(dtype);
  const Array picks = bench.integers(DType::i32, shape, 0, static_cast<int>(edges.size()) - 1);
  return take(edges, shape, {picks.values.begin(), picks.values.end()});
}

/// Sums and products of floats would depend on their order at the edges, so those get only a few.
Array foldable(Bench& bench, DType dtype, const Dims& shape, Reduction kind) {
  if (!is_floating(dtype) || kind > Reduction::prod) return drawn_edges(bench, dtype, shape);
  Array x = bench.random(dtype, shape, kind == Reduction::sum ? -1 : 0.8, 1.25);
  x.values[3] = infinity;
  x.values[x.size() - 2] = not_a_number;
  return x;
}

DType result_of(Reduction kind, DType dtype) {
  const bool widens = kind <= Reduction::prod && !is_floating(dtype) && dtype != DType::u64;
  return widens || kind >= Reduction::argmin ? DType::i64 : dtype;
}

void check_fold(Bench& bench, Reduction kind, const Array& x, const Dims& axes, Forms forms = {}) {
  const Array expected = reference::fold(kind, x, axes, result_of(kind, x.dtype));
  const Tensor out = bench.output(expected.dtype, expected.shape, forms.out);
  ops::reduce(bench.stream, out, {bench.input(x, forms.a)}, kind, {.axes = axes});
  bench.expect(
      std::string("reduce by ") + kind_names[static_cast<int>(kind)] + " over " + to_string(axes),
      out, expected);
}

void fold_each_kind(Bench& bench, DType dtype) {
  for (int which = 0; which < 6; ++which) {
    const auto kind = static_cast<Reduction>(which);
    const Array x = foldable(bench, dtype, {3, 19, 7}, kind);
    for (const Dims& axes : {Dims{0}, Dims{1}, Dims{2}, Dims{0, 2}, Dims{}})
      check_fold(bench, kind, x, axes);
  }
}

void fold_shapes_and_strides(Bench& bench) {
  for (const Reduction kind : {Reduction::sum, Reduction::argmin}) {
    const Array x = bench.integers(DType::f32, {4, 3, 17, 21}, -9, 9);
    for (const Forms& forms : form_mixtures()) {
      for (const Dims& axes : {Dims{1}, Dims{0, 2, 3}}) check_fold(bench, kind, x, axes, forms);
    }
    check_fold(bench, kind, bench.integers(DType::f32, {2, 2, 3, 2, 2, 2, 3, 2}, -9, 9),
               {0, 2, 5, 7}, Form::gapped);
    check_fold(bench, kind, bench.random(DType::f32, {}), {});
    check_fold(bench, kind, Array(DType::f32, {0, 3}), {1});
    for (const Dims& shape : {Dims{2, 70'001}, Dims{3001, 37}}) {
      const Array many = bench.integers(DType::f32, shape, -999, 999);
      for (const Dims& axes : {Dims{0}, Dims{1}}) check_fold(bench, kind, many, axes);
    }
  }
  for (const Reduction kind : {Reduction::sum, Reduction::prod})
    check_fold(bench, kind, Array(DType::f32, {20, 0}), {1});
}

void long_sums_keep_their_digits(Bench& bench, DType dtype) {
  const Array tenths = array_of(dtype, {20'000, 16}, {0.1});
  check_fold(bench, Reduction::sum, tenths, {});
  check_fold(bench, Reduction::sum, tenths, {0});
}

void folds_a_program(Bench& bench) {
  const Array x = bench.integers(DType::f16, {5, 40}, -9, 9);
  const Array taps = bench.integers(DType::i8, {3}, -9, 9);
  Array expected(DType::f32, {5, 40});
  for (std::size_t i = 0; i < expected.size(); ++i) {
    for (std::size_t tap = 0; tap < 3 && i % 40 + tap < 40; ++tap)
      expected.values[i] += 0.5 * x.values[i + tap] * taps.values[tap];
  }
  const Tensor out = bench.output(DType::f32, expected.shape);
  const Program term([](const Value& table, const Value& tap, const Value& scale) {
    return scale * math::load(table, {math::index(0), math::index(1) + math::index(2)}, 0) * tap;
  });
  ops::reduce(bench.stream, out, {bench.input(x, Form::padded), bench.input(taps), 0.5},
              Reduction::sum, {.program = term, .axes = {-1}, .shape = Dims{5, 40, 3}});
  bench.expect("reduce of a program that correlates", out, expected);
}

void check_scan(Bench& bench, Reduction kind, const Array& x, int axis, Forms forms = {},
                bool in_place = false) {
  const Array expected = reference::scan(kind, x, axis, result_of(kind, x.dtype));
  const Tensor out =
      in_place ? bench.in_out(x, forms.out) : bench.output(expected.dtype, x.shape, forms.out);
  ops::scan(bench.stream, out, in_place ? out : bench.input(x, forms.a), kind, {axis});
  bench.expect(std::string("scan by ") + kind_names[static_cast<int>(kind)] + " along " +
                   std::to_string(axis),
               out, expected);
}

void scan_each_kind(Bench& bench, DType dtype) {
  for (int which = 0; which < 4; ++which) {
    const auto kind = static_cast<Reduction>(which);
    const Array x = foldable(bench, dtype, {19, 37}, kind);
    for (const int axis : {0, 1}) check_scan(bench, kind, x, axis);
  }
}

void scan_shapes_and_strides(Bench& bench) {
  const Array x = bench.integers(DType::f32, {2, 3, 9, 35}, -9, 9);
  for (const Forms& forms : form_mixtures()) {
    for (const int axis : {1, 3}) check_scan(bench, Reduction::sum, x, axis, forms);
  }
  for (const Dims& shape : {Dims{1, 1}, Dims{0, 3}, Dims{2, 40'001}, Dims{1100, 33}}) {
    const Array many = bench.random(DType::f32, shape, 0, 1);
    for (const int axis : {0, 1}) check_scan(bench, Reduction::sum, many, axis, Form::dense, true);
  }
}

void check_sort(Bench& bench, const Array& x, int axis, std::int64_t kept, Forms forms = {}) {
  for (const bool descending : {false, true}) {
    const auto [sorted, order] = reference::sort(x, axis, descending, kept);
    const Tensor values = bench.output(x.dtype, sorted.shape, forms.out);
    const Tensor indices = bench.output(DType::i64, sorted.shape, forms.b);
    const Tensor given = bench.input(x, forms.a);
    // One way writes both outputs at once, and the other each by itself.
    ops::sort(bench.stream, values, descending ? Tensor{} : indices, given, {axis, descending});
    if (descending) ops::sort(bench.stream, {}, indices, given, {axis, descending});
    const std::string call = std::string(descending ? "descending" : "ascending") + " sort along " +
                             std::to_string(axis);
    bench.expect(call + ", indices", indices, order);
    bench.expect(call + ", values", values, sorted);
  }
}

void sorts_the_edges(Bench& bench, DType dtype) {
  for (const std::int64_t length : {13, 300}) {
    const Array x = drawn_edges(bench, dtype, {3, length});
    for (const std::int64_t kept : {length, length / 5}) check_sort(bench, x, 1, kept);
  }
}

void sort_shapes_and_strides(Bench& bench) {
  const Array x = bench.integers(DType::f32, {2, 5, 3, 33}, -9, 9);
  for (const Forms& forms : form_mixtures()) {
    check_sort(bench, x, 1, 5, forms);
    check_sort(bench, x, 3, 20, forms);
  }
  check_sort(bench, x, 3, 0);
  check_sort(bench, bench.random(DType::f32, {4, 1}), 1, 1);
  check_sort(bench, bench.random(DType::f32, {701, 17}), 1, 17);
  Array many = bench.random(DType::f32, {10'001});
  for (const std::int64_t kept : {1, 50, 10'001}) check_sort(bench, many, 0, kept);
  std::ranges::sort(many.values);
  check_sort(bench, many, 0, 50);
}

void check_scatter(Bench& bench, const Array& old, const Array& indices, const Array& values,
                   const ops::ScatterOptions& options, Forms forms = {}) {
  Dims shape = old.shape;
  shape[options.axis] = indices.shape[options.axis];
  const Tensor out = bench.in_out(old, forms.out);
  ops::scatter(bench.stream, out, bench.input(indices, forms.a), bench.input(values, forms.b),
               options);
  bench.expect("scatter with combine " + std::to_string(static_cast<int>(options.combine)) +
                   " along " + std::to_string(options.axis),
               out,
               reference::scatter(old, broadcast(indices, shape), broadcast(values, shape),
                                  options.axis, options.combine));
}

/// Each step is rounded, so only the right order gives these bits.
void scatter_combines_in_order(Bench& bench, DType dtype) {
  for (int which = 0; which < 5; ++which) {
    const auto combine = static_cast<Combine>(which);
    const Reduction like = combine == Combine::add   ? Reduction::sum
                           : combine == Combine::mul ? Reduction::prod
                                                     : Reduction::max;
    const Array old = foldable(bench, dtype, {3, 9}, like);
    const Array indices = bench.integers(DType::i64, {3, 40}, 0, 7);
    check_scatter(bench, old, indices, foldable(bench, dtype, {3, 40}, like),
                  {.axis = 1, .combine = combine});
  }
}

void scatter_shapes_and_strides(Bench& bench) {
  const Array old = bench.random(DType::f32, {3, 6, 20});
  for (const Forms& forms : form_mixtures()) {
    for (const Dims& shape : {Dims{3, 9, 20}, Dims{1, 9, 1}}) {
      const Array indices = bench.integers(DType::i32, shape, 0, 5);
      check_scatter(bench, old, indices, bench.random(DType::f32, {3, 9, 20}),
                    {.axis = 1, .combine = Combine::add}, forms);
    }
  }
  const Array distinct = integer_array(DType::i64, {1, 3, 1}, {5, 0, 2});
  check_scatter(bench, old, distinct, bench.random(DType::f32, {}), {.axis = 1, .unique = true});
  check_scatter(bench, old, Array(DType::i64, {3, 0, 20}), Array(DType::f32, {3, 0, 20}),
                {.axis = 1});
  check_scatter(bench, bench.random(DType::f16, old.shape), distinct,
                bench.random(DType::f32, {3, 3, 20}), {.axis = 1, .unique = true});
  const Array many = bench.integers(DType::i64, {20'001}, 0, 999);
  check_scatter(bench, Array(DType::f32, {1000}), many, bench.random(DType::f32, many.shape),
                {.axis = 0, .combine = Combine::add});
}

void scatter_index_out_of_range(Bench& bench) {
  const Array old = bench.random(DType::f32, {5});
  const Array values = bench.random(DType::f32, {3});
  for (const std::int64_t bad : {std::int64_t{5}, std::int64_t{-1}, (std::int64_t{1} << 32) + 1}) {
    for (const bool unique : {false, true}) {
      const std::string call = "scatter to index " + std::to_string(bad);
      const Array indices = integer_array(DType::i64, {3}, {4, bad, 0});
      const Tensor out = bench.in_out(old);
      ops::scatter(bench.stream, out, bench.input(indices), bench.input(values),
                   {.unique = unique});
      const std::string message =
          require_error(ErrorCode::invalid_argument, call, [&] { bench.stream.synchronize(); });
      require(message.find("scatter") != std::string::npos,
              call + ": the error does not name the op: " + message);
      bench.expect_guards(call, out);
      check_scatter(bench, old, indices, values, {.axis = 0, .unique = unique, .drop = true});
    }
  }
}

}  // namespace

void add_primitive_cases(std::vector<Case>& list) {
  constexpr DType summed_dtypes[] = {DType::f32, DType::f64};
  add_case(list, "Fold.EachKind", folded_dtypes, fold_each_kind);
  add_case(list, "Fold.ShapesAndStrides", fold_shapes_and_strides);
  add_case(list, "Fold.LongSumsKeepTheirDigits", summed_dtypes, long_sums_keep_their_digits);
  add_case(list, "Fold.TakesAProgram", folds_a_program);
  add_case(list, "Scan.EachKind", folded_dtypes, scan_each_kind);
  add_case(list, "Scan.ShapesAndStrides", scan_shapes_and_strides);
  add_case(list, "Sort.OrdersTheEdges", all_dtypes, sorts_the_edges);
  add_case(list, "Sort.ShapesAndStrides", sort_shapes_and_strides);
  add_case(list, "Scatter.CombinesInOrder", folded_dtypes, scatter_combines_in_order);
  add_case(list, "Scatter.ShapesAndStrides", scatter_shapes_and_strides);
  add_case(list, "Scatter.IndexOutOfRangeFailsTheStream", scatter_index_out_of_range);
}

}  // namespace backplane::conformance
