#pragma once

#include <functional>
#include <string>

#include "convert.hpp"
#include "product.hpp"

namespace backplane::cpu {

/// A product whose `b` is a constant, which is packed once. The packed form has the size and the
/// dtype of `b`, and serves any number of rows of `a`.
///
/// `b` is cut into bands of columns, which threads share out, and each band into blocks that fit
/// the first-level cache. A whole block lies as the vector kernel reads it; one of the last,
/// narrower band lies row by row.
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
    return row_blocks_ * op_.batch.count >= 4 * threads_ && op_.m > 48;
  }
  /// `data` has the packed form in place of `b`. If it takes whole rows, it calls `finish` with
  /// each run of them while they are in the cache. Rows are numbered through the batch.
  void operator()(const typename Products<T>::Data& data, T alpha, T beta,
                  const std::function<void(std::int64_t begin, std::int64_t end)>& finish) const;

 private:
  static constexpr std::int64_t band = Vectors<T>::packed_width;
  static constexpr std::int64_t block_depth = 256;

  struct Block {
    std::int64_t row, rows, column, columns;
    std::uint64_t offset;  ///< In the packed form, in bytes.
  };
  template <class Visit>
  void for_each_block(std::int64_t band_index, const Visit& visit) const;
  /// One block of rows, of the batch's matrix `index`, times one band.
  void multiply(const typename Products<T>::Data& data, std::int64_t index, std::int64_t row_block,
                std::int64_t band_index, T alpha, T beta) const;

  const Products<T>& op_;
  int threads_;
  std::int64_t bands_;
  std::int64_t block_rows_, row_blocks_;  ///< Of `a`, which stay in the cache while the bands pass.
  std::string format_;
};

}  // namespace backplane::cpu
