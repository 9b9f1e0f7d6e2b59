#pragma once

#include <ATen/ops/from_blob.h>

#include "comparison.hpp"

namespace backplane::bench {

inline at::ScalarType torch_dtype(DType dtype) {
  switch (dtype) {
    case DType::f16: return at::kHalf;
    case DType::bf16: return at::kBFloat16;
    case DType::f64: return at::kDouble;
    case DType::i64: return at::kLong;
    default: return at::kFloat;
  }
}

/// One tensor as both sides see it.
struct Shared {
  explicit Shared(Tensor tensor)
      : ours(std::move(tensor)),
        theirs(at::from_blob(data_of<void>(ours), {ours.shape().data(), ours.rank()},
                             {ours.strides().data(), ours.rank()}, torch_dtype(ours.dtype()))) {}

  Tensor ours;
  at::Tensor theirs;
};

/// The elements of a contiguous f32 tensor.
inline std::span<const float> span_of(const at::Tensor& values) {
  return {values.data_ptr<float>(), static_cast<std::size_t>(values.numel())};
}

}  // namespace backplane::bench
