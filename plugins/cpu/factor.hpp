#pragma once

#include "convert.hpp"
#include "simd.hpp"

namespace backplane::cpu {

/// The matrices along the last two axes of an f16, bf16 or f32 operand, as a product reads them.
class Factor {
 public:
  explicit Factor(const Layout& layout)
      : dtype_(layout.dtype),
        row_stride_(layout.strides[layout.rank() - 2]),
        column_stride_(layout.strides.back()),
        widen_(converter(DType::f32, dtype_)) {}

  /// The block that starts at that element of the matrix at `offset`: in place, or in `room`.
  Matrix<const float> block(const std::byte* data, std::int64_t offset, std::int64_t row,
                            std::int64_t column, std::int64_t rows, std::int64_t columns,
                            float* room) const {
    const auto size = static_cast<std::int64_t>(size_of(dtype_));
    data += (offset + row * row_stride_ + column * column_stride_) * size;
    if (dtype_ == DType::f32)
      return {reinterpret_cast<const float*>(data), row_stride_, column_stride_};
    if (columns > 1 && (rows == 1 || column_stride_ <= row_stride_)) {
      for (std::int64_t i = 0; i < rows; ++i)
        widen_(room + i * columns, 1, data + i * row_stride_ * size, column_stride_, columns);
      return {room, columns, 1};
    }
    for (std::int64_t i = 0; i < columns; ++i)
      widen_(room + i * rows, 1, data + i * column_stride_ * size, row_stride_, rows);
    return {room, 1, rows};
  }

  /// Whether `multiply_rows` can read it.
  bool has_unit_stride() const { return row_stride_ == 1 || column_stride_ == 1; }
  /// For few rows: out = x @ block, with the block given as above.
  void multiply_rows(std::span<const RowPair> pairs, const std::byte* data, std::int64_t offset,
                     std::int64_t row, std::int64_t column, std::int64_t rows,
                     std::int64_t columns) const {
    data += (offset + row * row_stride_ + column * column_stride_) * size_of(dtype_);
    if (row_stride_ == 1 && (column_stride_ != 1 || rows > columns))
      return simd().dot_rows(pairs, {data, dtype_, column_stride_, columns, rows});
    simd().mix_rows(pairs, {data, dtype_, row_stride_, rows, columns});
  }

  Factor transposed() const {
    Factor other = *this;
    std::swap(other.row_stride_, other.column_stride_);
    return other;
  }

 private:
  DType dtype_;
  std::int64_t row_stride_, column_stride_;
  Convert widen_;
};

}  // namespace backplane::cpu
