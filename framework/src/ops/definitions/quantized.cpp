/// Ops on rows of quantised blocks.
#include "ops/definitions/block_numbers.hpp"
#include "ops/definitions/families.hpp"

namespace backplane::detail {
namespace {

constexpr std::array<std::string_view, 9> block_format_names{"none", "q4_0", "q4_1", "q5_0", "q5_1",
                                                             "q8_0", "q4_k", "q5_k", "q6_k"};
static_assert(block_format_names.size() == static_cast<std::size_t>(BlockFormat::q6_k) + 1);

namespace quantized {
enum { out, x, weights, experts };
}

Dims rows_of(const Dims& shape) { return Dims(std::span(shape.data(), shape.size() - 1)); }

Dims with_last_axis(Dims rows, std::int64_t size) {
  rows.push_back(size);
  return rows;
}

/// A decomposition needs one axis more.
void expect_rows(Checker& call, std::size_t operand) {
  call.expect_some_axis(operand);
  if (call[operand].rank() == max_rank)
    refuse(call.name(operand), " may have at most ", max_rank - 1, " axes");
}

/// How many numbers each row of an operand in the op's format stands for.
std::int64_t numbers_in_rows(Checker& call, std::size_t operand) {
  const std::string_view name = block_format_names[call.attribute(0)[0]];
  const auto format = static_cast<BlockFormat>(call.attribute(0)[0]);
  const DType dtype = call[operand].dtype;
  if (format == BlockFormat::none ? !is_floating(dtype) || dtype == DType::f64 : dtype != DType::u8)
    refuse(call.name(operand), " must be ", format == BlockFormat::none ? "f16, bf16 or f32" : "u8",
           " for the format ", name);
  const auto [per_block, elements] = block_size(format);
  const std::int64_t length = call[operand].shape.back();
  if (length % elements != 0)
    refuse("a row of ", call.name(operand), " has ", length, " bytes, but a block of ", name,
           " has ", elements);
  return length / elements * per_block;
}

void check_quantized_matmul(Checker& call) {
  using namespace quantized;
  expect_rows(call, x);
  call.expect_rank(weights, call.has(experts) ? 3 : 2);
  const std::int64_t depth = numbers_in_rows(call, weights);
  if (call[x].shape.back() != depth)
    refuse("x has ", call[x].shape.back(), " columns, but a row of weights stands for ", depth);
  Dims rows = rows_of(call[x].shape);
  if (call.has(experts)) rows = broadcast_shapes(rows, call[experts].shape);
  if (rows.size() + 1 >= max_rank) refuse("experts may have at most ", max_rank - 2, " axes");
  call.expect_shape(out, with_last_axis(rows, rows_of(call[weights].shape).back()));
  call.broadcast(x, with_last_axis(rows, depth));
  call.broadcast(experts, rows);
}

void check_dequantize(Checker& call) {
  enum { out, blocks };
  expect_rows(call, blocks);
  const std::int64_t length = numbers_in_rows(call, blocks);
  call.propose_dtype(DType::f32);
  call.expect_shape(out, with_last_axis(rows_of(call[blocks].shape), length));
}

void check_quantize(Checker& call) {
  enum { blocks, x };
  const auto format = static_cast<BlockFormat>(call.attribute(0)[0]);
  if (format != BlockFormat::q8_0 && format != BlockFormat::q4_0)
    refuse("it writes only the formats q8_0 and q4_0");
  expect_rows(call, x);
  const auto [per_block, bytes] = block_size(format);
  call.propose_dtype(DType::u8);
  call.propose_shape(
      blocks, with_last_axis(rows_of(call[x].shape), call[x].shape.back() / per_block * bytes));
  call.expect_rank(blocks, call[x].rank());
  const std::int64_t length = numbers_in_rows(call, blocks);
  call.expect_shape(x, with_last_axis(rows_of(call[blocks].shape), length));
}

/// The element of `table` at the program's own place on the leading axes.
Value load_in_row(const Value& table, std::size_t leading_axes, const Value& offset) {
  std::vector<Value> place(leading_axes + 1, offset);
  for (std::size_t i = 0; i < leading_axes; ++i) place[i] = math::index(static_cast<int>(i));
  return math::load(table, place);
}

void decompose_dequantize(Decomposition& tile) {
  const View blocks = tile.operand(1);
  tile.map({tile.operand(0)}, {blocks}, [&](const Value& table) {
    return number_in_row(
        static_cast<BlockFormat>(tile.attribute(0)), math::index(-1),
        [&](const Value& offset) { return load_in_row(table, blocks.layout.rank() - 1, offset); });
  });
}

/// Many rows share bands of widened weights, and a `matmul`.
void multiply_by_bands(Decomposition& tile) {
  using namespace quantized;
  const View result = tile.operand(out);
  const View rows = tile.operand(x);
  const std::size_t last = result.layout.rank() - 1;
  const std::int64_t columns = result.shape().back();
  const std::int64_t depth = rows.shape().back();
  const std::int64_t count = result.layout.count() / columns;
  const bool is_wide = result.dtype() == DType::f32;
  // A band that stays in the caches is as good as a larger one.
  const std::int64_t band =
      tile.how_many_fit(std::min(columns, std::max<std::int64_t>((1 << 22) / depth, 64)),
                        static_cast<double>(depth + (is_wide ? 0 : count)) * sizeof(float));
  const View widened = tile.temporary(DType::f32, {band, depth});
  const View all_sums =
      is_wide ? result : tile.temporary(DType::f32, with_last_axis(rows_of(rows.shape()), band));
  for (std::int64_t column = 0; column < columns; column += band) {
    const View matrix = widened.slice(0, 0, columns - column);
    const View part = result.slice(last, column, band);
    const View sums = is_wide ? part : all_sums.slice(last, 0, columns - column);
    tile.call("dequantize", {matrix, tile.operand(weights).slice(0, column, band)}, {},
              {{tile.attribute(0)}});
    tile.call("matmul", {sums, rows, matrix.permute({1, 0})}, {StepScalar(1.0), StepScalar(0.0)});
    if (!is_wide) tile.map({part}, {sums}, math::positive);
  }
}

/// With few rows, or with experts, each result is a `reduce` that decodes the weights as it goes.
void decompose_quantized_matmul(Decomposition& tile) {
  using namespace quantized;
  const View result = tile.operand(out);
  const std::size_t rank = result.layout.rank();
  const std::int64_t depth = tile.operand(x).shape().back();
  if (!tile.has(experts) && depth > 0 && rows_of(result.shape()).product() > 4)
    return multiply_by_bands(tile);
  const PartInput chosen =
      tile.has(experts) ? PartInput(tile.operand(experts).with_axis(rank - 1).with_axis(rank)) : 0;
  tile.reduce(Reduction::sum, result.with_axis(rank), with_last_axis(result.shape(), depth),
              {tile.operand(x).with_axis(rank - 1), tile.operand(weights), chosen},
              [&](const Value& factor, const Value& table, const Value& expert) {
                return factor * number_in_row(static_cast<BlockFormat>(tile.attribute(0)),
                                              math::index(-1), [&](const Value& offset) {
                                                std::vector place{math::index(-2), offset};
                                                if (tile.has(experts))
                                                  place.insert(place.begin(), expert);
                                                return math::load(table, place);
                                              });
              });
}

void decompose_quantize(Decomposition& tile) {
  const auto format = static_cast<BlockFormat>(tile.attribute(0));
  const bool has_bytes = format == BlockFormat::q8_0;
  const auto [per_block, bytes] = block_size(format);
  Dims each = tile.operand(1).shape();
  const std::size_t last = each.size();
  each[last - 1] /= per_block;
  const View x = tile.operand(1).reshape(with_last_axis(each, per_block));
  const View blocks = tile.operand(0).reshape(with_last_axis(each, bytes));
  const View extreme = tile.temporary(DType::i64, with_last_axis(each, 1));
  const View inverse = tile.temporary(DType::f32, extreme.shape());

  // The number of the largest magnitude becomes the code 127 or -127, or -8.
  tile.reduce(Reduction::argmax, extreme, x.shape(), {x}, math::abs);
  tile.map({inverse, blocks.slice(last, 0, 1), blocks.slice(last, 1, 1)}, {x, extreme},
           [&](const Value& table, const Value& place) {
             const Value most = math::astype(load_in_row(table, last, place), DType::f32);
             const Value scale = has_bytes ? math::abs(most) / 127 : most / -8;
             const Value bits = math::bitcast(math::astype(scale, DType::f16), DType::u16);
             return std::tuple(math::where(scale == 0, 0, 1 / scale), bits & 255, bits >> 8);
           });
  const View codes = blocks.slice(last, 2, per_block);
  if (has_bytes) {
    return tile.map({codes}, {x, inverse}, [](const Value& number, const Value& by) {
      // A half goes away from zero.
      const Value whole = math::trunc(number * by);
      const Value code = whole + math::trunc(2 * (number * by - whole));
      return math::bitcast(math::astype(code, DType::i8), DType::u8);
    });
  }
  tile.map({codes}, {x.slice(last, 0, 16), x.slice(last, 16, 16), inverse},
           [](const Value& low, const Value& high, const Value& by) {
             const auto code = [&](const Value& number) {
               return math::minimum(math::astype(number * by + 8.5, DType::u8), 15);
             };
             return code(low) | code(high) << 4;
           });
}

}  // namespace

void add_quantized_ops(Family& all) {
  const Parameter format{"format", Type::choice, Parameter::required, {}, 0, block_format_names};
  const Parameter blocks{"blocks", Type::any_tensor, Parameter::batched};
  const Parameter out = tensor("out", Parameter::batched);
  const Parameter x = tensor("x", Parameter::batched);
  all.push_back(
      {{.name = "quantized_matmul",
        .doc = "out = x @ weights.T, for rows of quantised blocks. Experts pick each row's matrix.",
        .contract =
            "x is [..., K], out [..., N] and experts [...]. weights is [N, B], or with experts [E, "
            "N, B]: each row is B bytes of u8 in the blocks of docs/language-models.md, or for the "
            "format none K floats. An expert that is negative or not below E fails the work. With "
            "may_round, x may be rounded to 8 bits in runs of 32.",
        .dtypes = floats_to_f32,
        .outputs = {out},
        .inputs = {x,
                   {"weights", Type::any_tensor, Parameter::read_in_part},
                   {"experts", Type::indices,
                    Parameter::batched | Parameter::optional | Parameter::broadcasts}},
        .attributes = {format, attribute("may_round", Type::flag, 0)}},
       {.check = check_quantized_matmul,
        .inner_rank = 1,
        .decompose = decompose_quantized_matmul}});
  all.push_back(
      {{.name = "dequantize",
        .doc = "Writes the numbers that each row of quantised blocks stands for.",
        .contract =
            "out is [..., K], and blocks [..., B], with rows as in quantized_matmul's weights.",
        .dtypes = floats_to_f32,
        .outputs = {out},
        .inputs = {blocks},
        .attributes = {format}},
       {.check = check_dequantize, .inner_rank = 1, .decompose = decompose_dequantize}});
  all.push_back({{.name = "quantize",
                  .doc = "Rounds each row to blocks of q8_0 or q4_0.",
                  .contract = "x is [..., K], and blocks [..., B] of u8. It rounds as ggml does.",
                  .dtypes = floats_to_f32,
                  .outputs = {blocks},
                  .inputs = {x},
                  .attributes = {format}},
                 {.check = check_quantize, .inner_rank = 1, .decompose = decompose_quantize}});
}

}  // namespace backplane::detail
