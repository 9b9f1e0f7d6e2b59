/// Highway compiles this file, and the blocks_*-inl.hpp ones, once for each instruction set.
#include "blocks.hpp"

#include <algorithm>
#include <backplane/half.hpp>
#include <bit>
#include <cstring>
#include <stdexcept>

#include "simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "blocks.cpp"
// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "blocks_vectors-inl.hpp"
#include "blocks_formats-inl.hpp"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class D>
void widen(float* out, const std::uint8_t* row, std::int64_t length) {
  using Code = std::conditional_t<D::is_signed, std::int8_t, std::uint8_t>;
  D::along(row, length / run_length,
           [&](const Runs& runs, std::int64_t base, int first, int count) HWY_ATTR {
             const auto codes = as<std::array<Code, sizeof(runs.halves)>>(runs.halves);
             for (int i = 0; i < 2 * count; ++i) {
               const int lane = i / 2;
               const float scale =
                   (D::has_two_scales && i % 2 ? runs.second : runs.scale)[4 * lane];
               const float minimum = D::has_minimum ? runs.second[4 * lane] : -0.0F;
               const Code* from = &codes[(i % 2 * lanes + lane) * 16];
               float* HWY_RESTRICT to = out + (base + first) * run_length + i * 16;
#pragma omp simd
               for (int j = 0; j < 16; ++j)
                 to[j] = scale * static_cast<float>(from[j] - D::zero_point) + minimum;
             }
           });
}

template <class D>
void round(RoundedRuns* out, const float* x, std::int64_t length) {
  const hn::CappedTag<float, 16> d;
  const hn::RebindToSigned<decltype(d)> integers;
  const hn::Rebind<std::int8_t, decltype(d)> bytes;
  const std::size_t step = hn::Lanes(d);
  if (length > 0) out[RoundedRuns::needed_for(length) - 1] = {};
  for (std::int64_t run = 0; run < length / run_length; ++run, x += run_length) {
    RoundedRuns& runs = out[run / 4];
    const std::size_t word = run % 4 * 4;
    // As an integer a NaN is the largest, and so it spoils the scale.
    auto largest = hn::Zero(integers);
    for (std::size_t i = 0; i < run_length; i += step)
      largest = hn::Max(largest, hn::BitCast(integers, hn::Abs(hn::LoadU(d, x + i))));
    const auto most = std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(integers, largest)));
    const float scale = most * (1.0F / 127);
    const auto inverse = hn::Set(d, most > 0x1p-120F ? 127 / most : 0);
    auto sum = hn::Zero(integers);
    for (const std::size_t half : {0, 1}) {
      for (std::size_t i = 0; i < 16; i += step) {
        const auto codes = hn::NearestInt(hn::Mul(hn::LoadU(d, x + 16 * half + i), inverse));
        hn::StoreU(hn::DemoteTo(bytes, codes), bytes, &runs.halves[half][4 * word + i]);
        sum = hn::Add(sum, codes);
      }
      if (D::is_signed || (half == 0 && !D::has_two_scales)) continue;
      // It wraps only where the scale is no number.
      const auto total = static_cast<std::int16_t>(hn::GetLane(hn::SumOfLanes(integers, sum)));
      const std::array<std::int32_t, 4> offset{
          D::has_minimum ? std::bit_cast<std::int32_t>(scale * total) : -D::zero_point * total};
      std::memcpy(&runs.offsets[D::has_two_scales ? half : 0][word], &offset, sizeof(offset));
      sum = hn::Zero(integers);
    }
    std::fill_n(&runs.scales[word], 4, scale);
  }
}

/// A few rows of `x` meet each row of weights as it is decoded. Memory's speed bounds this.
template <class D, int Rows>
void multiply_few(const RoundedRow* rows, const BlockMatrix& weights, std::int64_t begin,
                  std::int64_t end) {
  constexpr int ahead = 4096;
  const auto [data, stride, length] = weights;
  std::array<RoundedRow, Rows> own{};
  std::copy_n(rows, Rows, own.begin());
  for (std::int64_t column = begin; column < end; ++column) {
    const std::uint8_t* row = data + column * stride;
    Floats totals[Rows] = {};
    const auto add = [&](const Runs& runs, std::int64_t base, int first, int) HWY_ATTR
        __attribute__((always_inline)) {
      const std::uint8_t* later = row + base / D::block_runs * D::block_bytes + ahead;
      for (int at = 0; first == 0 && at < D::block_bytes * (D::block_runs == 1 ? 4 : 1); at += 64)
        __builtin_prefetch(later + at, 0, 2);
#pragma GCC unroll 4
      for (int r = 0; r < Rows; ++r) {
        const RoundedRuns& x = own[r].x[(base >> 2) + first / 4];
        const int word = first % 4 * 4;
        const auto scale = load<Floats>(&x.scales[word]);
        Ints sum = D::zero_point == 0 ? Ints{} : load<Ints>(&x.offsets[0][word]);
        Ints pairs{};
        constexpr int steps = D::has_two_scales ? 1 : 2;
        add_products<D::bits, steps>(sum, pairs, 0, runs.halves[0],
                                     load<Ints>(&x.halves[0][4 * word]));
        const auto last_half = load<Ints>(&x.halves[1][4 * word]);
        if constexpr (D::has_two_scales) {
          auto last = load<Ints>(&x.offsets[1][word]);
          add_products<D::bits, steps>(last, pairs, 0, runs.halves[1], last_half);
          totals[r] += (to_floats(sum) * runs.scale + to_floats(last) * runs.second) * scale;
          continue;
        }
        add_products<D::bits, steps>(sum, pairs, 1, runs.halves[1], last_half);
        totals[r] += to_floats(sum) * (runs.scale * scale);
        if constexpr (D::has_minimum) totals[r] += runs.second * load<Floats>(&x.offsets[0][word]);
      }
    };
    D::along(row, length / run_length, add);
    for (int r = 0; r < Rows; ++r) own[r].out[column] = sum_of(totals[r]);
  }
}

