/// Scaled dot-product attention.
#include <backplane/transformer_ops.hpp>
#include <cmath>

#include "ops/definitions/families.hpp"

namespace backplane::detail {
namespace {

namespace attending {
enum { out, query, key, value, mask };
}

void check_attention(Checker& call) {
  using namespace attending;
  const std::size_t rank = call[query].rank();
  if (rank < 2 || rank == max_rank) refuse("query must have from 2 to ", max_rank - 1, " axes");
  call.expect_rank(key, rank);
  call.expect_rank(value, rank);
  Dims shape = call[query].shape;
  const std::int64_t depth = std::exchange(shape[rank - 1], call[value].shape.back());
  const std::int64_t keys = call[key].shape[rank - 2];
  if (call[key].shape.back() != depth) refuse("key must have ", depth, " columns, as query has");
  if (call[value].shape[rank - 2] != keys) refuse("value must have ", keys, " rows, as key has");
  call.expect_shape(out, shape);
  shape[rank - 1] = keys;
  call.broadcast(mask, shape);
  if (call.has(mask) && !is_floating(call[mask].dtype) && call[mask].dtype != DType::boolean)
    refuse("mask must be bool, or of a floating dtype");

  for (std::size_t i = 0; rank == 2 && i < call.operand_count(); ++i) {
    if (call.has(i)) insert_axis(call[i], 0);
  }
  const std::size_t axis = call[query].rank() - 3;
  const std::int64_t heads = call[query].shape[axis];
  const std::int64_t groups = call[key].shape[axis];
  if (call[value].shape[axis] != groups) refuse("value must have ", groups, " heads, as key has");
  if (groups == 0 ? heads != 0 : heads % groups != 0)
    refuse("query has ", heads, " heads, which is no multiple of the key's ", groups);
  const std::int64_t group = groups == 0 ? 1 : heads / groups;
  for (const std::size_t i : {out, query, mask}) {
    if (!call.has(i)) continue;
    insert_axis(call[i], axis);
    call[i].shape[axis] = groups;
    call[i].shape[axis + 1] = group;
    call[i].strides[axis] = call[i].strides[axis + 1] * group;
  }
  for (const std::size_t i : {key, value}) {
    insert_axis(call[i], axis + 1);
    Dims full = call[i].shape;
    for (std::size_t at = 0; at < axis + 2; ++at) full[at] = call[query].shape[at];
    call.broadcast(i, full);
  }
}

double usual_attention_scale(const Signature& op) {
  const std::int64_t depth = op.layout(attending::query).shape.back();
  return 1 / std::sqrt(static_cast<double>(std::max<std::int64_t>(depth, 1)));
}

/// It holds the scores of as many queries as fit in the scratch.
void decompose_attention(Decomposition& tile) {
  using namespace attending;
  constexpr double hidden = -std::numeric_limits<double>::infinity();
  const View result = tile.operand(out);
  const DType dtype = wide(result.dtype());
  const std::size_t rows = result.layout.rank() - 2;
  const std::int64_t queries = result.shape()[rows];
  const std::int64_t keys = tile.operand(key).shape()[rows];
  if (keys == 0) return tile.map({result}, {0}, math::positive);

  Dims shape = result.shape();
  const std::int64_t width = shape.back();
  shape[rows] = 1;
  shape[rows + 1] = keys + width + 2;
  shape[rows] = tile.how_many_fit(queries, static_cast<double>(dense_bytes(shape, dtype)));
  const auto with_columns = [&](std::int64_t columns) {
    shape[rows + 1] = columns;
    return tile.temporary(dtype, shape);
  };
  const std::array room{with_columns(keys), with_columns(width), with_columns(1), with_columns(1)};
  Dims swapped;
  for (std::size_t i = 0; i < rows + 2; ++i)
    swapped.push_back(static_cast<std::int64_t>(i < rows ? i : 2 * rows + 1 - i));
  const auto causal = static_cast<ops::Causal>(tile.attribute(0));
  const bool has_flags = tile.has(mask) && tile.operand(mask).dtype() == DType::boolean;

  for (std::int64_t row = 0; row < queries; row += shape[rows]) {
    const auto part = [&](std::size_t i) { return tile.operand(i).slice(rows, row, shape[rows]); };
    const auto own = [&](std::size_t i) { return room[i].slice(rows, 0, queries - row); };
    const View scores = own(0), sums = own(1), tops = own(2), totals = own(3);
    tile.call("matmul", {scores, part(query), tile.operand(key).permute(swapped)},
              {StepScalar(1.0), StepScalar(0.0)});
    const std::int64_t last_seen = causal == ops::Causal::none         ? keys
                                   : causal == ops::Causal::from_start ? row
                                                                       : row + keys - queries;
    tile.map({scores},
             {scores, tile.scalar(0), tile.has(mask) ? PartInput(part(mask)) : 0, last_seen},
             [&](const Value& product, const Value& scale, const Value& given, const Value& last) {
               Value score = has_flags ? math::where(given, product * scale, hidden)
                                       : product * scale + given;
               if (causal == ops::Causal::none) return score;
               return math::where(math::index(-1) <= math::index(-2) + last, score, hidden);
             });
    tile.reduce(Reduction::max, tops, scores);
    tile.map({scores}, {scores, tops}, [&](const Value& score, const Value& top) {
      return math::exp(score - math::where(top == hidden, 0, top));
    });
    tile.reduce(Reduction::sum, totals, scores);
    tile.call("matmul", {sums, scores, tile.operand(value)}, {StepScalar(1.0), StepScalar(0.0)});
    tile.map({part(out)}, {sums, totals}, [](const Value& sum, const Value& total) {
      return math::where(total == 0, 0, sum / total);
    });
  }
}

}  // namespace

void add_attention_ops(Family& all) {
  static constexpr std::array<std::string_view, 3> causal{"none", "from_start", "from_end"};
  all.push_back(
      {{.name = "attention",
        .doc = "out = softmax(scale * query @ key.T + mask) @ value. Heads may share a key.",
        .contract =
            "query is [..., Q, D], key [..., K, D], value [..., K, E], mask [..., Q, K] and out "
            "[..., Q, E], with the same batch sizes. The last two of those are the groups and the "
            "heads of a group, along which key and value repeat. A mask of floats is added to the "
            "scores, and one of bool hides a key with false. from_start lets query i see keys 0 to "
            "i, and from_end 0 to i + K - Q. A query that sees no key gives zeros. Beside an f32 "
            "query, key and value may each be f16 or bf16.",
        .dtypes = floats,
        .outputs = {tensor("out", Parameter::batched)},
        .inputs = {tensor("query", Parameter::batched),
                   tensor("key", Parameter::batched | Parameter::may_be_half),
                   tensor("value", Parameter::batched | Parameter::may_be_half),
                   {"mask", Type::any_tensor,
                    Parameter::batched | Parameter::optional | Parameter::broadcasts}},
        .scalars = {real("scale", std::nullopt)},
        .attributes = {{"causal", Type::choice, 0, 0, 0, causal}}},
       {.check = check_attention,
        .derive_scalar = usual_attention_scale,
        .inner_rank = 2,
        .decompose = decompose_attention}});
}

}  // namespace backplane::detail
