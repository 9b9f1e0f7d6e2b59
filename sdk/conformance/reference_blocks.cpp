#include "reference_blocks.hpp"

#include <algorithm>
#include <cmath>

namespace backplane::conformance::reference {
namespace {

/// One block's bytes, as they are put together.
struct BlockBytes {
  void put_half(std::size_t at, double value) {
    store(&bytes[at], array_of(DType::f16, {1}, {value}), 0);
  }
  void put_bits(std::size_t at, std::size_t shift, int value) {
    bytes[at] |= static_cast<std::uint8_t>(value << shift);
  }

  Bytes bytes;
};

Array array_of_bytes(const Bytes& bytes, Dims shape, BlockFormat format) {
  shape[shape.size() - 1] = shape.back() / block_size(format).numbers * block_size(format).elements;
  Array result(DType::u8, shape);
  std::ranges::copy(bytes, result.values.begin());
  return result;
}

/// The two terms of a number.
using Terms = std::pair<double, double>;

/// Puts in a code, from eight random bits, as number `i`. `factors` has 16 random bytes.
Terms put_number(BlockBytes& block, BlockFormat format, std::size_t i, int random, double scale,
                 double minimum, const double* factors) {
  const auto small = [&](std::size_t low_bits, std::size_t fifth_bits) {
    block.put_bits(low_bits + i % 16, i / 16 * 4, random & 15);
    if (fifth_bits != 0) block.put_bits(fifth_bits + i / 8, i % 8, random >> 4 & 1);
    return random & (fifth_bits != 0 ? 31 : 15);
  };
  const auto factor = [&](std::size_t which) { return static_cast<int>(factors[which]); };
  const std::size_t run = i / 32;
  const auto large = [&](std::size_t low_bits, int code) {
    block.put_bits(low_bits + i / 64 * 32 + i % 32, run % 2 * 4, code & 15);
    for (const std::size_t kind : {0, 1}) {
      const int six = factor(8 * kind + run) & 63;
      block.put_bits(4 + 4 * kind + run % 4, run < 4 ? 0 : 6, run < 4 ? six : six >> 4);
      if (run >= 4) block.put_bits(8 + run, 4 * kind, six & 15);
    }
    return Terms(scale * (factor(run) & 63) * code, -minimum * (factor(8 + run) & 63));
  };
  switch (format) {
    case BlockFormat::none:
    case BlockFormat::q8_0: break;
    case BlockFormat::q4_0: return {scale * small(2, 0), -8 * scale};
    case BlockFormat::q4_1: return {scale * small(4, 0), minimum};
    case BlockFormat::q5_0: return {scale * small(6, 2), -16 * scale};
    case BlockFormat::q5_1: return {scale * small(8, 4), minimum};
    case BlockFormat::q4_k: return large(16, random & 15);
    case BlockFormat::q5_k:
      block.put_bits(16 + i % 32, run, random >> 4 & 1);
      return large(48, random & 31);
    case BlockFormat::q6_k:
      block.put_bits(i / 128 * 64 + i % 64, i % 128 / 64 * 4, random & 15);
      block.put_bits(128 + i / 128 * 32 + i % 32, run % 4 * 2, random >> 4 & 3);
      block.put_bits(192 + i / 16, 0, factor(i / 16));
      scale *= static_cast<std::int8_t>(factor(i / 16));
      return {scale * (random & 63), -32 * scale};
  }
  block.put_bits(2 + i, 0, random ^ 128);
  return {scale * random, -128 * scale};
}

}  // namespace

Quantized random_blocks(Bench& bench, BlockFormat format, const Dims& shape) {
  Array numbers(DType::f32, shape);
  if (format == BlockFormat::none) {
    const Array halves = bench.random(DType::f16, shape);
    numbers.values = halves.values;
    std::ranges::transform(halves.values, numbers.errors.begin(),
                           [](double x) { return std::abs(x); });
    return {halves, numbers};
  }
  const auto [count, size] = block_size(format);
  const std::int64_t blocks = shape.product() / count;
  const double most = count == 32 ? 0.02 : 3e-4;  // Some of the latter are subnormal.
  const Array halves = bench.random(DType::f16, {blocks, 2}, -most, most);
  const Array factors = bench.integers(DType::u8, {blocks, count == 32 ? 0 : 16}, 0, 255);
  const Array codes = bench.integers(DType::u8, shape, 0, 255);
  Bytes all;
  for (std::int64_t b = 0; b < blocks; ++b) {
    BlockBytes block{Bytes(size)};
    const double scale = halves.values[2 * b];
    const double minimum = halves.values[2 * b + 1];
    block.put_half(format == BlockFormat::q6_k ? 208 : 0, scale);
    if (format == BlockFormat::q4_1 || format == BlockFormat::q5_1 || format == BlockFormat::q4_k ||
        format == BlockFormat::q5_k)
      block.put_half(2, minimum);
    for (std::int64_t i = 0, at = b * count; i < count; ++i, ++at) {
      const auto [first, second] =
          put_number(block, format, i, static_cast<int>(codes.values[at]), scale, minimum,
                     count == 32 ? nullptr : &factors.values[16 * b]);
      numbers.values[at] = first + second;
      numbers.errors[at] = std::abs(first) + std::abs(second);
    }
    all.insert(all.end(), block.bytes.begin(), block.bytes.end());
  }
  return {array_of_bytes(all, shape, format), numbers};
}

Array quantize(const Array& x, BlockFormat format) {
  Bytes all;
  for (auto first = x.values.begin(); first != x.values.end(); first += 32) {
    BlockBytes block{Bytes(block_size(format).elements)};
    const double most = *std::ranges::max_element(first, first + 32, {},
                                                  [](double value) { return std::abs(value); });
    const double scale = format == BlockFormat::q8_0 ? std::abs(most) / 127 : most / -8;
    block.put_half(0, scale);
    for (int i = 0; i < 32; ++i) {
      const double steps = scale == 0 ? 0 : first[i] / scale;
      if (format == BlockFormat::q8_0) {
        block.put_bits(2 + i, 0, static_cast<int>(std::lround(steps)));
      } else {
        block.put_bits(2 + i % 16, i < 16 ? 0 : 4, std::min(static_cast<int>(steps + 8.5), 15));
      }
    }
    all.insert(all.end(), block.bytes.begin(), block.bytes.end());
  }
  return array_of_bytes(all, x.shape, format);
}

}  // namespace backplane::conformance::reference