/// One run of two vectors' worth of weight rows, with a word for each row.
struct PanelRun {
  Ints codes[8][2];
  Floats scale[2], second[2];
};
inline constexpr std::int64_t panel_width = 2 * words;
static_assert(4 * sizeof(PanelRun) <= BlockCode::panel_bytes(run_length));

constexpr int is_odd_word(std::size_t word) { return -static_cast<int>(word % 2); }

/// Rows from `end` on repeat the last one.
template <class D>
HWY_NOINLINE void unpack(PanelRun* panel, const BlockMatrix& weights, std::int64_t column,
                         std::int64_t end) {
  const std::int64_t run_count = weights.length / run_length;
  for (int side = 0; side < 2; ++side, column += words) {
    for (std::int64_t run = 0; run < run_count; run += lanes) {
      const std::uint8_t* blocks = weights.data + run / D::block_runs * D::block_bytes;
      const auto count = static_cast<int>(std::min<std::int64_t>(run_count - run, lanes));
      Ints squares[3][words];
      for (int i = 0; i < words; ++i) {
        const Runs runs = D::decode(blocks + std::min(column + i, end - 1) * weights.stride,
                                    static_cast<int>(run % D::block_runs), count);
        squares[0][i] = runs.halves[0];
        squares[1][i] = runs.halves[1];
        const Ints odd = pattern<std::int32_t, is_odd_word>();
        squares[2][i] = (as<Ints>(runs.scale) & ~odd) | (as<Ints>(runs.second) & odd);
      }
      for (int half = 0; half < 2; ++half) {
        transpose(squares[half]);
#pragma GCC unroll 16
        for (int i = 0; i < words; ++i)
          panel[run + i / 4].codes[4 * half + i % 4][side] = squares[half][i];
      }
      transpose(squares[2]);
      for (int lane = 0; lane < lanes; ++lane) {
        panel[run + lane].scale[side] = as<Floats>(squares[2][4 * lane]);
        panel[run + lane].second[side] = as<Floats>(squares[2][4 * lane + 1]);
      }
    }
  }
}

/// Adds the products of a run's words [First, Last) to `totals`.
template <class D, int Rows, int First, int Last>
HWY_INLINE void multiply_run(Floats (&totals)[Rows][2], const RoundedRow* rows, std::size_t run,
                             const PanelRun& weights) {
  const std::size_t word = run % 4 * 4;
  Ints sums[Rows][2];
  Ints pairs[Rows][2] = {};
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) {
    const std::int32_t offset =
        D::zero_point == 0 ? 0 : rows[r].x[run / 4].offsets[First / 4][word];
    sums[r][0] = sums[r][1] = offset - Ints{};
  }
#pragma GCC unroll 8
  for (int i = First; i < Last; ++i) {
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      const std::int8_t* codes = &rows[r].x[run / 4].halves[i / 4][4 * word];
      const Ints x = load<std::int32_t>(codes + i % 4 * 4) - Ints{};
#pragma GCC unroll 2
      for (int side = 0; side < 2; ++side) {
        add_products<D::bits, Last - First>(sums[r][side], pairs[r][side], i - First,
                                            weights.codes[i][side], x);
      }
    }
  }
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) {
    const RoundedRuns& x = rows[r].x[run / 4];
#pragma GCC unroll 2
    for (int side = 0; side < 2; ++side) {
      const Floats scale = (First == 0 ? weights.scale : weights.second)[side] * x.scales[word];
      totals[r][side] += to_floats(sums[r][side]) * scale;
      if constexpr (D::has_minimum)
        totals[r][side] += weights.second[side] * load<float>(&x.offsets[0][word]);
    }
  }
}

