#pragma once

#include <optional>

#include "kernels.hpp"

namespace backplane::cuda {

/// Computes `unary(binary(a, b))` over operands of one shape and dtype.
class Mapper {
 public:
  /// `b` is ignored with `Binary::none`.
  Mapper(CUDAContext& context, Binary binary, Unary unary, const sdk::Operand& out,
         const sdk::Operand& a, const sdk::Operand& b);
  void operator()(cudaStream_t stream, void* out, const void* a, const void* b, double alpha = 0,
                  double beta = 0) const;

 private:
  MapParams params_{};
  GpuFunction<MapParams> function_;
};

/// Adds a bias of the shape of `out` and applies an activation, in place; none if there is neither.
std::optional<Mapper> make_epilogue(CUDAContext& context, const sdk::Operand& out,
                                    const sdk::Operand* bias, Activation activation);

}  // namespace backplane::cuda
