#include <backplane/transformer_ops.hpp>
#include <cmath>

#include "reference.hpp"
#include "reference_blocks.hpp"

namespace backplane::conformance {
namespace {

struct QuantizedCall {
  BlockFormat format;
  Dims rows;  ///< Of the output.
  std::int64_t n, k;
  bool may_round = false;
  std::int64_t experts = 0;
  DType dtype = DType::f32;
  Forms forms{};
};

std::string name_of(BlockFormat format) {
  const ops::detail::Definition& op = ops::detail::definition("dequantize");
  return std::string(op.attributes[0].choices[static_cast<std::size_t>(format)]);
}

Dims ending_in(Dims shape, std::int64_t size) {
  shape.push_back(size);
  return shape;
}

/// Each run of 32 has a size of its own, and holds multiples of 1/127 of it. So rounding to 8 bits
/// changes next to nothing, and the product must be as exact with it as without.
Array rows_on_the_grid(Bench& bench, const Dims& shape) {
  Array x = bench.integers(DType::f32, shape, -127, 127);
  for (std::size_t i = 0; i < x.size(); ++i) {
    const std::size_t run = i / 32;
    if (i % 32 == run * 7 % 32) x.values[i] = run % 2 == 0 ? 127 : -127;
    x.values[i] = run % 11 == 5 ? 0 : std::ldexp(x.values[i], -6 - static_cast<int>(run % 3));
  }
  return x;
}

/// With `slack`, each element of `x` may move by that share of its run's largest.
void check_product(Bench& bench, const QuantizedCall& call, const Array& x, double slack = 0) {
  const reference::Quantized weights = reference::random_blocks(
      bench, call.format,
      call.experts > 0 ? Dims{call.experts, call.n, call.k} : Dims{call.n, call.k});
  const Array experts =
      bench.integers(call.rows.size() > 1 ? DType::i32 : DType::i64, call.rows, 0,
                     static_cast<int>(std::max<std::int64_t>(call.experts, 1)) - 1);
  const Tensor out = bench.output(call.dtype, ending_in(call.rows, call.n), call.forms.out);
  ops::quantized_matmul(
      bench.stream, out, bench.input(x, call.forms.a), bench.input(weights.blocks, call.forms.b),
      call.format,
      {call.experts > 0 ? bench.input(experts, call.forms.a) : Tensor{}, call.may_round});

  const Array rows = broadcast(x, ending_in(call.rows, call.k));
  std::vector<double> moves(rows.size());
  for (std::size_t i = 0; slack > 0 && i < rows.size(); ++i) {
    for (std::size_t j = i / 32 * 32; j < i / 32 * 32 + 32; ++j)
      moves[i] = std::max(moves[i], slack * std::abs(rows.values[j]));
  }
  Array wanted(call.dtype, out.shape());
  const double step =
      (reference::sum_steps(static_cast<double>(call.k)) + 6) * step_error(DType::f32);
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    const std::size_t row = i / call.n;
    const std::size_t first = (experts.integer(row) * call.n + i % call.n) * call.k;
    for (std::size_t j = 0, at = row * call.k; std::cmp_less(j, call.k); ++j, ++at) {
      wanted.values[i] += rows.values[at] * weights.numbers.values[first + j];
      wanted.errors[i] += std::abs(rows.values[at]) * weights.numbers.errors[first + j] * step +
                          moves[at] * std::abs(weights.numbers.values[first + j]);
    }
  }
  bench.expect(
      "quantized_matmul in " + name_of(call.format) + (call.may_round ? ", may_round" : ""), out,
      wanted);
}

void check_product(Bench& bench, const QuantizedCall& call) {
  const Dims shape = ending_in(call.rows, call.k);
  check_product(bench, call,
                call.may_round ? rows_on_the_grid(bench, shape) : bench.random(call.dtype, shape));
}

void check_dequantize(Bench& bench, BlockFormat format, const Dims& shape, DType dtype = DType::f32,
                      const Forms& forms = {}) {
  reference::Quantized given = reference::random_blocks(bench, format, shape);
  const Tensor out = bench.output(dtype, shape, forms.out);
  ops::dequantize(bench.stream, out, bench.input(given.blocks, forms.a), format);
  given.numbers.dtype = dtype;
  for (double& error : given.numbers.errors) error *= 3 * step_error(DType::f32);
  bench.expect("dequantize in " + name_of(format), out, given.numbers);
}

template <BlockFormat Format>
void format_is_read_rightly(Bench& bench) {
  const std::int64_t block = std::max<std::int64_t>(block_size(Format).numbers, 32);
  check_dequantize(bench, Format, {3, 2, 1024 + block});
  for (const bool may_round : {false, true}) {
    // Every count of blocks and of rows that kernels take together, and what is left over.
    for (const std::int64_t blocks : {1, 2, 3, 4, 7})
      check_product(bench, {Format, {1}, 5, blocks * block, may_round});
    for (const std::int64_t rows : {2, 3, 4, 5, 8, 9, 13})
      check_product(bench, {Format, {rows}, 35, 256 + rows % 4 * block, may_round});
    check_product(bench, {Format, {}, 131, 512, may_round});
    check_product(bench, {Format, {9, 2}, 33, 256, may_round, 5});
  }
  check_product(bench, {Format, {6}, 9, 256, true}, bench.random(DType::f32, {6, 256}), 1.0 / 253);
}

void quantized_layouts_and_sizes(Bench& bench) {
  for (const Forms& forms : form_mixtures()) {
    for (const std::int64_t rows : {1, 5})
      check_product(bench, {BlockFormat::q4_0, {2, rows}, 7, 96, true, 0, DType::f32, forms});
    check_product(bench, {BlockFormat::q8_0, {2, 3}, 7, 64, true, 3, DType::f32, forms});
    check_dequantize(bench, BlockFormat::q8_0, {2, 3, 64}, DType::f32, forms);
  }
  // As in a mixture of experts, where each token's row meets several matrices.
  check_product(bench, {BlockFormat::q8_0, {3, 2}, 7, 64, false, 4},
                bench.random(DType::f32, {3, 1, 64}));
  check_product(bench, {BlockFormat::q4_0, {600}, 40, 32, true});
  check_product(bench, {BlockFormat::none, {3}, 6, 37});
  for (const std::int64_t rows : {0, 2, 9}) check_product(bench, {BlockFormat::q4_0, {rows}, 3, 0});
  for (const DType dtype : half_dtypes) {
    for (const std::int64_t rows : {2, 9})
      check_product(bench, {BlockFormat::q8_0, {rows}, 7, 64, false, 0, dtype});
    check_dequantize(bench, BlockFormat::q8_0, {2, 64}, dtype);
  }
}

void rounding_keeps_nan(Bench& bench) {
  for (const std::int64_t rows : {2, 9}) {
    Array x = rows_on_the_grid(bench, {rows, 64});
    x.values[64 + 37] = not_a_number;
    check_product(bench, {BlockFormat::q4_0, {rows}, 5, 64, true}, x);
  }
}

void expert_out_of_range_fails(Bench& bench) {
  const reference::Quantized weights =
      reference::random_blocks(bench, BlockFormat::q8_0, {3, 4, 32});
  for (const std::int64_t expert : {-1, 3}) {
    const Tensor out = bench.output(DType::f32, {2, 4});
    const std::string text = require_error(ErrorCode::invalid_argument, "a wrong expert", [&] {
      ops::quantized_matmul(bench.stream, out, bench.input(bench.random(DType::f32, {2, 32})),
                            bench.input(weights.blocks), BlockFormat::q8_0,
                            {bench.input(integer_array(DType::i32, {2}, {1, expert}))});
      bench.stream.synchronize();
    });
    require(text.find("quantized_matmul") != std::string::npos, "the error names no op: " + text);
    bench.expect_guards("quantized_matmul with a wrong expert", out);
  }
}

void check_quantize(Bench& bench, BlockFormat format, const Array& x, const Forms& forms = {}) {
  const Array wanted = reference::quantize(x, format);
  const Tensor blocks = bench.output(DType::u8, wanted.shape, forms.out);
  ops::quantize(bench.stream, blocks, bench.input(x, forms.a), format);
  bench.expect("quantize to " + name_of(format), blocks, wanted);
}

/// Each block's scale is a power of two, so that every device finds the same codes, ties included.
void quantize_is_exact(Bench& bench) {
  for (const BlockFormat format : {BlockFormat::q8_0, BlockFormat::q4_0}) {
    const int most = format == BlockFormat::q8_0 ? 127 * 4 : 8 * 4;
    Array x = bench.integers(DType::f32, {2, 3, 96}, -most, most);
    for (std::size_t i = 0; i < x.size(); ++i) {
      const std::size_t run = i / 32;
      if (i % 32 == run * 7 % 32) x.values[i] = run % 2 == 0 ? most : -most;
      x.values[i] = run == 4 ? 0 : std::ldexp(x.values[i], -static_cast<int>(run % 9));
    }
    check_quantize(bench, format, x);
    check_quantize(bench, format, x, {Form::padded, Form::gapped, Form::dense});
  }
}

}  // namespace

