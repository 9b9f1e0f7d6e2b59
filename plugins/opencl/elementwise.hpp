#pragma once

#include "kernels.hpp"

namespace backplane::opencl {

/// Computes a formula over f32 operands of one shape.
class Mapper {
 public:
  /// `b` is ignored with `Binary::none`.
  Mapper(SharedDevice& device, sdk::Formula formula, const Layout& out, const Layout& a,
         const Layout& b);
  void operator()(Queue& queue, const Address& out, const Address& a, const Address& b,
                  double alpha = 0, double beta = 0) const;

 private:
  OwnFunction function_;
  Walk walk_;
  sdk::Formula formula_;
};

}  // namespace backplane::opencl
