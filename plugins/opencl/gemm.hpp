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
  /// Gemv multiplies the old output by a beta of 0, which keeps a NaN.
  bool always_reads_output() const { return by_vectors_; }
  void operator()(Queue& queue, const bp_launch& launch, double alpha, double beta) const;

 private:
  struct Matrix {
    explicit Matrix(const Layout& layout);
    /// The place in its buffer of an element of the operand's first matrix.
    std::size_t at(const Address& address, std::size_t row, std::size_t column) const;

    /// From one row to the next, and from one column to the next.
    std::size_t row_step() const { return transpose == clblast::Transpose::kNo ? leading : 1; }
    std::size_t column_step() const { return transpose == clblast::Transpose::kNo ? 1 : leading; }

    std::uint64_t extent;
    std::size_t element_bytes;
    clblast::Transpose transpose;
    std::size_t leading;
  };
  struct Sizes {
    std::size_t m, n, k;
  };

  template <class T>
  void plan(SharedDevice& device, bool saves_scratch);
  template <class T>
  void multiply(Queue& queue, const bp_launch& launch, T alpha, T beta) const;

  bool is_f64_;
  bool by_vectors_;  ///< It has few rows or one column, so each goes to Gemv.
  std::size_t a_input_, b_input_;
  Matrix c_, a_, b_;
  Sizes whole_;
  Sizes tile_;  ///< What one call takes.
  sdk::Loop<3> batch_;
  std::size_t scratch_bytes_ = 0;
};

}  // namespace backplane::opencl
