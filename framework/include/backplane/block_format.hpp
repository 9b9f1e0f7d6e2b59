/// The ways in which a row of quantised numbers is stored. They are ggml's, byte for byte, so the
/// tensors of a GGUF file need no conversion. docs/language-models.md has each block's layout.
#pragma once

#include <cstdint>

namespace backplane {

/// A quantised row is a run of blocks, in a tensor of u8. `none` is a row of plain floats.
enum class BlockFormat : std::int64_t { none, q4_0, q4_1, q5_0, q5_1, q8_0, q4_k, q5_k, q6_k };

struct BlockSize {
  std::int64_t numbers;   ///< How many a block stands for.
  std::int64_t elements;  ///< Of the tensor that holds it: bytes, unless the format is `none`.
};

/// Zeros for a format that this version does not know.
constexpr BlockSize block_size(BlockFormat format) {
  switch (format) {
    case BlockFormat::none: return {1, 1};
    case BlockFormat::q4_0: return {32, 18};
    case BlockFormat::q4_1: return {32, 20};
    case BlockFormat::q5_0: return {32, 22};
    case BlockFormat::q5_1: return {32, 24};
    case BlockFormat::q8_0: return {32, 34};
    case BlockFormat::q4_k: return {256, 144};
    case BlockFormat::q5_k: return {256, 176};
    case BlockFormat::q6_k: return {256, 210};
  }
  return {0, 0};
}

}  // namespace backplane