/// `count` is at most `Rows`.
template <class D, int Rows>
HWY_NOINLINE void multiply_panel(const RoundedRow* rows, std::size_t count, const PanelRun* panel,
                                 std::size_t run_count, std::int64_t column, std::int64_t width) {
  if constexpr (Rows > 2) {
    if (count <= Rows - 2)
      return multiply_panel<D, Rows - 2>(rows, count, panel, run_count, column, width);
  }
  RoundedRow own[Rows];
  for (std::size_t r = 0; r < Rows; ++r) own[r] = rows[std::min(r, count - 1)];
  Floats totals[Rows][2] = {};
  for (std::size_t run = 0; run < run_count; ++run) {
    multiply_run<D, Rows, 0, D::has_two_scales ? 4 : 8>(totals, own, run, panel[run]);
    if constexpr (D::has_two_scales) multiply_run<D, Rows, 4, 8>(totals, own, run, panel[run]);
  }
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) {
    const Floats both[] = {totals[r][0], totals[r][1]};
    if (width == panel_width) {
      std::memcpy(own[r].out + column, &totals[r][0], sizeof(Floats));
      std::memcpy(own[r].out + column + words, &totals[r][1], sizeof(Floats));
    } else {
      std::memcpy(own[r].out + column, both, width * sizeof(float));
    }
  }
}

template <class D>
void multiply(std::span<const RoundedRow> rows, const BlockMatrix& weights, std::int64_t begin,
              std::int64_t end, void* room) {
  if (rows.size() == 1) return multiply_few<D, 1>(rows.data(), weights, begin, end);
  if (rows.size() <= 4) {
    // In strips that stay in the cache.
    for (std::int64_t next = begin; begin < end; begin = next) {
      next = std::min(end, begin + 8);
      for (std::size_t r = 0; r < rows.size(); r += 2)
        multiply_few<D, 2>(&rows[std::min(r, rows.size() - 2)], weights, begin, next);
    }
    return;
  }
  // As many rows as the registers hold sums for.
  constexpr std::size_t together = lanes == 4 ? 6 : lanes == 2 ? 4 : 2;
  auto* panel = static_cast<PanelRun*>(room);
  const auto passes = static_cast<std::int64_t>((rows.size() + together - 1) / together);
  const std::int64_t row_bytes = weights.length / run_length / D::block_runs * D::block_bytes;
  const std::int64_t lines = std::min<std::int64_t>(panel_width * row_bytes / 64 / passes + 1, 48);
  for (std::int64_t column = begin; column < end; column += panel_width) {
    unpack<D>(panel, weights, column, end);
    const std::uint8_t* next = weights.data + (column + panel_width) * weights.stride;
    for (std::size_t r = 0; r < rows.size(); r += together) {
      for (std::int64_t i = 0; i < lines; ++i, next += 64) __builtin_prefetch(next, 0, 2);
      multiply_panel<D, together>(&rows[r], std::min(rows.size() - r, together), panel,
                                  weights.length / run_length, column,
                                  std::min(end - column, panel_width));
    }
  }
}

template <BlockFormat Format>
BlockCode code_of() {
  return {widen<Decoder<Format>>, round<Decoder<Format>>, multiply<Decoder<Format>>};
}

BlockCode code_for(BlockFormat format) {
  switch (format) {
    case BlockFormat::none: break;
    case BlockFormat::q4_0: return code_of<BlockFormat::q4_0>();
    case BlockFormat::q4_1: return code_of<BlockFormat::q4_1>();
    case BlockFormat::q5_0: return code_of<BlockFormat::q5_0>();
    case BlockFormat::q5_1: return code_of<BlockFormat::q5_1>();
    case BlockFormat::q8_0: return code_of<BlockFormat::q8_0>();
    case BlockFormat::q4_k: return code_of<BlockFormat::q4_k>();
    case BlockFormat::q5_k: return code_of<BlockFormat::q5_k>();
    case BlockFormat::q6_k: return code_of<BlockFormat::q6_k>();
  }
  throw std::logic_error("rows of floats have no blocks");
}

}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backplane::cpu {

BlockCode block_code(BlockFormat format) {
#if HWY_ARCH_X86
  // Without VNNI, AVX-512 would gain little on AVX2.
  const std::pair<bool, BlockCode (*)(BlockFormat)> choices[] = {
      {simd().lanes == 16 && __builtin_cpu_supports("avx512vnni"), HWY_CHOOSE_AVX3(code_for)},
      {simd().lanes >= 8, HWY_CHOOSE_AVX2(code_for)}};
  for (const auto& [is_supported, choose] : choices) {
    if (is_supported && choose != nullptr) return choose(format);
  }
#endif
  return HWY_STATIC_DISPATCH(code_for)(format);
}

}  // namespace backplane::cpu
#endif
