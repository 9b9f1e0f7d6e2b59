/// The ops of language models: attention, and products with quantised weights.
#pragma once

#include <backplane/block_format.hpp>
#include <backplane/op_definition.hpp>

namespace backplane::ops {

/// Which keys a query may see, when there are Q queries and K keys.
enum class Causal : std::int64_t {
  none,
  from_start,  ///< Query i sees keys 0 to i, as with PyTorch's `is_causal`.
  from_end,    ///< It sees keys 0 to i + K - Q, as when the earlier keys come from a cache.
};

struct AttentionOptions {
  /// It broadcasts to [..., heads, Q, K]. Floats are added to the scores; false hides a key.
  Tensor mask{};
  std::optional<double> scale{};  ///< If unset, it is 1 / sqrt(D).
  Causal causal = Causal::none;
};

/// out = softmax(scale * query @ key.T + mask) @ value, in memory that is linear in the lengths.
///
/// `query` is [..., heads, Q, D], `key` [..., groups, K, D], `value` [..., groups, K, E] and `out`
/// [..., heads, Q, E]. Each run of heads / groups heads shares a key and a value, which may be f16
/// or bf16 beside f32. A query that sees no key gives zeros.
inline void attention(Target on, const Tensor& out, const Tensor& query, const Tensor& key,
                      const Tensor& value, const AttentionOptions& o = {}) {
  static const detail::Definition& op = detail::definition("attention");
  const auto causal = static_cast<std::int64_t>(o.causal);
  const Scalar scale = o.scale.value_or(0);
  detail::run(on, op, std::array{&out}, std::array{&query, &key, &value, &o.mask},
              {&scale, o.scale ? 1U : 0U}, std::array{detail::Numbers(&causal, 1)});
}

struct QuantizedMatmulOptions {
  /// i32 or i64 indices that pick each row's matrix; `weights` then has a first axis of matrices.
  /// They broadcast with the rows of `x`. One out of range fails the stream.
  Tensor experts{};
  /// Lets the backend round `x` to 8 bits, as ggml does, which is several times faster on a CPU.
  /// An element then moves by up to 1/254 of the largest in its run of 32.
  bool may_round = false;
};

/// out = x @ weights.T, for `x` [..., K] and `out` [..., N]. `weights` has N rows of K numbers in
/// that format, which are never widened in memory as a whole.
inline void quantized_matmul(Target on, const Tensor& out, const Tensor& x, const Tensor& weights,
                             BlockFormat format, const QuantizedMatmulOptions& o = {}) {
  static const detail::Definition& op = detail::definition("quantized_matmul");
  const std::int64_t numbers[] = {static_cast<std::int64_t>(format), o.may_round ? 1 : 0};
  detail::run_op(on, op, {&out}, {&x, &weights, &o.experts}, {},
                 {{&numbers[0], 1}, {&numbers[1], 1}});
}

/// Writes the numbers that each row of `blocks` stands for. To pick rows, call `gather_rows` first.
inline void dequantize(Target on, const Tensor& out, const Tensor& blocks, BlockFormat format) {
  static const detail::Definition& op = detail::definition("dequantize");
  const auto number = static_cast<std::int64_t>(format);
  detail::run_op(on, op, {&out}, {&blocks}, {}, {{&number, 1}});
}

/// Rounds each row of `x` to blocks of `q8_0` or `q4_0`, the formats of a key and value cache.
inline void quantize(Target on, const Tensor& blocks, const Tensor& x, BlockFormat format) {
  static const detail::Definition& op = detail::definition("quantize");
  const auto number = static_cast<std::int64_t>(format);
  detail::run_op(on, op, {&blocks}, {&x}, {}, {{&number, 1}});
}

}  // namespace backplane::ops
