#pragma once

#include <backplane/sdk/product.hpp>

#include "factor.hpp"
#include "product.hpp"

namespace backplane::cpu {

/// A product whose `a` has so few rows that reading `b` is all of the work. So `b` is read once,
/// where it lies and in its own dtype, and threads share out its columns.
template <class T>
class FewRowProduct {
 public:
  static bool suits(const sdk::Product& op);

  /// `op.b` is as the host gave it, and the rows of `op.a` are contiguous.
  FewRowProduct(const Products<T>& op, int threads, sdk::ScratchPlan& scratch);
  void operator()(const typename Products<T>::Data& data, std::byte* scratch, T alpha,
                  T beta) const;

 private:
  static constexpr std::int64_t most_rows = 12, most_columns = 4096;

  /// sums = a b, for those columns. `b` starts `offset` elements after `data`.
  void multiply(Matrix<T> sums, Matrix<const T> a, const std::byte* data, std::int64_t offset,
                std::int64_t column, std::int64_t columns) const;

  const Products<T>& op_;
  std::int64_t parts_;  ///< Of each matrix's columns.
  std::int64_t shares_;
  std::int64_t room_;  ///< The elements of scratch of each share.
  std::uint64_t scratch_offset_;
};

}  // namespace backplane::cpu
