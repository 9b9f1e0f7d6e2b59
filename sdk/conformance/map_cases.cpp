// map: rounding, scalars, layouts, indices and loads.
#include <backplane/math.hpp>
#include <backplane/ops.hpp>
#include <backplane/primitive_ops.hpp>
#include <cmath>

#include "harness.hpp"
#include "reference.hpp"

namespace backplane::conformance {
namespace {

/// An array whose element at each row-major position is `value(position)`.
template <class Function>
Array tabulated(DType dtype, const Dims& shape, const Function& value) {
  Array out(dtype, shape);
  for (std::size_t i = 0; i < out.size(); ++i) out.values[i] = static_cast<double>(value(i));
  return out;
}

void never_fuses(Bench& bench, DType dtype) {
  // The square is 1 + 2 small + small^2, and its rounding loses the last term.
  const double small = dtype == DType::f32 ? 0x1p-13 : 0x1p-28;
  const Tensor first = bench.output(dtype, {67});
  const Tensor second = bench.output(dtype, {67});
  const Tensor fused = bench.output(dtype, {67});
  const Array factor = array_of(dtype, {67}, {1 + small});
  ops::map(bench.stream, {first, second, fused},
           {bench.input(factor), bench.input(factor),
            bench.input(array_of(dtype, {67}, {1 + 2 * small}))},
           Program([](const Value& a, const Value& b, const Value& c) {
             return std::tuple(a * b - c, b * b - a * a, math::fma(a, b, -c));
           }));
  bench.expect("map of a * b - c", first, Array(dtype, {67}));
  bench.expect("map of b * b - a * a", second, Array(dtype, {67}));
  bench.expect("map of fma", fused, array_of(dtype, {67}, {small * small}));
}

void rounds_halves_only_when_told(Bench& bench, DType dtype) {
  const double unit = unit_roundoff(dtype);
  const Tensor kept = bench.output(dtype, {3});
  const Tensor lost = bench.output(dtype, {3});
  const Tensor product = bench.output(DType::f32, {3});
  const Tensor equal = bench.output(DType::boolean, {3});
  const Array tenth = array_of(dtype, {3}, {0.1});
  ops::map(bench.stream, {kept, lost, product, equal},
           {bench.input(array_of(dtype, {3}, {1})), bench.input(tenth), 0.1},
           Program([&](const Value& one, const Value& x, const Value& number) {
             return std::tuple(one + unit / 2 - one, math::astype(one + unit / 2, dtype) - one,
                               one * number, x == number && x == 0.1);
           }));
  bench.expect("map of a sum that only f32 holds", kept, array_of(dtype, {3}, {unit / 2}));
  bench.expect("map of that sum through astype", lost, Array(dtype, {3}));
  bench.expect("map of a product with a number", product, array_of(DType::f32, {3}, {0.1}));
  bench.expect("map of a comparison with a number", equal, integer_array(DType::boolean, {3}, {1}));
}

void moves_keep_bits(Bench& bench, DType dtype) {
  const std::size_t size = size_of(dtype);
  const DType bits = size == 2 ? DType::u16 : size == 4 ? DType::u32 : DType::u64;
  const std::int64_t sign = static_cast<std::int64_t>(std::uint64_t{1} << (8 * size - 1));
  const std::int64_t quiet = dtype == DType::f16    ? 1 << 9
                             : dtype == DType::bf16 ? 1 << 6
                             : dtype == DType::f32  ? 1 << 22
                                                    : std::int64_t{1} << 51;
  // -0, a subnormal number, and NaNs with payloads, of which one signals.
  const Array x = integer_array(bits, {5}, {sign, 1, -1, -3, ~quiet});
  const Tensor given = bench.input(x);
  const Tensor as_floats(given.buffer(), {dtype, given.shape(), given.strides()}, given.offset());
  const Tensor moved = bench.output(bits, {5});
  const Tensor recast = bench.output(bits, {5});
  ops::map(bench.stream, {Tensor(moved.buffer(), as_floats.layout(), moved.offset()), recast},
           {as_floats}, Program([&](const Value& table) {
             const Value picked =
                 math::where(math::index(0) < 9, math::load(table, {math::index(0)}), 0);
             return std::pair(picked, math::bitcast(table, bits));
           }));
  bench.expect("map that loads and picks", moved, x);
  bench.expect("map of bitcast", recast, x);
}

void takes_new_scalars(Bench& bench) {
  const Program scaled([](const Value& x, const Value& real, const Value& integer,
                          const Value& flag, const Value& huge) {
    return std::tuple(x * real, math::where(flag, x + integer, x),
                      math::astype(x, DType::u64) + huge);
  });
  const Array x = integer_array(DType::i64, {3}, {1, 2, -3});
  for (const std::int64_t step : {std::int64_t{1} << 60, std::int64_t{-7}, std::int64_t{0}}) {
    const Tensor product = bench.output(DType::f32, {3});
    const Tensor sum = bench.output(DType::i64, {3});
    const Tensor wrapped = bench.output(DType::u64, {3});
    const double factor = step == 0 ? 0.5 : -4;
    ops::map(bench.stream, {product, sum, wrapped},
             {bench.input(x), factor, step + 1, step != 0, UINT64_MAX}, scaled);
    bench.expect("map with a real scalar", product,
                 array_of(DType::f32, {3}, {factor, 2 * factor, -3 * factor}));
    const std::int64_t added = step != 0 ? step + 1 : 0;
    bench.expect("map with an integer and a bool", sum,
                 integer_array(DType::i64, {3}, {1 + added, 2 + added, added - 3}));
    bench.expect("map with the largest u64", wrapped, integer_array(DType::u64, {3}, {0, 1, -4}));
  }
}

void check_mixed(Bench& bench, const Dims& shape, const Dims& of_b, Forms forms = {}) {
  const Array a = bench.integers(DType::f32, shape, -99, 99);
  const Array given = bench.integers(DType::i8, of_b, -99, 99);
  const Array b = broadcast(given, shape);
  const Tensor product = bench.output(DType::f32, shape, forms.out);
  const Tensor place = bench.output(DType::i32, shape, forms.b);
  ops::map(bench.stream, {product, place}, {bench.input(a, forms.a), bench.input(given, forms.b)},
           Program([](const Value& x, const Value& y) {
             return std::pair(x * y + 1, math::position() - y);
           }));
  bench.expect("map of x * y + 1", product,
               tabulated(DType::f32, shape, [&](auto i) { return a.values[i] * b.values[i] + 1; }));
  bench.expect("map of position() - y", place, tabulated(DType::i32, shape, [&](auto i) {
                 return static_cast<double>(i) - b.values[i];
               }));
}

void map_shapes_and_strides(Bench& bench) {
  for (const Dims& shape :
       {Dims{}, Dims{1}, Dims{1031}, Dims{0}, Dims{3, 0, 2}, Dims{5, 70}, Dims{100'003}})
    check_mixed(bench, shape, shape);
  for (const Forms& forms : form_mixtures()) {
    check_mixed(bench, {2, 3, 4, 5}, {2, 3, 4, 5}, forms);
    check_mixed(bench, {3, 300}, {3, 1}, forms);
  }
  for (const Dims& repeated : {Dims{}, Dims{8}, Dims{5, 1}, Dims{33, 1, 8}})
    check_mixed(bench, {33, 5, 8}, repeated);
  check_mixed(bench, {2, 2, 3, 2, 2, 2, 3, 2}, {2, 2, 3, 2, 2, 2, 3, 2},
              {Form::dense, Form::reversed, Form::gapped});
  check_mixed(bench, {259, 301}, {301}, {Form::padded, Form::transposed, Form::dense});
}

void reads_before_it_writes(Bench& bench) {
  for (const Form form : {Form::dense, Form::gapped}) {
    const Array a = bench.integers(DType::f32, {3, 333}, -99, 99);
    const Array b = bench.integers(DType::f32, a.shape, -99, 99);
    const Array c = bench.integers(DType::f32, a.shape, -99, 99);
    const Tensor first = bench.in_out(a, form);
    const Tensor second = bench.in_out(b, form);
    const Tensor third = bench.in_out(c, form);
    ops::map(bench.stream, {first, second, third}, {first, second, third},
             Program([](const Value& x, const Value& y, const Value& z) {
               return std::tuple(y + z, x, x * y - z);
             }));
    bench.expect("map in place, first output", first,
                 tabulated(DType::f32, a.shape, [&](auto i) { return b.values[i] + c.values[i]; }));
    bench.expect("map in place, second output", second, a);
    bench.expect("map in place, third output", third, tabulated(DType::f32, a.shape, [&](auto i) {
                   return a.values[i] * b.values[i] - c.values[i];
                 }));
  }
}

void loads_at_computed_indices(Bench& bench) {
  const Array table = bench.integers(DType::i16, {4, 6}, -999, 999);
  const Program padded_and_flipped([](const Value& x) {
    return std::pair(math::load(x, {math::index(0) - 1, math::size(x, -1) - math::index(-1)}, -7),
                     math::index(0) * math::size(1) + math::load(x, {3, 5}));
  });
  for (const Form form : all_forms) {
    const Tensor out = bench.output(DType::i16, {6, 8}, form);
    const Tensor starts = bench.output(DType::i32, {6, 8});
    ops::map(bench.stream, {out, starts}, {bench.input(table, after(form, 1))}, padded_and_flipped);
    bench.expect("map that pads and flips", out, tabulated(DType::i16, {6, 8}, [&](auto i) {
                   const bool is_inside = i / 8 >= 1 && i / 8 <= 4 && i % 8 >= 1 && i % 8 <= 6;
                   return is_inside ? table.values[(i / 8 - 1) * 6 + 6 - i % 8] : -7;
                 }));
    bench.expect("map of an index, a size and one load", starts,
                 tabulated(DType::i32, {6, 8}, [&](auto i) {
                   return static_cast<double>(i - i % 8) + table.values[23];
                 }));
  }
  const Tensor out = bench.output(DType::i16, {2, 2});
  ops::map(bench.stream, {out}, {bench.input(Array(DType::i16, {0, 3}))},
           Program([](const Value& x) {
             return math::load(x, {0, math::index(1)}, 9);
           }));
  bench.expect("map that loads from an empty table", out, array_of(DType::i16, {2, 2}, {9}));
}

void load_out_of_range_fails(Bench& bench) {
  const Array table = bench.random(DType::f32, {5, 3});
  const Program gather([](const Value& x, const Value& row) { return math::load(x, {row, 2}); });
  for (const std::int64_t bad : {std::int64_t{5}, std::int64_t{-1}, (std::int64_t{1} << 32) + 1,
                                 INT64_MIN, std::int64_t{1}}) {
    const std::string call = "map that loads row " + std::to_string(bad);
    const Tensor out = bench.output(DType::f32, {3});
    ops::map(bench.stream, {out},
             {bench.input(table), bench.input(integer_array(DType::i64, {3}, {4, bad, 0}))},
             gather);
    if (bad == 1) return bench.expect(call, out, take(table, {3}, {14, 5, 2}));
    const std::string message =
        require_error(ErrorCode::invalid_argument, call, [&] { bench.stream.synchronize(); });
    require(message.find("map") != std::string::npos,
            call + ": the error does not name the op: " + message);
    bench.expect_guards(call, out);
  }
}

void takes_the_most_operands(Bench& bench) {
  const Dims shape{2, 3, 2, 2, 2, 2, 2, 3};
  Array expected(DType::f32, shape);
  std::vector<Tensor> tensors;
  tensors.reserve(31);
  std::vector<ops::Input> inputs;
  for (int k = 0; k < 31; ++k) {
    const Array x = bench.integers(DType::f32, shape, -99, 99);
    for (std::size_t i = 0; i < x.size(); ++i)
      expected.values[i] += x.values[i] * (k - 9) + (k == 0 ? 0.5 : 0);
    inputs.insert(inputs.end(),
                  {tensors.emplace_back(bench.input(x, after(Form::dense, k))), k - 9});
  }
  inputs.emplace_back(0.5);
  const Tensor out = bench.output(DType::f32, shape);
  ops::map(bench.stream, {out}, inputs, Program(inputs.size(), [](std::span<const Value> given) {
             Value sum = given.back();
             for (std::size_t k = 0; k < 62; k += 2) sum += given[k] * given[k + 1];
             return std::vector{sum};
           }));
  bench.expect("map of 32 tensors and 32 scalars", out, expected);
}

void replays_in_a_graph(Bench& bench) {
  const Tensor x = bench.in_out(array_of(DType::f32, {4}, {3, 1, 4, 2}));
  const Tensor step = bench.in_out(array_of(DType::f32, {}, {0}));
  const Tensor order = bench.output(DType::i64, {4});
  const Graph graph = bench.stream.record_graph([&] {
    const Tensor sums = bench.stream.empty({4});
    ops::sort(bench.stream, sums, order, x);
    ops::scan(bench.stream, sums, sums, ops::Reduction::sum);
    ops::scatter(bench.stream, x, order, sums);
    ops::map(bench.stream, {x}, {x, step, 2},
             Program([](const Value& a, const Value& b, const Value& c) { return a * c - b; }));
    ops::reduce(bench.stream, step, {x}, ops::Reduction::min);
  });
  for (int i = 0; i < 3; ++i) graph.replay();
  // The first two replays leave {12, 2, 20, 6} and {38, 2, 78, 14}.
  bench.expect("a graph of five primitives, replayed three times", x,
               array_of(DType::f32, {4}, {106, 2, 262, 30}));
}

}  // namespace

void add_map_cases(std::vector<Case>& list) {
  constexpr DType wide_floats[] = {DType::f32, DType::f64};
  add_case(list, "Program.NeverFuses", wide_floats, never_fuses);
  add_case(list, "Program.RoundsHalvesOnlyWhenTold", half_dtypes, rounds_halves_only_when_told);
  add_case(list, "Program.MovesKeepBits", float_dtypes, moves_keep_bits);
  add_case(list, "Map.TakesNewScalars", takes_new_scalars);
  add_case(list, "Map.ShapesAndStrides", map_shapes_and_strides);
  add_case(list, "Map.ReadsBeforeItWrites", reads_before_it_writes);
  add_case(list, "Map.LoadsAtComputedIndices", loads_at_computed_indices);
  add_case(list, "Map.LoadOutOfRangeFailsTheStream", load_out_of_range_fails);
  add_case(list, "Map.TakesTheMostOperands", takes_the_most_operands);
  add_case(list, "Map.ReplaysInAGraph", replays_in_a_graph);
}

}  // namespace backplane::conformance
