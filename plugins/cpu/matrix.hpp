#pragma once

#include <cstdint>

namespace backplane::cpu {

template <class T>
struct Matrix {
  /// The part that starts at that element.
  Matrix from(std::int64_t row, std::int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }

  T* data;
  std::int64_t row_stride, column_stride;
};

}  // namespace backplane::cpu
