/// The vector code, for the best instruction set of this processor. Infinities and NaN are treated
/// as NumPy treats them. Nothing needs to be aligned, and an output may be an input.
#pragma once

#include <array>
#include <backplane/dtype.hpp>
#include <backplane/op_table.hpp>
#include <cstdint>
#include <span>
#include <type_traits>
#include <utility>

#include "matrix.hpp"
#include "winograd_steps.hpp"

namespace backplane::cpu {

/// Functions of the elements `a` and `b`, and the scalars `alpha` and `beta`.
enum class Function {
  // clang-format off
  add, sub, mul, div, min, max, axpby, relu_backward,
  neg, abs, exp, log, sqrt, tanh, sigmoid, relu, gelu,
  // clang-format on
  gelu_tanh,
  scale_twice,  ///< a * alpha * beta, where beta is 1 or 1 / `softmax_scale`
  add_relu,     ///< relu(a + b)
};

/// A softmax's exponentials are kept this many times too large, so that none is subnormal.
template <class T>
inline constexpr T softmax_scale = std::is_same_v<T, float> ? 0x1p64 : 1;

/// A sum of exponentials, with the terms that are 1 kept apart: the others may be too small to show
/// beside them.
struct ExponentialSum {
  double ones = 0, rest = 0;
};

template <class T>
struct Vectors {
  /// A function of one element ignores `b`.
  void (*map)(Function function, T* out, const T* a, const T* b, std::int64_t count, T alpha,
              T beta);
  /// Copies past the caches. Call `finish_streaming` before another thread reads `out`.
  void (*stream_out)(T* out, const T* values, std::int64_t count);
  /// Folds at least one element with `add`, `min` or `max`.
  T (*fold)(Function function, const T* values, std::int64_t count);
  T (*dot)(const T* a, const T* b, std::int64_t count);
  /// Folds four rows into `totals`, column by column.
  void (*fold_four_rows)(Function function, T* totals, const T* rows, std::int64_t stride,
                         std::int64_t width);
  /// Writes exp(values - top) * `softmax_scale`, where `top` is at least their largest, and adds
  /// the unscaled terms to `sum`.
  void (*exponentials)(T* out, const T* values, std::int64_t count, T top, ExponentialSum& sum);
  /// The sum of the differences from `centre`, and of their squares.
  std::pair<T, T> (*deviations)(const T* values, std::int64_t count, T centre);
  /// (values - centre - correction) * scale * weights + biases. The last two may be null.
  void (*normalise)(T* out, const T* values, const T* weights, const T* biases, std::int64_t count,
                    T centre, T correction, T scale);
  /// c = alpha * a b + beta * c, for `a` of m by k and `b` of k by n. With beta 0, `c` is not read.
  void (*multiply)(Matrix<T> c, Matrix<const T> a, Matrix<const T> b, std::int64_t m,
                   std::int64_t n, std::int64_t k, T alpha, T beta);
  /// Lays `b` out as `multiply` reads it, in `k` times `n` elements with `n` rounded up to
  /// `packed_width`. `stored` is the dtype of `T`; or for f32,
  /// that which the caller casts the packed elements to in between.
  void (*pack)(T* packed, DType stored, Matrix<const T> b, std::int64_t n, std::int64_t k);
  void (*multiply_packed)(Matrix<T> c, Matrix<const T> a, const void* packed, DType stored,
                          std::int64_t m, std::int64_t n, std::int64_t k, T alpha, T beta);

  static constexpr std::int64_t packed_width = 32;
};

/// One channels-last f32 image and its pooled form. Pairs are height, then width.
struct PoolShape {
  std::int64_t channels;
  std::array<std::int64_t, 2> image, pooled, window, stride, padding;
};

/// Which floats of a padded image meet each pixel of a channels-last gradient.
struct Correlation {
  static constexpr std::size_t tap_group = 6;
  static constexpr std::int64_t filter_group = 16;

  std::span<const std::int64_t> taps;  ///< Offsets from a window's start, in whole groups.
  std::int64_t filters;                ///< The gradient's channels, in whole groups.
  std::int64_t height, width;
  std::int64_t row_step, column_step;  ///< From one window to the next.
};

/// A contiguous row of a product's left factor, and that of its result.
struct RowPair {
  const float* x;
  float* out;
};

/// `count` contiguous rows of f16, bf16 or f32. The stride is in elements.
struct FloatRows {
  const void* data;
  DType dtype;
  std::int64_t stride, count, length;
};

/// Attention's steps on matrices that have a column for each of a tile's queries.
struct AttentionTile {
  std::int64_t queries;
  /// c = a b, for `a` of `rows` by `depth`. With `kept`, it adds the old `c` times that row.
  void (*multiply)(float* c, Matrix<const float> a, const float* b, std::int64_t rows,
                   std::int64_t depth, const float* kept);
  /// One step of a softmax that sees its keys in parts. It raises `tops` to the scores, turns those
  /// into exp(score - top), and adds them to `totals`. `kept` gets the factor for earlier terms.
  void (*weigh)(float* scores, std::int64_t keys, float* tops, float* totals, float* kept);
};

/// Casts `count` contiguous elements into memory that does not overlap them.
using CastRun = void (*)(void* dst, const void* src, std::int64_t count);

struct Simd {
  template <class T>
  const Vectors<T>& of() const {
    if constexpr (std::is_same_v<T, float>) {
      return f32;
    } else {
      return f64;
    }
  }

  const char* instruction_set;
  std::size_t lanes;  ///< Of f32.
  Vectors<float> f32;
  Vectors<double> f64;
  /// Writes `count` copies of eight bytes.
  void (*fill)(void* out, std::uint64_t word, std::int64_t count);
  /// Null for a pair of dtypes that has no vector code.
  CastRun (*cast_run_for)(DType to, DType from);
  /// Write the four numbers of each block from `first` on. `out` has room for 8 blocks more.
  using Draw = void (*)(float* out, std::uint64_t seed, std::uint64_t first, std::int64_t blocks,
                        double, double);
  Draw draw_uniform, draw_normal;
  /// Runs a pooling op on one image, with the op's operands in order.
  void (*pool)(OpId id, const PoolShape& shape, float* out, const float* first,
               const float* second);
  /// Adds to sums[tap][filter] the products of that tap and that filter, over all pixels.
  void (*correlate)(const Correlation& shape, float* sums, const float* image, const float* dy);
  /// For few rows: out = x @ matrix.T, and out = x @ matrix. No output may be an input.
  using RowProduct = void (*)(std::span<const RowPair> rows, const FloatRows& matrix);
  RowProduct dot_rows, mix_rows;
  AttentionTile attention;
  WinogradSteps winograd;
};

const Simd& simd();
void finish_streaming();

}  // namespace backplane::cpu
