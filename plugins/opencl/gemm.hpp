/// Matrix products by CLBlast.
#pragma once

#include <clblast.h>

#include <backplane/device_context.hpp>
#include <backplane/sdk/product.hpp>

#include "devices.hpp"

namespace backplane::opencl {

/// c = alpha a b + beta c for each matrix of a batch. It declines what CLBlast cannot do.
class Gemm {
 public:
  Gemm(SharedDevice& device, const sdk::Product& op, bool saves_scratch);

  std::uint64_t scratch_bytes() const { return scratch_bytes_; }
  void operator()(Queue& queue, const Address& c, const Address& a, const Address& b, float alpha,
                  float beta, const Address& scratch) const;

 private:
  struct Matrix {
    explicit Matrix(const Layout& layout);
    /// The place in its buffer of an element of the operand's first matrix.
    std::size_t at(const Address& address, std::size_t row, std::size_t column) const;

    std::uint64_t extent;
    clblast::Transpose transpose;
    std::size_t leading;
  };
  struct Sizes {
    std::size_t m, n, k;
  };

  std::size_t scratch_for_tile(SharedDevice& device) const;

  Matrix c_, a_, b_;
  Sizes whole_;
  Sizes tile_;  ///< What one call takes.
  sdk::Loop<3> batch_;
  std::size_t scratch_bytes_ = 0;
};

}  // namespace backplane::opencl
