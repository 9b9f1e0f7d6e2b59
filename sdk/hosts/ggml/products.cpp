/// Matrix products and attention. ggml's product is x @ weights.T, with the weights first.
#include "translator.hpp"

namespace backplane::ggml {
namespace {

/// As ggml's own backends do, the device may round activations to 8 bits.
void multiply_blocks(const Stream& stream, const Tensor& out, const Tensor& x,
                     const Tensor& weights, Node stored, const Tensor& experts = {}) {
  ops::quantized_matmul(stream, out, x, weights, format_of(stored).value_or(BlockFormat::none),
                        {.experts = experts, .may_round = true});
}

bool takes_rows_of_f32(Node node) {
  return format_of(node->src[0]) && node->src[1]->type == GGML_TYPE_F32;
}

bool takes_product(Node node) {
  return takes_rows_of_f32(node) || (has_floats(node->src[0]) && has_floats(node->src[1]));
}

/// Each matrix of weights serves a run of neighbouring matrices of `x`.
void product(Translator& to, Node node) {
  const Node stored = node->src[0];
  const auto in_groups = [&](const Tensor& x) {
    return split_axis(split_axis(x, 1, stored->ne[2]), 0, stored->ne[3]);
  };
  const Tensor out = in_groups(view(node)), x = in_groups(view(node->src[1]));
  const Tensor weights = in_groups(view(stored));
  // With few rows, `quantized_matmul` is the op that is made for reading weights at memory's speed.
  const bool has_few_rows = takes_rows_of_f32(node) && stored->type != GGML_TYPE_F32 &&
                            ggml_is_matrix(stored) && ggml_nrows(node) <= 8;
  if (!has_blocks(stored) && !has_few_rows)
    return ops::matmul(to.stream, out, x, weights.transpose());
  for (std::int64_t i = 0; i < stored->ne[3]; ++i) {
    for (std::int64_t j = 0; j < stored->ne[2]; ++j) {
      const auto part = [&](const Tensor& all) {
        return all.slice(0, i, i + 1).slice(2, j, j + 1);
      };
      multiply_blocks(to.stream, part(out), part(x),
                      part(weights).reshape({stored->ne[1], weights.shape().back()}), stored);
    }
  }
}

bool takes_experts(Node node) {
  const std::int64_t rows = node->src[1]->ne[1];
  return takes_rows_of_f32(node) && (rows == 1 || rows == node->ne[1]);
}

void product_with_experts(Translator& to, Node node) {
  const Tensor weights = view(node->src[0]);
  const Dims& shape = weights.shape();
  multiply_blocks(to.stream, view(node), view(node->src[1]),
                  weights.reshape({shape[1], shape[2], shape[3]}), node->src[0],
                  view(node->src[2]).reshape({node->ne[2], node->ne[1]}));
}

/// It has no slopes by head, no cap on the scores and no sinks.
bool takes_attention(Node node) {
  const Node query = node->src[0], key = node->src[1], value = node->src[2], mask = node->src[3];
  const auto broadcasts = [&](Node x, int axis) {
    return x == nullptr || x->ne[axis] == 1 || x->ne[axis] == query->ne[axis];
  };
  return parameter<float>(node, 1) == 0 && parameter<float>(node, 2) == 0 &&
         node->src[4] == nullptr && query->type == GGML_TYPE_F32 && format_of(key) &&
         format_of(value) && key->ne[2] == value->ne[2] && broadcasts(key, 3) &&
         broadcasts(value, 3) && broadcasts(mask, 2) && broadcasts(mask, 3);
}

void attention(Translator& to, Node node) {
  const auto cache = [&](Node stored) {
    if (!has_blocks(stored)) return view(stored);
    Tensor numbers =
        to.stream.empty({stored->ne[3], stored->ne[2], stored->ne[1], stored->ne[0]}, DType::f16);
    ops::dequantize(to.stream, numbers, view(stored),
                    format_of(stored).value_or(BlockFormat::none));
    return numbers;
  };
  const Node query = node->src[0], mask = node->src[3];
  ops::attention(to.stream, view(node).transpose(1, 2), view(query), cache(node->src[1]),
                 cache(node->src[2]),
                 {mask != nullptr ? view(mask).slice(2, 0, query->ne[1]) : Tensor{},
                  parameter<float>(node, 0)});
}

}  // namespace

void add_products(Translations& all) {
  all.insert({{"MUL_MAT", {takes_product, product}},
              {"MUL_MAT_ID", {takes_experts, product_with_experts}},
              {"FLASH_ATTN_EXT", {takes_attention, attention}}});
}

}  // namespace backplane::ggml
