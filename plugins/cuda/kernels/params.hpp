/// What the host passes to each kernel. Offsets and strides are in elements.
#pragma once

#include <backplane/sdk/kernel_data.hpp>
#include <cstdint>

// NOLINTBEGIN(modernize-avoid-c-arrays): device code has no std::array.
namespace backplane::cuda {

using sdk::Binary;
using sdk::Fault;
using sdk::Unary;

/// No struct here has padding, which would carry stale bytes of the host's stack to the device.
using Flag = int;

inline constexpr int block_size = 256;
/// The widest load.
inline constexpr int pack_bytes = 16;

/// Nested loops over `N` operands, innermost first.
template <int N>
struct Walk {
  std::int64_t count;
  std::int64_t sizes[8];
  std::int64_t strides[8][N];
  int rank;
  /// If positions and offsets are below 2^31, they are worked out in 32 bits, and dividing n by a
  /// size is (n + (n * multiplier >> 32)) >> shift (Granlund and Montgomery, 1994).
  Flag is_narrow;
  std::uint8_t shifts[8];
  std::uint32_t multipliers[8];
};

/// A walk in which a thread takes a pack of neighbours, for the first `packs`, and then one
/// element. In a pack, an operand's inner stride is 1 and its address aligned, or the stride is 0.
template <int N>
struct PackedWalk : Walk<N> {
  std::int64_t packs;
};

struct MoveFaultParams {
  Fault* to;
  Fault* from;
};

/// A vector of i32 or i64.
struct Indices {
  const void* data;
  std::int64_t stride;
  std::int64_t element_bytes;
};

struct CopyParams {
  void* out;
  const void* x;
  PackedWalk<2> walk;
};

struct FillParams {
  void* out;
  std::uint64_t bits;
  PackedWalk<1> walk;
};

struct GatherParams {
  void* out;
  const void* x;
  Indices indices;
  Fault* fault;
  std::int64_t count, rows, out_stride, x_stride;
  Walk<2> row;
};

struct RandomParams {
  void* out;
  double first, second;
  std::uint64_t seed, counter;
  std::int64_t is_normal;
  Walk<1> walk;
};

/// out = unary(binary(a, b))
struct MapParams {
  void* out;
  const void *a, *b;
  double alpha, beta;
  Binary binary;
  Unary unary;
  PackedWalk<3> walk;
};

/// A result over some of an output's elements.
struct Partial {
  double value;
  std::int64_t position;
};

/// A block takes `block_size / lanes` outputs, and `gridDim.y` blocks share each output's elements.
struct ReduceParams {
  void* out;
  const void* x;
  const Partial*
      partials_in;        ///< If set, these are reduced in place of `x`: `parts` for each output.
  Partial* partials_out;  ///< If set, these are written in place of `out`.
  int parts;
  int lanes;
  Flag by_columns;  ///< Neighbouring threads take neighbouring outputs, not neighbouring elements.
  Flag is_min;
  double divisor;
  Walk<2> kept;  ///< The input, then the output.
  PackedWalk<1> reduced;
};

/// `lanes` threads share a row.
struct RowParams {
  void* out;  ///< Of the input's shape; may be null for the cross-entropy.
  const void* x;
  std::int64_t length, out_stride, x_stride;
  int lanes;
  Flag is_log;
  double scalar;
  const void *weight, *bias;
  std::int64_t weight_stride, bias_stride;
  void* loss;
  std::int64_t loss_stride;
  Indices labels;
  Fault* fault;
  Walk<2> rows;  ///< The input, then the output.
};

/// Axes are N, C, H and W; pairs are height and width.
struct PoolParams {
  void* out;
  const void *first, *second;
  std::int64_t count;
  std::int64_t strides[3][4];  ///< Of those three.
  std::int64_t channels;
  int image[2], pooled[2], window[2], stride[2], padding[2];
  Flag is_max, channels_last;
};

}  // namespace backplane::cuda
// NOLINTEND(modernize-avoid-c-arrays)
