#include "product.hpp"

#include <numeric>

#include "onednn.hpp"
#include "rounding.hpp"
#include "thread_pool.hpp"

namespace backplane::cpu {
namespace {

/// Where part `i` of `parts` starts: a multiple of `unit`, or the end.
std::int64_t boundary(std::int64_t size, std::int64_t unit, std::int64_t i, std::int64_t parts) {
  return std::min(divide_up(size, unit) * i / parts * unit, size);
}

}  // namespace

LibraryProduct::LibraryProduct(const Products<float>& op, int threads, bool tries_primitive,
                               sdk::ScratchPlan& scratch)
    : op_(op) {
  constexpr std::int64_t row_unit = 4;
  constexpr std::int64_t column_unit = 16;
  constexpr double terms_worth_a_thread = 100'000;
  const std::int64_t batch = op.batch.count;
  const double terms = static_cast<double>(op.m * op.n) * static_cast<double>(op.k);
  const auto wanted = static_cast<std::int64_t>(std::clamp<double>(
      terms / terms_worth_a_thread, 1,
      batch >= 8 * threads ? 1 : threads / std::gcd<std::int64_t>(batch, threads)));
  // Besides its sums, a tile pays for packing its rows of `a` and its columns of `b`.
  const auto grid = [&](std::int64_t down) {
    const std::int64_t across = std::min(wanted / down, divide_up(op.n, column_unit));
    const std::int64_t rows = divide_up(op.m, down * row_unit) * row_unit;
    const std::int64_t columns = divide_up(op.n, across * column_unit) * column_unit;
    return std::tuple(rows * columns + 16 * (rows + columns), -down, across);
  };
  auto best = grid(1);
  for (std::int64_t down = 2; down <= std::min(wanted, divide_up(op.m, row_unit)); ++down)
    best = std::min(best, grid(down));
  const std::int64_t down = -std::get<1>(best);
  const std::int64_t across = std::get<2>(best);

  for (std::int64_t i = 0; i < down * across; ++i) {
    const std::int64_t row = boundary(op.m, row_unit, i / across, down);
    const std::int64_t column = boundary(op.n, column_unit, i % across, across);
    Tile tile{row, boundary(op.m, row_unit, i / across + 1, down) - row, column,
              boundary(op.n, column_unit, i % across + 1, across) - column};
    const auto twin = std::find_if(tiles_.begin(), tiles_.end(), [&](const Tile& other) {
      return other.rows == tile.rows && other.columns == tile.columns;
    });
    if (twin != tiles_.end()) {
      tile.primitive = twin->primitive;
    } else if (tries_primitive) {
      sdk::ScratchPlan own;
      tile.primitive = onednn::product({DType::f32, {tile.rows, tile.columns}, op.c.strides},
                                       {DType::f32, {tile.rows, op.k}, op.a.strides},
                                       {DType::f32, {op.k, tile.columns}, op.b.strides}, own);
      share_bytes_ = std::max(share_bytes_, (own.size() + 255) / 256 * 256);
    }
    tiles_.push_back(std::move(tile));
  }
  shares_ = std::min<std::int64_t>(threads, batch * std::ssize(tiles_));
  scratch_offset_ = scratch.reserve(shares_ * share_bytes_);
}

std::string LibraryProduct::implementation() const {
  return tiles_[0].primitive ? tiles_[0].primitive->implementation() : "sgemm";
}

void LibraryProduct::operator()(const Products<float>::Data& data, std::byte* scratch, float alpha,
                                float beta) const {
  const auto tiles = std::ssize(tiles_);
  const std::int64_t count = op_.batch.count * tiles;
  for_each_share(shares_, [&](std::int64_t share) {
    for (std::int64_t i = count * share / shares_; i < count * (share + 1) / shares_; ++i) {
      const Tile& tile = tiles_[i % tiles];
      auto [c, a, b] = op_.at(data, i / tiles);
      c = c.from(tile.row, tile.column);
      a = a.from(tile.row, 0);
      b = b.from(0, tile.column);
      const auto bytes = [](const float* matrix) {
        return reinterpret_cast<std::byte*>(const_cast<float*>(matrix));
      };
      const bool is_done =
          tile.primitive && alpha == 1 && beta == 0
              ? tile.primitive->run({bytes(a.data), bytes(b.data), bytes(c.data)},
                                    scratch + scratch_offset_ + share * share_bytes_)
              : onednn::multiply(c, a, b, tile.rows, tile.columns, op_.k, alpha, beta);
      if (!is_done) simd().f32.multiply(c, a, b, tile.rows, tile.columns, op_.k, alpha, beta);
    }
  });
}

template <class T>
DeepProduct<T>::DeepProduct(const Products<T>& op, int threads, bool uses_onednn,
                            bool saves_scratch, sdk::ScratchPlan& scratch)
    : op_(op), threads_(threads), uses_onednn_(uses_onednn) {
  const std::int64_t edge = saves_scratch ? 96 : 512;
  down_ = divide_up(op.m, edge);
  rows_ = divide_up(op.m, down_);
  across_ = divide_up(op.n, edge * edge / rows_);
  columns_ = divide_up(op.n, across_);
  chunk_ = op.m * op.n == 1 || op.m * op.n >= 4096 ? 2048 : 512;
  const std::int64_t tiles = op.batch.count * down_ * across_;
  layers_ = tiles >= 8 * threads ? 1 : threads / std::gcd<std::int64_t>(tiles, threads);
  layers_ = std::min(layers_, op.k / chunk_);
  together_ = std::min(threads / layers_, tiles);
  share_bytes_ = (rows_ * columns_ * (sizeof(double) + sizeof(T)) + 255) / 256 * 256;
  scratch_offset_ = scratch.reserve(together_ * layers_ * share_bytes_);
}

template <class T>
auto DeepProduct<T>::tile(const typename Products<T>::Data& data, std::int64_t index) const
    -> Tile {
  const auto [c, a, b] = op_.at(data, index / across_ / down_);
  const std::int64_t row = boundary(op_.m, 1, index / across_ % down_, down_);
  const std::int64_t column = boundary(op_.n, 1, index % across_, across_);
  return {{c.from(row, column), a.from(row, 0), b.from(0, column)},
          boundary(op_.m, 1, index / across_ % down_ + 1, down_) - row,
          boundary(op_.n, 1, index % across_ + 1, across_) - column};
}

template <class T>
void DeepProduct<T>::add_layer(const Tile& tile, std::int64_t layer, double* sums) const {
  const std::int64_t count = tile.rows * tile.columns;
  const Matrix<T> part{reinterpret_cast<T*>(sums + count), tile.columns, 1};
  std::fill_n(sums, count, 0.0);
  const std::int64_t end = boundary(op_.k, chunk_, layer + 1, layers_);
  for (std::int64_t start = boundary(op_.k, chunk_, layer, layers_); start < end; start += chunk_) {
    const Matrix<const T> a = tile.matrices.a.from(0, start);
    const Matrix<const T> b = tile.matrices.b.from(start, 0);
    const std::int64_t depth = std::min(chunk_, end - start);
    bool is_done = count == 1 && a.column_stride == 1 && b.row_stride == 1;
    if (is_done) *part.data = simd().of<T>().dot(a.data, b.data, depth);
    if constexpr (std::is_same_v<T, float>) {
      is_done = is_done || (uses_onednn_ && count > 1 &&
                            onednn::multiply(part, a, b, tile.rows, tile.columns, depth, 1, 0));
    }
    if (!is_done) simd().of<T>().multiply(part, a, b, tile.rows, tile.columns, depth, 1, 0);
    for (std::int64_t i = 0; i < count; ++i) sums[i] += part.data[i];
  }
}

template <class T>
void DeepProduct<T>::operator()(const typename Products<T>::Data& data, std::byte* scratch, T alpha,
                                T beta) const {
  const auto sums_of = [&](std::int64_t share) {
    return reinterpret_cast<double*>(scratch + scratch_offset_ + share * share_bytes_);
  };
  const std::int64_t tiles = op_.batch.count * down_ * across_;
  for (std::int64_t first = 0; first < tiles; first += together_) {
    const std::int64_t count = std::min(together_, tiles - first);
    for_each_share(count * layers_, [&](std::int64_t share) {
      add_layer(tile(data, first + share / layers_), share % layers_, sums_of(share));
    });
    const auto store_rows = [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) {
        const Tile at = tile(data, first + i / rows_);
        for (std::int64_t row = i % rows_, j = 0; row < at.rows && j < at.columns; ++j) {
          double sum = 0;
          for (std::int64_t layer = 0; layer < layers_; ++layer)
            sum += sums_of(i / rows_ * layers_ + layer)[row * at.columns + j];
          T& out = *at.matrices.c.from(row, j).data;
          out = static_cast<T>(alpha * sum + (beta == 0 ? 0 : static_cast<double>(beta) * out));
        }
      }
    };
    parallel_for(threads_, count * rows_, columns_ * layers_, store_rows);
  }
}

template class DeepProduct<float>;
template class DeepProduct<double>;

}  // namespace backplane::cpu
