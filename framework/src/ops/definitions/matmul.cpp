/// The matrix product.
#include "ops/definitions/families.hpp"

namespace backplane::detail {
namespace {

namespace product {
enum { out, a, b, bias };
enum { activation, mixed };
}  // namespace product

/// NumPy's shape for `a @ b`.
Dims product_shape(const Dims& a, const Dims& b) {
  const auto batch_of = [](const Dims& shape) {
    return Dims(std::span(shape.data(), std::max<std::size_t>(shape.size(), 2) - 2));
  };
  Dims shape = broadcast_shapes(batch_of(a), batch_of(b));
  if (a.size() > 1) shape.push_back(a[a.size() - 2]);
  if (b.size() > 1) shape.push_back(b.back());
  return shape;
}

void check_matmul(Checker& call) {
  using namespace product;
  call.expect_some_axis(a);
  call.expect_some_axis(b);
  call.propose_shape(out, product_shape(call[a].shape, call[b].shape));
  call.broadcast(bias, call[out].shape);
  check_activation(call, activation);
  call.attribute(mixed) = {
      call[a].dtype != call[out].dtype || call[b].dtype != call[out].dtype ? 1 : 0};
  // A vector stands for a row on the left and a column on the right, and out lacks that axis.
  const auto widen = [&](std::size_t from_end) {
    if (call[out].rank() < from_end) refuse("out must have at least one axis");
    insert_axis(call[out], call[out].rank() - from_end);
    if (call.has(bias)) insert_axis(call[bias], call[bias].rank() - from_end);
  };
  if (call[b].rank() == 1) {
    insert_axis(call[b], 1);
    widen(0);
  }
  if (call[a].rank() == 1) {
    insert_axis(call[a], 0);
    widen(1);
  }
  const std::int64_t m = call[a].shape[call[a].rank() - 2];
  const std::int64_t k = call[a].shape.back();
  const std::int64_t n = call[b].shape.back();
  if (const std::int64_t rows = call[b].shape[call[b].rank() - 2]; rows != k)
    refuse("a has ", k, " columns, but b has ", rows, " rows");
  Dims full = call[out].shape;
  const std::size_t last = full.size() - 1;
  if (full.size() < 2 || full[last - 1] != m || full[last] != n)
    refuse("out must have ", m, " rows and ", n, " columns");
  full[last] = k;
  call.broadcast(a, full);
  full[last - 1] = k;
  full[last] = n;
  call.broadcast(b, full);
}

/// Matrices that share one `b` become the rows of one taller product, as far as strides allow.
void fold_batch_into_rows(Signature& op) {
  using namespace product;
  const std::size_t rows = op.layout(out).rank() - 2;
  for (std::size_t axis = rows; axis-- > 0;) {
    if (op.layout(b).shape[axis] > 1 && op.layout(b).strides[axis] != 0) return;
    Signature folded = op;
    for (const std::size_t i : {out, a, bias}) {
      if (!op.operands[i]) continue;
      Dims shape = op.layout(i).shape;
      shape[rows] *= std::exchange(shape[axis], 1);
      const std::optional<Layout> layout = reshape_to(op.layout(i), shape);
      if (!layout) return;
      folded.operands[i]->layout = *layout;
    }
    folded.operands[b]->layout.shape[axis] = 1;
    op = std::move(folded);
  }
}

/// Each element is a `reduce` over the depth, so neither factor is copied.
void decompose_matmul(Decomposition& tile) {
  using namespace product;
  std::array<View, 4> views{tile.operand(out), tile.operand(a), tile.operand(b),
                            tile.operand(tile.has(bias) ? bias : out)};
  if (views[out].layout.rank() == max_rank) {
    // The depth needs an axis of its own.
    if (views[out].shape()[0] > 1) return tile.ask_for_smaller_tile();
    for (View& view : views)
      view = view.reshape(Dims(std::span(view.shape().data() + 1, max_rank - 1)));
  }
  const DType dtype = wide(views[out].dtype());
  const std::size_t rows = views[out].layout.rank() - 2;
  Dims shape = views[out].shape();
  const std::int64_t all_rows = std::exchange(shape[rows], 1);
  shape[rows] = tile.how_many_fit(all_rows, static_cast<double>(dense_bytes(shape, dtype)));
  const View all_sums = tile.temporary(dtype, shape);
  const auto which = static_cast<Activation>(tile.attribute(activation));
  for (std::int64_t row = 0; row < all_rows; row += shape[rows]) {
    const auto part = [&](std::size_t operand) {
      return views[operand].slice(rows, row, shape[rows]);
    };
    const View sums = all_sums.slice(rows, 0, all_rows - row);
    const View left = part(a).with_axis(rows + 2);
    Dims terms = left.shape();
    terms[rows + 2] = shape.back();
    tile.reduce(Reduction::sum, sums.with_axis(rows + 1), terms, {left, views[b].with_axis(rows)},
                math::multiply);
    tile.map({part(out)},
             {sums, part(out), tile.has(bias) ? PartInput(part(bias)) : 0, tile.scalar(0, dtype),
              tile.scalar(1, dtype)},
             [&](const Value& sum, const Value& old, const Value& addend, const Value& alpha,
                 const Value& beta) {
               return activated(which, math::where(alpha == 0, 0, alpha * sum) +
                                           math::where(beta == 0, 0, beta * old) + addend);
             });
  }
}

}  // namespace

void add_matmul_ops(Family& all) {
  all.push_back(
      {{.name = "matmul",
        .doc = "out = activation(alpha * a @ b + beta * out + bias). Batch axes broadcast.",
        .contract = "a is [..., M, K], b [..., K, N], and out and bias [..., M, N]. All have one "
                    "rank, at least 2, and the same batch sizes. Any stride of an input may be 0. "
                    "With beta 0 the term beta * out is 0, even if out is NaN; with alpha 0 so is "
                    "alpha * a @ b. K may be 0, which also makes that term 0, or if you like NaN "
                    "for an alpha that is not finite. Dtypes differ only if mixed is 1: out and "
                    "bias are then f32, and a and b each f16, bf16 or f32.",
        .dtypes = numbers,
        .outputs = {tensor("out", Parameter::batched | Parameter::read_and_written)},
        .inputs = {tensor("a", Parameter::batched | Parameter::may_be_half),
                   tensor("b", Parameter::batched | Parameter::may_be_half),
                   tensor("bias",
                          Parameter::batched | Parameter::optional | Parameter::broadcasts)},
        .scalars = {real("alpha", 1), real("beta", 0)},
        .attributes = {activation_choice(), {"mixed", Type::flag, Parameter::supplied, 0}}},
       {.check = check_matmul,
        .check_scalars = check_integer_factors,
        .reads_output =
            [](std::span<const bp_scalar> scalars) { return scalars[1].value.f64 != 0; },
        .inner_rank = 2,
        .regroup = fold_batch_into_rows,
        .decompose = decompose_matmul},
       floats});
}

}  // namespace backplane::detail
