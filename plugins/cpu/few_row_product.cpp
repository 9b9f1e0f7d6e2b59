#include "few_row_product.hpp"

#include <numeric>

#include "thread_pool.hpp"

namespace backplane::cpu {

template <class T>
bool FewRowProduct<T>::suits(const sdk::Product& op) {
  const auto order = sdk::BlasOrder::of(op.b);
  if (!order || op.k < 16 || op.k >= DeepProduct<T>::least_depth) return false;
  if (op.b.dtype != dtype_of<T>) return op.m <= most_rows;
  const bool has_dots = !order->by_rows || (op.n == 1 && order->leading == 1);
  return op.a.strides.back() == 1 && (has_dots ? op.m <= 4 : op.m == 1 && op.n >= 64);
}

template <class T>
FewRowProduct<T>::FewRowProduct(const Products<T>& op, int threads, sdk::ScratchPlan& scratch)
    : op_(op) {
  const std::int64_t batch = op.batch.count;
  const bool is_large =
      static_cast<double>(batch * op.n) * static_cast<double>(op.k * (op.m + 3)) >= 1 << 18;
  const std::int64_t even =
      is_large && batch < 8 * threads ? threads / std::gcd<std::int64_t>(batch, threads) : 1;
  parts_ =
      std::min((op.n + even * most_columns - 1) / (even * most_columns) * even, (op.n + 15) / 16);
  shares_ = is_large ? std::min<std::int64_t>(threads, batch * parts_) : 1;
  room_ = op.m * (op.n / parts_ / 16 + 2) * 16;
  scratch_offset_ = scratch.reserve(shares_ * room_ * sizeof(T));
}

template <class T>
void FewRowProduct<T>::multiply(Matrix<T> sums, Matrix<const T> a, const std::byte* data,
                                std::int64_t offset, std::int64_t column,
                                std::int64_t columns) const {
  if constexpr (std::is_same_v<T, float>) {
    if (op_.n > 1 || op_.b.dtype != DType::f32) {
      std::array<RowPair, most_rows> pairs{};
      for (std::int64_t i = 0; i < op_.m; ++i) pairs[i] = {a.from(i, 0).data, sums.from(i, 0).data};
      return Factor(op_.b).multiply_rows(std::span(pairs).first(op_.m), data, offset, 0, column,
                                         op_.k, columns);
    }
  }
  const Vectors<T>& vectors = simd().of<T>();
  const Matrix<const T> b =
      Matrix<const T>{reinterpret_cast<const T*>(data) + offset, op_.b.strides[0], op_.b.strides[1]}
          .from(0, column);
  if (b.row_stride == 1) {
    for (std::int64_t j = 0; j < columns; ++j) {
      for (std::int64_t i = 0; i < op_.m; ++i)
        *sums.from(i, j).data = vectors.dot(a.from(i, 0).data, b.from(0, j).data, op_.k);
    }
    return;
  }
  std::fill_n(sums.data, columns, 0);
  for (std::int64_t i = 0; i < op_.k; ++i)
    vectors.map(Function::axpby, sums.data, b.from(i, 0).data, sums.data, columns, a.data[i], 1);
}

template <class T>
void FewRowProduct<T>::operator()(const typename Products<T>::Data& data, std::byte* scratch,
                                  T alpha, T beta) const {
  const std::int64_t count = op_.batch.count * parts_;
  const auto boundary = [&](std::int64_t part) {
    return std::min((op_.n + 15) / 16 * part / parts_ * 16, op_.n);
  };
  for_each_share(shares_, [&](std::int64_t share) {
    T* room = reinterpret_cast<T*>(scratch + scratch_offset_) + share * room_;
    for (std::int64_t item = count * share / shares_; item < count * (share + 1) / shares_;
         ++item) {
      const auto offsets = op_.batch.offsets(item / parts_);
      const std::int64_t column = boundary(item % parts_);
      const std::int64_t columns = boundary(item % parts_ + 1) - column;
      const Matrix<T> c =
          Matrix<T>{reinterpret_cast<T*>(data[0]) + offsets[0], op_.c.strides[0], op_.c.strides[1]}
              .from(0, column);
      const bool is_plain = alpha == 1 && beta == 0 && c.column_stride == 1;
      multiply(is_plain ? c : Matrix<T>{room, columns, 1},
               {reinterpret_cast<T*>(data[1]) + offsets[1], op_.a.strides[0], 1}, data[2],
               offsets[2], column, columns);
      for (std::int64_t i = 0; i < op_.m && !is_plain; ++i) {
        for (std::int64_t j = 0; j < columns; ++j) {
          T& out = *c.from(i, j).data;
          out = alpha * room[i * columns + j] + (beta == 0 ? 0 : beta * out);
        }
      }
    }
  });
}

template class FewRowProduct<float>;
template class FewRowProduct<double>;

}  // namespace backplane::cpu
