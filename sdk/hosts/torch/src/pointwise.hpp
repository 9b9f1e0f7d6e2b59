/// Element-wise ops, each from one formula.
#pragma once

#include "structured.hpp"

namespace torch_backplane {

/// A call's arguments while its formula is traced. A program is traced for each mixture of dtype,
/// flags, text and missing arguments.
class Terms {
 public:
  Terms(Arguments arguments, std::span<const Value> values, at::ScalarType dtype);

  /// A tensor or a number, in the dtype that the op computes in.
  const Value& operator[](std::size_t i) const { return values_[i]; }
  bool has(std::size_t i) const { return !arguments_[i].isNone(); }
  bool flag(std::size_t i) const { return is(i, 1); }
  bool is(std::size_t i, std::string_view text) const {
    return has(i) && arguments_[i].toStringView() == text;
  }
  /// For the numbers in `telling`.
  bool is(std::size_t i, double number) const;

  /// The numbers that a formula may have a special form for.
  static constexpr std::array telling{0.5, 1.0, 2.0, 3.0};
  const bool is_real;

 private:
  Arguments arguments_;
  std::vector<Value> values_;
};

using Formula = Value (*)(const Terms& x);
/// An op of Backplane 1.0 on one or two operands, which released plugins have kernels for.
using NamedOp = void (*)(const bp::Stream& on, const bp::Tensor& out, const bp::Tensor& a,
                         const bp::Tensor& b);

/// `named` takes the calls whose tensors all have one floating dtype, and whose numbers are all 1.
StructuredKernel pointwise_kernel(Formula formula, NamedOp named);

}  // namespace torch_backplane
