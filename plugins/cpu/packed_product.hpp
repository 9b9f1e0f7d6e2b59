#pragma once

#include <functional>
#include <string>

#include "convert.hpp"
#include "product.hpp"

namespace backplane::cpu {

/// A product whose `b` is a constant, which is packed once. The packed form has the size and the
/// dtype of `b`, and serves any number of rows of `a`.
///
/// `b` is cut into bands of columns, which threads share out, and each band into blocks of rows.
/// A block lies as the vector kernel reads it, in panels. The last columns, which fill no panel,
/// lie row by row.
template <class T>
class PackedProduct {
 public:
  /// `op.b` is as the host gave it, in any dtype and with any strides. The batch shares it.
  PackedProduct(const Products<T>& op, int threads);

  std::uint64_t bytes() const { return op_.k * op_.n * size_of(op_.b.dtype); }
  const std::string& format() const { return format_; }
  void pack(std::byte* packed, const std::byte* b) const;
  /// Whether each thread takes whole rows, a block at a time. Otherwise they share out the bands.
  bool takes_whole_rows() const {
    return op_.m > 48 && (op_.m * op_.batch.count >= 192 * threads_ || bands_ < threads_);
  }
  /// `data` has the packed form in place of `b`. If it takes whole rows, it calls `finish` with
  /// each run of them while they are in the cache. Rows are numbered through the batch.
  void operator()(const typename Products<T>::Data& data, T alpha, T beta,
                  const std::function<void(std::int64_t begin, std::int64_t end)>& finish) const;

 private:
  static constexpr std::int64_t panel = Vectors<T>::packed_width;
  static constexpr std::int64_t band = 2 * panel;
  static constexpr std::int64_t block_depth = 256;
  static constexpr std::int64_t block_rows = 96;  ///< Of `a`, which stay cached as the bands pass.

  struct Block {
    std::int64_t row, rows, column, columns;
    std::uint64_t offset;  ///< In the packed form, in bytes.
  };
  template <class Visit>
  void for_each_block(std::int64_t band_index, const Visit& visit) const;
  /// `m` rows from `row` on, of the batch's matrix `index`, times one band.
  void multiply(const typename Products<T>::Data& data, std::int64_t index, std::int64_t row,
                std::int64_t m, std::int64_t band_index, T alpha, T beta) const;

  const Products<T>& op_;
  int threads_;
  std::int64_t bands_;
  std::string format_;
};

}  // namespace backplane::cpu
