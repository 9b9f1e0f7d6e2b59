/// Brings a matmul into the form that BLAS libraries take.
#pragma once

#include <backplane/sdk/loop.hpp>
#include <backplane/sdk/op.hpp>
#include <optional>
#include <utility>

namespace backplane::sdk {

/// How the matrices along an operand's last two axes lie, if BLAS can take them.
struct BlasOrder {
  static std::optional<BlasOrder> of(const Layout& layout) {
    const std::size_t last = layout.rank() - 1;
    for (const std::size_t inner : {last, last - 1}) {
      const std::size_t outer = 2 * last - 1 - inner;
      const std::int64_t least = std::max<std::int64_t>(layout.shape[inner], 1);
      const std::int64_t leading = layout.shape[outer] > 1 ? layout.strides[outer] : least;
      if ((layout.shape[inner] <= 1 || layout.strides[inner] == 1) && leading >= least)
        return BlasOrder{inner == last, leading};
    }
    return std::nullopt;
  }

  bool by_rows;
  std::int64_t leading;  ///< The stride that is not 1.
};

/// The operands of a matmul. If the output lies by columns, they are those of the transposed
/// product, whose output lies by rows.
struct Product {
  explicit Product(Op& op)
      : out(op.output()), a(op.input(0)), b(op.input(1)), activation(op.activation()) {
    if (const Operand* given = op.optional_input(2)) bias = *given;
    const std::size_t last = out.rank() - 1;
    if (const auto order = BlasOrder::of(out); order && !order->by_rows) {
      std::swap(a, b);
      std::swap(a_input, b_input);
      for (Operand* operand : {&out, &a, &b, bias ? &*bias : nullptr}) {
        if (operand == nullptr) continue;
        std::swap(operand->shape[last], operand->shape[last - 1]);
        std::swap(operand->strides[last], operand->strides[last - 1]);
      }
    }
    fold_batch_into_rows();
    m = out.shape[last - 1];
    n = out.shape[last];
    k = a.shape[last];
  }

  Operand out, a, b;
  std::optional<Operand> bias;
  Activation activation;
  std::size_t a_input = 0, b_input = 1;  ///< Their places among a launch's inputs.
  std::int64_t m, n, k;

 private:
  /// Matrices that lie end to end and share `b` make one taller product, which is faster.
  void fold_batch_into_rows() {
    const std::size_t rows = out.rank() - 2;
    for (std::size_t axis = rows; axis-- > 0;) {
      const auto runs_on = [&](const Operand& operand) {
        return operand.strides[axis] == operand.strides[rows] * operand.shape[rows];
      };
      if (out.shape[axis] == 1) continue;
      if (b.strides[axis] != 0 || !runs_on(out) || !runs_on(a) || (bias && !runs_on(*bias))) return;
      for (Operand* operand : {&out, &a, bias ? &*bias : nullptr}) {
        if (operand != nullptr) operand->shape[rows] *= std::exchange(operand->shape[axis], 1);
      }
      b.shape[axis] = 1;
    }
  }
};

}  // namespace backplane::sdk
