#pragma once

#include <ATen/ops/from_blob.h>

#include "comparison.hpp"

namespace backplane::bench {

/// One tensor as both sides see it.
struct Shared {
  explicit Shared(Tensor tensor)
      : ours(std::move(tensor)),
        theirs(at::from_blob(data_of<void>(ours), {ours.shape().data(), ours.rank()},
                             {ours.strides().data(), ours.rank()},
                             ours.dtype() == DType::i64 ? at::kLong : at::kFloat)) {}

  Tensor ours;
  at::Tensor theirs;
};

/// The elements of a contiguous f32 tensor.
inline std::span<const float> span_of(const at::Tensor& values) {
  return {values.data_ptr<float>(), static_cast<std::size_t>(values.numel())};
}

}  // namespace backplane::bench
