/// Ways to share a batch of matrix products out among threads, other than by small tiles.
#pragma once

#include <backplane/sdk/loop.hpp>
#include <memory>
#include <vector>

#include "primitive.hpp"
#include "simd.hpp"

namespace backplane::cpu {

/// c = alpha a b + beta c for each matrix of a batch, as the operands lie in memory.
template <class T>
struct Products {
  struct Matrices {
    Matrix<T> c;
    Matrix<const T> a, b;
  };
  using Data = std::array<std::byte*, 3>;  ///< Of c, a and b.

  Matrices at(const Data& data, std::int64_t index) const {
    const auto offsets = batch.offsets(index);
    const auto start = [&](std::size_t i) { return reinterpret_cast<T*>(data[i]) + offsets[i]; };
    return {{start(0), c.strides[0], c.strides[1]},
            {start(1), a.strides[0], a.strides[1]},
            {start(2), b.strides[0], b.strides[1]}};
  }

  Layout c, a, b;  ///< One matrix of each.
  sdk::Loop<3> batch;
  std::int64_t m, n, k;
};

/// Cuts each output into about one tile for each thread, and gives each tile to oneDNN.
class LibraryProduct {
 public:
  /// Each matrix has a stride of 1; for `c` that is the column stride.
  LibraryProduct(const Products<float>& op, int threads, bool tries_primitive,
                 sdk::ScratchPlan& scratch);

  std::string implementation() const;
  void operator()(const Products<float>::Data& data, std::byte* scratch, float alpha,
                  float beta) const;

 private:
  struct Tile {
    std::int64_t row, rows, column, columns;
    std::shared_ptr<Primitive> primitive{};  ///< For an alpha of 1 and a beta of 0; may be null.
  };

  const Products<float>& op_;
  std::vector<Tile> tiles_;
  std::int64_t shares_;
  std::uint64_t scratch_offset_ = 0, share_bytes_ = 0;
};

/// A product with very long sums. In f32 they would lose digits, and at last stop growing. So short
/// chunks of them are computed in `T`, and those are added up in f64.
template <class T>
class DeepProduct {
 public:
  static constexpr std::int64_t least_depth = 16385;

  /// With `uses_onednn`, the matrices lie as for a `LibraryProduct`.
  DeepProduct(const Products<T>& op, int threads, bool uses_onednn, bool saves_scratch,
              sdk::ScratchPlan& scratch);
  void operator()(const typename Products<T>::Data& data, std::byte* scratch, T alpha,
                  T beta) const;

 private:
  struct Tile {
    typename Products<T>::Matrices matrices;
    std::int64_t rows, columns;
  };

  Tile tile(const typename Products<T>::Data& data, std::int64_t index) const;
  void add_layer(const Tile& tile, std::int64_t layer, double* sums) const;

  const Products<T>& op_;
  int threads_;
  bool uses_onednn_;
  std::int64_t rows_, columns_;  ///< Of a whole tile.
  std::int64_t down_, across_;   ///< The tiles of one matrix.
  std::int64_t chunk_;
  /// A round has `together_` tiles, each cut along its sums into `layers_` for as many threads.
  std::int64_t layers_, together_;
  std::uint64_t scratch_offset_, share_bytes_;
};

}  // namespace backplane::cpu
