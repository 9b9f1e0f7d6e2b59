/// The vector code for rows of quantised blocks, which it reads where they lie.
///
/// In every format, a *run* of 32 numbers is 32 unsigned codes with a scale, and either a zero
/// point or a minimum. A product rounds `x` to runs of signed bytes, and so multiplies in integers.
#pragma once

#include <array>
#include <backplane/block_format.hpp>
#include <span>

namespace backplane::cpu {

inline constexpr std::int64_t run_length = 32;

/// Four runs of a rounded row. Each field gives each run 16 bytes, as a vector of weights does.
struct alignas(64) RoundedRuns {
  template <class T>
  using Field = std::array<T, 64 / sizeof(T)>;

  static constexpr std::int64_t needed_for(std::int64_t numbers) {
    return (numbers / run_length + 3) / 4;
  }

  std::array<Field<std::int8_t>, 2> halves;  ///< The first 16 codes of each run, and the last.
  Field<float> scales;                       ///< Each four times.
  /// What the weights' zero point adds to the integer sum, and three zeros. For weights with a
  /// minimum, it is the bits of the run's sum. Only weights with a scale for each half use both.
  std::array<Field<std::int32_t>, 2> offsets;
};

/// A row of `x`, and where its products go.
struct RoundedRow {
  const RoundedRuns* x;
  float* out;
};

struct BlockMatrix {
  const std::uint8_t* data;
  std::int64_t stride;  ///< In bytes.
  std::int64_t length;  ///< Of a row, in numbers.
};

/// The code for one format.
struct BlockCode {
  /// The threads of a product take whole groups of this many rows of weights.
  static constexpr std::int64_t panel_rows = 32;
  /// The memory in which `multiply` unpacks that many.
  static constexpr std::int64_t panel_bytes(std::int64_t length) {
    return RoundedRuns::needed_for(length) * 4 * panel_rows * (run_length + 8);
  }

  void (*widen)(float* out, const std::uint8_t* row, std::int64_t length);
  void (*round)(RoundedRuns* out, const float* x, std::int64_t length);
  /// Writes out[j] of each row, for the weights' rows j in [begin, end). `panel` is aligned to 64.
  void (*multiply)(std::span<const RoundedRow> rows, const BlockMatrix& weights, std::int64_t begin,
                   std::int64_t end, void* panel);
};

/// For any format but `none`.
BlockCode block_code(BlockFormat format);

}  // namespace backplane::cpu
