// fill, copy, gather_rows and the random ops.
#include <backplane/ops.hpp>

#include "harness.hpp"
#include "reference.hpp"

namespace backplane::conformance {
namespace {

/// Both words differ from 0 and from each other.
constexpr std::uint64_t seed = 0x9e3779b912345678;
constexpr std::int64_t beyond_double = (std::int64_t{1} << 53) + 1;
constexpr DType index_dtypes[] = {DType::i32, DType::i64};
constexpr DType integer_dtypes[] = {DType::i8, DType::u8, DType::i32, DType::i64, DType::u64};

std::vector<Dims> odd_shapes() { return {{}, {1}, {67}, {0}, {3, 0, 2}, {2, 1, 3, 2, 1, 2, 3, 2}}; }

/// Values that any dtype holds.
Array sample(Bench& bench, DType dtype, const Dims& shape) {
  if (is_floating(dtype)) return bench.random(dtype, shape, -100, 100);
  return bench.integers(dtype, shape, 0, dtype == DType::boolean ? 1 : 127);
}

void check_fill(Bench& bench, ops::Scalar value, const Array& expected, Form form = Form::dense) {
  const Tensor out = bench.output(expected.dtype, expected.shape, form);
  ops::fill(bench.stream, out, value);
  bench.expect("fill", out, expected);
}

void check_copy(Bench& bench, DType dtype, const Dims& shape, const Array& x, Forms forms = {}) {
  const Tensor out = bench.output(dtype, shape, forms.out);
  ops::copy(bench.stream, out, bench.input(x, forms.a));
  bench.expect("copy", out, reference::cast(broadcast(x, shape), dtype));
}

void check_gather(Bench& bench, const Array& x, const Array& indices, Forms forms = {}) {
  const Array expected = reference::gather_rows(x, indices);
  const Tensor out = bench.output(x.dtype, expected.shape, forms.out);
  ops::gather_rows(bench.stream, out, bench.input(x, forms.a), bench.input(indices, forms.b));
  bench.expect("gather_rows", out, expected);
}

void fill_writes_every_element(Bench& bench, DType dtype) {
  const double value = is_floating(dtype) ? -0.1 : dtype == DType::boolean ? 1 : 77;
  for (const Dims& shape : odd_shapes()) check_fill(bench, value, array_of(dtype, shape, {value}));
  for (const Form form : all_forms) {
    check_fill(bench, value, array_of(dtype, {3, 5, 7}, {value}), form);
    check_fill(bench, 0, Array(dtype, {3, 5, 7}), form);
  }
}

void fill_takes_extreme_values(Bench& bench, DType dtype) {
  for (const double value : {infinity, -infinity, not_a_number, 65504.0, 0x1p-24}) {
    check_fill(bench, value, array_of(dtype, {5}, {value}));
  }
  check_fill(bench, -3, array_of(dtype, {5}, {-3}));
}

void fill_takes_integer_limits(Bench& bench, DType dtype) {
  const std::pair<DType, std::int64_t> limits[] = {
      {DType::i8, -128},       {DType::i8, 127},        {DType::u8, 255},
      {DType::i32, INT32_MIN}, {DType::i32, INT32_MAX}, {DType::i64, beyond_double},
      {DType::i64, INT64_MIN}, {DType::i64, INT64_MAX}};
  for (const auto& [of, value] : limits) {
    if (of == dtype) check_fill(bench, value, integer_array(dtype, {5}, {value}));
  }
  if (dtype == DType::i64)
    check_fill(bench, std::uint64_t{beyond_double}, integer_array(dtype, {5}, {beyond_double}));
  if (dtype == DType::u64) check_fill(bench, UINT64_MAX, integer_array(dtype, {5}, {-1}));
  if (dtype != DType::u8) return;
  const Tensor bytes = bench.output(dtype, {5});
  require_error(ErrorCode::invalid_argument, "fill of u8 with 256",
                [&] { ops::fill(bench.stream, bytes, 256); });
}

void copy_follows_strides(Bench& bench, DType dtype) {
  for (const Dims& shape : odd_shapes()) {
    check_copy(bench, dtype, shape, sample(bench, dtype, shape));
    check_copy(bench, dtype, shape, sample(bench, dtype, shape),
               {Form::gapped, Form::reversed, Form::dense});
  }
  const Dims shape{2, 3, 5, 7};
  for (const Forms& forms : form_mixtures()) {
    check_copy(bench, dtype, shape, sample(bench, dtype, shape), forms);
  }
  for (const Dims& from : {Dims{}, Dims{7}, Dims{3, 1, 1}, Dims{2, 1, 5, 1}}) {
    check_copy(bench, dtype, shape, sample(bench, dtype, from));
  }
}

void copy_casts_from(Bench& bench, DType from) {
  const Array x = edges_of(from);
  for (const DType to : data_dtypes) {
    check_copy(bench, to, x.shape, x);
    check_copy(bench, to, {3, x.shape[0]}, x, {Form::transposed, Form::gapped, Form::dense});
  }
}

void copy_in_place(Bench& bench) {
  const Array x = bench.random(DType::f32, {5, 7});
  const Tensor both = bench.in_out(x, Form::padded);
  ops::copy(bench.stream, both, both);
  bench.expect("copy in place", both, x);
}

void large_fills_and_copies(Bench& bench) {
  const Array x = bench.random(DType::f32, {100'003});
  check_fill(bench, 1.5, array_of(DType::f32, x.shape, {1.5}), Form::offset);
  check_copy(bench, DType::f32, x.shape, x, {Form::offset, Form::dense, Form::dense});
  check_copy(bench, DType::f32, {259, 301}, bench.random(DType::f32, {259, 301}),
             {Form::dense, Form::transposed, Form::dense});
}

void large_cast(Bench& bench) {
  const Array x = bench.random(DType::f32, {100'003});
  check_copy(bench, DType::f16, x.shape, x);
}

Array some_rows(DType index_dtype) {
  return integer_array(index_dtype, {7}, {4, 0, -1, 2, 2, -5, 1});
}

void gather_picks_rows(Bench& bench, DType dtype) {
  for (const DType index_dtype : index_dtypes) {
    const Array indices = some_rows(index_dtype);
    for (const Dims& shape : {Dims{5}, Dims{5, 16}, Dims{5, 1, 2, 1, 3, 1, 2, 2}, Dims{5, 0}}) {
      check_gather(bench, sample(bench, dtype, shape), indices);
    }
    check_gather(bench, sample(bench, dtype, {5, 3}), Array(index_dtype, {0}));
    if (dtype != DType::i64) continue;
    check_gather(bench, integer_array(dtype, {5, 2}, {beyond_double, INT64_MAX, INT64_MIN + 1}),
                 indices);
  }
}

void gather_takes_indices(Bench& bench, DType index_dtype) {
  for (const Forms& forms : form_mixtures()) {
    check_gather(bench, bench.random(DType::f32, {5, 3, 4}), some_rows(index_dtype), forms);
  }
  check_gather(bench, bench.random(DType::f32, {300, 67}),
               bench.integers(index_dtype, {1001}, -300, 299));
}

void gather_fails_out_of_range(Bench& bench, DType index_dtype) {
  const Array x = bench.random(DType::f32, {5, 3});
  // The i64 index would be in range if it were cut to 32 bits.
  const std::int64_t far = index_dtype == DType::i64 ? (std::int64_t{1} << 32) + 1 : INT32_MIN;
  for (const std::int64_t bad : {std::int64_t{5}, std::int64_t{-6}, far}) {
    const std::string call = "gather_rows with index " + std::to_string(bad);
    const Tensor out = bench.output(DType::f32, {3, 3});
    ops::gather_rows(bench.stream, out, bench.input(x),
                     bench.input(integer_array(index_dtype, {3}, {1, bad, 0})));
    require_error(ErrorCode::invalid_argument, call, [&] { bench.stream.synchronize(); });
    bench.expect_guards(call, out);
    check_gather(bench, x, integer_array(index_dtype, {3}, {1, 4, 0}));
  }
}

/// Draws from the device and from the reference in step.
class Draws {
 public:
  Draws(Bench& bench, std::uint64_t start) : bench_(bench), generator_(start) {
    bench.device.set_seed(start);
  }

  void uniform(DType dtype, const Dims& shape, const ops::UniformOptions& o = {}, Form form = {}) {
    const Tensor out = bench_.output(dtype, shape, form);
    ops::random_uniform(bench_.stream, out, o);
    bench_.expect("random_uniform", out, generator_.uniform(dtype, shape, o.low, o.high));
  }

  void normal(DType dtype, const Dims& shape, const ops::NormalOptions& o = {}, Form form = {}) {
    const Tensor out = bench_.output(dtype, shape, form);
    ops::random_normal(bench_.stream, out, o);
    bench_.expect("random_normal", out, generator_.normal(dtype, shape, o.mean, o.stddev));
  }

 private:
  Bench& bench_;
  reference::Generator generator_;
};

void uniforms_have_exact_bits(Bench& bench, DType dtype) {
  Draws draws(bench, seed);
  ops::UniformOptions range{-3, 100};
  if (to_string(dtype)[0] == 'u') range = {0, 256};
  if (dtype == DType::i64) range = {-1e15, 1e15};
  if (dtype == DType::boolean) range = {0, 2};
  for (const Dims& shape : odd_shapes()) draws.uniform(dtype, shape, range);
  for (const Form form : all_forms) draws.uniform(dtype, {3, 5, 7}, range, form);
}

void uniforms_stay_below_high(Bench& bench, DType dtype) {
  Draws draws(bench, seed);
  draws.uniform(dtype, {1001});
  // The range is two values wide, so a quarter of the draws round up to its end.
  draws.uniform(dtype, {101}, {1, 1 + 4 * unit_roundoff(dtype)});
}

void normals_match_within_rounding(Bench& bench, DType dtype) {
  Draws draws(bench, seed);
  ops::NormalOptions spread =
      is_floating(dtype) ? ops::NormalOptions{-1.5, 0.3} : ops::NormalOptions{60, 9};
  if (dtype == DType::boolean) spread = {5, 0.1};
  for (const Dims& shape : odd_shapes()) draws.normal(dtype, shape, spread);
  for (const Form form : all_forms) draws.normal(dtype, {3, 5, 7}, spread, form);
}

void odd_counts_at_odd_offsets(Bench& bench, DType dtype) {
  Draws draws(bench, seed);
  for (const std::int64_t count : {0, 1, 3, 1001}) {
    draws.normal(dtype, {count}, {}, Form::offset);
    draws.uniform(dtype, {count}, {}, Form::offset);
  }
}

void reseeding_starts_again(Bench& bench) {
  const Tensor first = bench.output(DType::f32, {9});
  ops::random_uniform(bench.stream, first);
  bench.expect("random_uniform on a new device", first,
               reference::Generator(bench.device.seed()).uniform(DType::f32, {9}));
  for (const std::uint64_t start : {seed, seed, std::uint64_t{0}, UINT64_MAX}) {
    Draws draws(bench, start);
    require(bench.device.seed() == start, "seed() is not what set_seed() was given");
    draws.uniform(DType::f32, {9});
    draws.normal(DType::f32, {9});
  }
}

void draws_follow_call_order(Bench& bench) {
  bench.device.set_seed(seed);
  const Tensor first = bench.output(DType::f32, {9});
  const Tensor second = bench.output(DType::f32, {9});
  bench.stream.synchronize();
  const Stream gated = bench.device.stream(1);
  Gate gate(gated);
  ops::random_uniform(gated, first);
  ops::random_uniform(bench.stream, second);
  bench.device.set_seed(1);
  gate.open();
  gated.synchronize();
  reference::Generator generator(seed);
  bench.expect("random_uniform, called first", first, generator.uniform(DType::f32, {9}));
  bench.expect("random_uniform, called second", second, generator.uniform(DType::f32, {9}));
}

void draws_can_be_repeated(Bench& bench) {
  bench.device.set_seed(seed);
  reference::Generator generator(seed);
  const Array first = generator.uniform(DType::f32, {9});
  const Array second = generator.normal(DType::f32, {9});
  Tensor out = bench.output(DType::f32, {9});
  ops::random_normal(bench.stream, out, {.seed = seed, .offset = 3});
  bench.expect("random_normal with a seed and an offset", out, second);
  const RandomState start = bench.device.random_state();
  for (int i = 0; i < 2; ++i, bench.device.set_random_state(start)) {
    out = bench.output(DType::f32, {9});
    ops::random_uniform(bench.stream, out);
    bench.expect("random_uniform from the first state", out, first);
    require(bench.device.random_state() == RandomState{seed, 3},
            "nine f32 did not take three blocks");
  }
}

void large_draws(Bench& bench) {
  Draws draws(bench, seed);
  draws.uniform(DType::f32, {100'003}, {-0.1, 0.7});
  draws.normal(DType::f32, {100'003});
}

}  // namespace

void add_data_cases(std::vector<Case>& list) {
  add_case(list, "Fill.WritesEveryElement", all_dtypes, fill_writes_every_element);
  add_case(list, "Fill.TakesExtremeValues", float_dtypes, fill_takes_extreme_values);
  add_case(list, "Fill.TakesIntegerLimits", integer_dtypes, fill_takes_integer_limits);
  add_case(list, "Copy.FollowsStrides", all_dtypes, copy_follows_strides);
  add_case(list, "Copy.CastsFrom", data_dtypes, copy_casts_from);
  add_case(list, "Copy.InPlace", copy_in_place);
  add_case(list, "Copy.Large", large_fills_and_copies);
  add_case(list, "Copy.LargeCast", large_cast);
  add_case(list, "Gather.PicksRows", data_dtypes, gather_picks_rows);
  add_case(list, "Gather.TakesIndices", index_dtypes, gather_takes_indices);
  add_case(list, "Gather.IndexOutOfRangeFailsTheStream", index_dtypes, gather_fails_out_of_range);
  add_case(list, "Random.UniformsHaveExactBits", all_dtypes, uniforms_have_exact_bits);
  add_case(list, "Random.UniformsStayBelowHigh", float_dtypes, uniforms_stay_below_high);
  add_case(list, "Random.NormalsMatchWithinRounding", data_dtypes, normals_match_within_rounding);
  add_case(list, "Random.OddCountsAtOddOffsets", float_dtypes, odd_counts_at_odd_offsets);
  add_case(list, "Random.ReseedingStartsAgain", reseeding_starts_again);
  add_case(list, "Random.DrawsFollowCallOrder", draws_follow_call_order);
  add_case(list, "Random.DrawsCanBeRepeated", draws_can_be_repeated);
  add_case(list, "Random.Large", large_draws);
}

}  // namespace backplane::conformance