void add_quantized_cases(std::vector<Case>& list) {
  add_case(list, "Op.quantized_matmul", [](Bench& bench) {
    check_product(bench, {BlockFormat::q8_0, {2}, 8, 32});
  });
  add_case(list, "Op.dequantize", [](Bench& bench) {
    check_dequantize(bench, BlockFormat::q8_0, {8, 32});
  });
  add_case(list, "Op.quantize", [](Bench& bench) {
    check_quantize(bench, BlockFormat::q8_0, array_of(DType::f32, {8, 32}, {127, -3.25, 0.5, 64}));
  });
  add_case(list, "Quantized.Floats", format_is_read_rightly<BlockFormat::none>);
  add_case(list, "Quantized.Q4_0", format_is_read_rightly<BlockFormat::q4_0>);
  add_case(list, "Quantized.Q4_1", format_is_read_rightly<BlockFormat::q4_1>);
  add_case(list, "Quantized.Q5_0", format_is_read_rightly<BlockFormat::q5_0>);
  add_case(list, "Quantized.Q5_1", format_is_read_rightly<BlockFormat::q5_1>);
  add_case(list, "Quantized.Q8_0", format_is_read_rightly<BlockFormat::q8_0>);
  add_case(list, "Quantized.Q4_K", format_is_read_rightly<BlockFormat::q4_k>);
  add_case(list, "Quantized.Q5_K", format_is_read_rightly<BlockFormat::q5_k>);
  add_case(list, "Quantized.Q6_K", format_is_read_rightly<BlockFormat::q6_k>);
  add_case(list, "Quantized.LayoutsAndSizes", quantized_layouts_and_sizes);
  add_case(list, "Quantized.RoundingKeepsNaN", rounding_keeps_nan);
  add_case(list, "Quantized.AnExpertOutOfRangeFails", expert_out_of_range_fails);
  add_case(list, "Quantized.QuantizeIsExact", quantize_is_exact);
}

}  // namespace backplane::conformance
