#pragma once

#include <backplane/dims.hpp>
#include <backplane/dtype.hpp>

namespace backplane {

/// How a tensor's elements lie in memory, from its first element on.
struct Layout {
  DType dtype = DType::f32;
  Dims shape;
  Dims strides;  ///< In elements; never negative; 0 along a broadcast axis.

  std::size_t rank() const { return shape.size(); }
  std::int64_t count() const { return shape.product(); }

  /// Bytes from the start of the first element to the end of the last; 0 if there is none.
  std::uint64_t extent() const {
    std::int64_t last = 0;
    for (std::size_t i = 0; i < rank(); ++i) {
      if (shape[i] == 0) return 0;
      last += (shape[i] - 1) * strides[i];
    }
    return static_cast<std::uint64_t>(last + 1) * size_of(dtype);
  }

  /// Whether it is row-major with no gaps.
  bool is_dense() const {
    std::int64_t step = 1;
    for (std::size_t i = rank(); i-- > 0;) {
      if (shape[i] != 1 && strides[i] != step) return count() == 0;
      step *= shape[i];
    }
    return true;
  }

  bool operator==(const Layout&) const = default;
};

}  // namespace backplane
