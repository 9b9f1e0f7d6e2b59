#include "ops/definitions/block_numbers.hpp"

#include <backplane/math.hpp>

namespace backplane::detail {
namespace {

/// The fields of one block, by their offsets in it.
struct BlockFields {
  Value byte(const Value& offset) const { return math::astype(load(start + offset), DType::i32); }
  Value signed_byte(const Value& offset) const {
    return math::astype(math::bitcast(load(start + offset), DType::i8), DType::f32);
  }
  Value half(int offset) const {
    const Value bits = math::astype(byte(offset) | byte(offset + 1) << 8, DType::u16);
    return math::astype(math::bitcast(bits, DType::f16), DType::f32);
  }
  /// `count` bits of a byte, from bit `first` on.
  Value bits(const Value& offset, const Value& first, int count) const {
    return byte(offset) >> math::astype(first, DType::i32) & ((1 << count) - 1);
  }

  const std::function<Value(const Value&)>& load;
  Value start;
};

/// Q4_0, Q4_1, Q5_0 and Q5_1, whose blocks end with the low four bits of their codes.
Value number_in_small_block(BlockFormat format, const BlockFields& block, const Value& i) {
  const bool has_minimum = format == BlockFormat::q4_1 || format == BlockFormat::q5_1;
  const bool has_fifth_bit = format == BlockFormat::q5_0 || format == BlockFormat::q5_1;
  const std::int64_t codes = block_size(format).elements - 16;
  Value code = block.bits(codes + (i & 15), i >> 4 << 2, 4);
  if (has_fifth_bit) code |= block.bits(codes - 4 + (i >> 3), i & 7, 1) << 4;
  if (has_minimum) return code * block.half(0) + block.half(2);
  return (code - (has_fifth_bit ? 16 : 8)) * block.half(0);
}

/// Q4_K and Q5_K. Each run of 32 has a scale and a minimum of six bits.
Value number_in_large_block(BlockFormat format, const BlockFields& block, const Value& i) {
  const Value run = i >> 5;
  const auto six_bits = [&](int which) {
    const Value own = block.byte(4 + 4 * which + (run & 3));
    return math::where(run < 4, own & 63, block.bits(12 + (run & 3), 4 * which, 4) | own >> 6 << 4);
  };
  const std::int64_t codes = block_size(format).elements - 128;
  Value code = block.bits(codes + (i >> 6 << 5) + (i & 31), (run & 1) << 2, 4);
  if (format == BlockFormat::q5_k) code |= block.bits(16 + (i & 31), run, 1) << 4;
  return block.half(0) * six_bits(0) * code - block.half(2) * six_bits(1);
}

Value number_in_q6_k(const BlockFields& block, const Value& i) {
  const Value run = i >> 5 & 3;
  const Value low = block.bits((i >> 7 << 6) + (i & 63), run >> 1 << 2, 4);
  const Value high = block.bits(128 + (i >> 7 << 5) + (i & 31), run << 1, 2);
  return block.half(208) * block.signed_byte(192 + (i >> 4)) * ((low | high << 4) - 32);
}

}  // namespace

Value number_in_row(BlockFormat format, const Value& column,
                    const std::function<Value(const Value& offset)>& element) {
  const auto [per_block, bytes] = block_size(format);
  const int shift = std::countr_zero(static_cast<std::uint64_t>(per_block));
  const BlockFields block{element, (column >> shift) * bytes};
  const Value i = column & (per_block - 1);
  switch (format) {
    case BlockFormat::none: break;
    case BlockFormat::q4_0:
    case BlockFormat::q4_1:
    case BlockFormat::q5_0:
    case BlockFormat::q5_1: return number_in_small_block(format, block, i);
    case BlockFormat::q8_0: return block.signed_byte(2 + i) * block.half(0);
    case BlockFormat::q4_k:
    case BlockFormat::q5_k: return number_in_large_block(format, block, i);
    case BlockFormat::q6_k: return number_in_q6_k(block, i);
  }
  return math::astype(element(column), DType::f32);
}

}  // namespace backplane::detail
