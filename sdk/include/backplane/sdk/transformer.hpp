/// The operands of `attention` and `quantized_matmul`, as a backend gets them.
#pragma once

#include <backplane/block_format.hpp>
#include <backplane/sdk/op.hpp>

namespace backplane::sdk {

namespace detail {
/// The one number of an attribute that is 0 when it is left out.
inline std::int64_t choice_of(Op& op, std::string_view attribute) {
  const auto given = op.own_attribute(attribute);
  return given ? given->at(0) : 0;
}
}  // namespace detail

/// Declines one that this version does not know.
inline BlockFormat format_of(Op& op) {
  const auto format = static_cast<BlockFormat>(detail::choice_of(op, "format"));
  if (block_size(format).numbers == 0) decline("it does not know that format");
  return format;
}

/// All operands have the same batch axes, at least two. The last of those counts the heads that
/// share a key and a value. The one scalar is the scale.
struct Attention {
  explicit Attention(Op& op)
      : out(op.output()),
        query(op.input(0)),
        key(op.input(1)),
        value(op.input(2)),
        queries(out.shape[out.rank() - 2]),
        keys(key.shape[out.rank() - 2]),
        depth(key.shape.back()),
        width(value.shape.back()) {
    if (const Operand* given = op.optional_input(3)) mask = *given;
    const std::int64_t causal = detail::choice_of(op, "causal");
    if (causal > 2 || op.scalar_count() != 1) decline("it does not know that kind of attention");
    first_query_sees = causal == 0 ? keys : causal == 1 ? 1 : keys - queries + 1;
  }

  Operand out;                  ///< [..., queries, width]
  Operand query;                ///< [..., queries, depth]
  Operand key;                  ///< [..., keys, depth]
  Operand value;                ///< [..., keys, width]
  std::optional<Operand> mask;  ///< [..., queries, keys]
  std::int64_t queries, keys, depth, width;
  /// Query i sees this many keys and i more, as far as there are keys. It may be negative.
  std::int64_t first_query_sees;
};

struct QuantizedProduct {
  explicit QuantizedProduct(Op& op)
      : out(op.output()),
        x(op.input(0)),
        weights(op.input(1)),
        format(format_of(op)),
        may_round(detail::choice_of(op, "may_round") != 0),
        n(out.shape.back()),
        k(x.shape.back()) {
    if (const Operand* given = op.optional_input(2)) experts = *given;
  }

  Operand out;      ///< [..., n]
  Operand x;        ///< [..., k]
  Operand weights;  ///< [n, elements of a row]; with experts, [matrices, n, elements of a row].
  std::optional<Operand> experts;  ///< [...]
  BlockFormat format;
  bool may_round;
  std::int64_t n, k;
};

}  // namespace backplane::sdk
