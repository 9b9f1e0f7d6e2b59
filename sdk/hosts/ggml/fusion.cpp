/// Runs of nodes that are one op in Backplane.
#include <algorithm>

#include "translator.hpp"

namespace backplane::ggml {
namespace {

/// Whether the nodes start with these ops, each of which the device takes.
bool starts_with(std::span<const Node> nodes, std::initializer_list<std::string_view> ops) {
  return nodes.size() >= ops.size() &&
         std::equal(ops.begin(), ops.end(), nodes.begin(), [](std::string_view op, Node node) {
           return op == ggml_op_desc(node) && is_taken(node);
         });
}

/// Whether only the second node reads the first's result. A graph may be a part of a larger one,
/// so the proof is that ggml's allocator has given the memory to another node.
bool is_read_only_by_next(std::span<const Node> nodes) {
  const Node result = nodes[0];
  if (result->view_src != nullptr || (result->flags & GGML_TENSOR_FLAG_OUTPUT) != 0) return false;
  const auto is_result = [&](Node x) {
    return x != nullptr && (x == result || x->view_src == result);
  };
  for (std::size_t i = 1; i < nodes.size(); ++i) {
    if (std::ranges::count_if(nodes[i]->src, is_result) != (i == 1 ? 1 : 0)) return false;
    if (nodes[i]->view_src == nullptr && overlap(nodes[i], result)) return true;
  }
  return false;
}

/// ggml may have given a run's last node the memory of an input of its first.
void write_fused(const Stream& stream, Node last, std::initializer_list<Node> inputs,
                 const std::function<void(const Tensor& out)>& queue) {
  const Tensor out = view(last);
  if (std::ranges::none_of(inputs, [&](Node x) { return x != nullptr && overlap(x, last); }))
    return queue(out);
  const Tensor apart = stream.empty(out.shape(), out.dtype());
  queue(apart);
  ops::copy(stream, out, apart);
}

bool fuse_weighted_norm(const Stream& stream, std::span<const Node> nodes) {
  if (!starts_with(nodes, {"RMS_NORM", "MUL"})) return false;
  const Node norm = nodes[0], product = nodes[1], x = norm->src[0], weight = product->src[1];
  if (product->src[0] != norm || weight->type != norm->type || product->type != norm->type ||
      weight->ne[0] != norm->ne[0] || ggml_nrows(weight) != 1 || !is_read_only_by_next(nodes))
    return false;
  const bool is_in_place = x->data == product->data && ggml_are_same_stride(x, product);
  write_fused(stream, product, {is_in_place ? nullptr : x, weight}, [&](const Tensor& out) {
    ops::rms_norm(stream, out, view(x), {view(weight).reshape({-1}), parameter<float>(norm, 0)});
  });
  return true;
}

/// Attention as llama.cpp spells it when flash attention is off. The values are transposed.
bool fuse_attention(const Stream& stream, std::span<const Node> nodes) {
  if (!starts_with(nodes, {"MUL_MAT", "SOFT_MAX", "MUL_MAT"})) return false;
  const Node scores = nodes[0], weights = nodes[1], result = nodes[2];
  const Node key = scores->src[0], query = scores->src[1], value = result->src[0];
  const Node mask = weights->src[1];
  if (weights->src[0] != scores || result->src[1] != weights || query->type != GGML_TYPE_F32 ||
      !has_floats(key) || !has_floats(value) || key->ne[2] != value->ne[2] ||
      key->ne[3] != query->ne[3] || value->ne[3] != query->ne[3] ||
      (mask != nullptr && (mask->ne[2] != 1 || mask->ne[3] != query->ne[3])) ||
      !is_read_only_by_next(nodes) || !is_read_only_by_next(nodes.subspan(1)))
    return false;
  write_fused(stream, result, {query, key, value, mask}, [&](const Tensor& out) {
    ops::attention(stream, out, view(query), view(key), view(value).transpose(),
                   {mask != nullptr ? view(mask).slice(2, 0, query->ne[1]) : Tensor{},
                    parameter<float>(weights, 0)});
  });
  return true;
}

}  // namespace

std::size_t queue_fused(Translator& to, std::span<const Node> nodes) {
  if (fuse_weighted_norm(to.stream, nodes)) return 2;
  return fuse_attention(to.stream, nodes) ? 3 : 0;
}

}  // namespace backplane::ggml
