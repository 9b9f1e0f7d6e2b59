/// The matrix product. A backend gets operands of one rank, at least 2, and with one batch shape.
/// The bias has the output's shape.
#include "ops/definitions/families.hpp"

namespace backplane::detail {
namespace {

namespace product {
enum { out, a, b, bias };
}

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

}  // namespace

void add_matmul_ops(Family& all) {
  all.push_back(
      {{.name = "matmul",
        .doc = "out = activation(alpha * a @ b + beta * out + bias). Batch axes broadcast.",
        .dtypes = floats,
        .outputs = {tensor("out", Parameter::batched | Parameter::read_and_written)},
        .inputs = {tensor("a", Parameter::batched), tensor("b", Parameter::batched),
                   tensor("bias", Parameter::batched | Parameter::optional)},
        .scalars = {real("alpha", 1), real("beta", 0)},
        .attributes = {activation_choice()}},
       {.check = check_matmul,
        .reads_output =
            [](std::span<const bp_scalar> scalars) { return scalars[1].value.f64 != 0; },
        .inner_rank = 2,
        .regroup = fold_batch_into_rows}});
}

}  // namespace backplane::detail
