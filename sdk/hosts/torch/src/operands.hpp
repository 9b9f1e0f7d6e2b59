/// Backplane's primitives on PyTorch's tensors. They run on the current stream.
#pragma once

#include <ATen/ATen.h>

#include <variant>

#include "devices.hpp"

namespace torch_backplane {

using at::Tensor;
using bp::Value;
namespace math = bp::math;
namespace ops = bp::ops;

/// A kernel throws this, before it has written anything, to leave its call to the fallback.
struct Declined {};

/// Nothing for a dtype that Backplane lacks, such as a complex one.
std::optional<bp::DType> known_dtype(at::ScalarType type);
/// Declines such a dtype.
bp::DType dtype_of(at::ScalarType type);
/// What a floating dtype is computed in.
inline at::ScalarType wide(at::ScalarType type) { return type == at::kDouble ? type : at::kFloat; }

/// Declines more than 8.
bp::Dims dims(at::IntArrayRef values);
/// An undefined tensor gives none.
bp::Tensor view(const Tensor& x);

/// `x`; or a copy, if writing `out` could change elements of `x` that are still to be read.
Tensor apart_from(const Tensor& out, const Tensor& x, bool may_be_same = true);
inline Tensor with_an_axis(const Tensor& x) { return x.dim() == 0 ? x.unsqueeze(0) : x; }

/// What a program's parameter is given. A tensor of rank 0 on the CPU counts as a number.
struct Operand {
  Operand(const Tensor& x);
  Operand(const at::Scalar& number) : value(number) {}
  template <class T>
  requires std::is_arithmetic_v<T> Operand(T number) : value(at::Scalar(number)) {}

  std::variant<Tensor, at::Scalar> value;
};
using Operands = c10::ArrayRef<Operand>;

/// For a program that sees only its own element. Any rank will do, and any overlap.
void map_elements(at::TensorList outputs, Operands inputs, const bp::Program& program);
void map(at::TensorList outputs, Operands inputs, const bp::Program& program);
/// `out` drops the axes, or keeps them with size 1. No axes stand for all.
void reduce(const Tensor& out, Operands inputs, ops::Reduction kind, at::IntArrayRef axes,
            const bp::Program& program = {});

/// The program of a function that captures nothing, traced once.
template <class Function>
const bp::Program& traced(const Function& function) {
  static_assert(std::is_empty_v<Function>);
  static const auto* const program = new bp::Program(function);
  return *program;
}

/// After an op that checks indices. Where waiting is free, its error comes at once, as on the CPU.
void report_bad_index();

}  // namespace torch_backplane
