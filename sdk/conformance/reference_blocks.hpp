/// Quantised blocks, made from their fields. The backends go the other way, so the two share no
/// arithmetic.
#pragma once

#include <backplane/block_format.hpp>

#include "harness.hpp"

namespace backplane::conformance::reference {

struct Quantized {
  Array blocks;   ///< u8; or for the format `none`, the numbers in f16.
  Array numbers;  ///< f32. Their errors are the sizes of their terms, not yet times a step's error.
};

/// Random blocks, with scales of both signs and every code, that stand for numbers of that shape.
Quantized random_blocks(Bench& bench, BlockFormat format, const Dims& shape);

/// The blocks of `q8_0` or `q4_0` that `x` is rounded to.
Array quantize(const Array& x, BlockFormat format);

}  // namespace backplane::conformance::reference
