/// Ops that move elements or rows, and may change their format on the way.
#include "translator.hpp"

namespace backplane::ggml {
namespace {

/// Whether Backplane rounds floats to the tensor's format.
bool is_cache_format(Node tensor) {
  return format_of(tensor) == BlockFormat::q8_0 || format_of(tensor) == BlockFormat::q4_0;
}

/// Only f32 is rounded to blocks. Narrower floats often fall halfway between two codes, where
/// ggml's own builds disagree with each other.
bool takes_copy(Node node) {
  const Node x = node->src[0];
  if (has_blocks(x) == has_blocks(node)) return !has_blocks(x) || x->type == node->type;
  return ggml_are_same_shape(x, node) &&
         (has_blocks(x) ? has_floats(node) : x->type == GGML_TYPE_F32 && is_cache_format(node));
}

/// The shapes may differ: the elements go over in row-major order.
void copy(Translator& to, Node node) {
  const Node from = node->src[0];
  Tensor out = view(node), x = view(from);
  if (has_blocks(from) && !has_blocks(node))
    return ops::dequantize(to.stream, out, x, format_of(from).value_or(BlockFormat::none));
  if (has_blocks(node) && !has_blocks(from))
    return ops::quantize(to.stream, out, x, format_of(node).value_or(BlockFormat::none));
  if (out.is_dense()) {
    out = out.reshape(x.shape());
  } else if (x.shape() != out.shape()) {
    const Tensor dense = to.stream.empty(x.shape(), x.dtype());
    ops::copy(to.stream, dense, x);
    x = dense.reshape(out.shape());
  }
  ops::copy(to.stream, out, x);
}

/// Each matrix of the table has its own row of indices.
void gather(const Stream& stream, const Tensor& out, const Tensor& table, const Tensor& indices) {
  if (indices.count() == indices.shape()[3] &&
      table.count() == table.shape()[2] * table.shape()[3] && out.dtype() == table.dtype()) {
    const auto matrix = [](const Tensor& x) { return x.reshape({x.shape()[2], x.shape()[3]}); };
    return ops::gather_rows(stream, matrix(out), matrix(table), indices.reshape({-1}));
  }
  static const Program pick([](const Value& rows, const Value& row) {
    return math::load(rows, {math::index(0), math::index(1), row, math::index(3)});
  });
  ops::map(stream, {out}, {table, indices.permute({1, 2, 3, 0})}, pick);
}

bool takes_get_rows(Node node) { return !has_blocks(node->src[0]) || has_floats(node); }

void get_rows(Translator& to, Node node) {
  const Tensor out = view(node), table = view(node->src[0]), indices = view(node->src[1]);
  if (!has_blocks(node->src[0])) return gather(to.stream, out, table, indices);
  Dims shape = out.shape();
  shape[3] = table.shape()[3];
  const Tensor blocks = to.stream.empty(shape, DType::u8);
  gather(to.stream, blocks, table, indices);
  ops::dequantize(to.stream, out, blocks, format_of(node->src[0]).value_or(BlockFormat::none));
}

bool takes_set_rows(Node node) {
  return has_floats(node->src[0]) && (has_floats(node) || is_cache_format(node));
}

void set_rows(Translator& to, Node node) {
  Tensor out = view(node), rows = view(node->src[0]);
  Tensor indices = view(node->src[1]).permute({1, 2, 3, 0});
  if (has_blocks(node)) {
    Dims shape = rows.shape();
    shape[3] = out.shape()[3];
    const Tensor blocks = to.stream.empty(shape, DType::u8);
    ops::quantize(to.stream, blocks, rows, format_of(node).value_or(BlockFormat::none));
    rows = blocks;
  }
  tile(indices, {&rows, &out}, 2);
  // ggml leaves the result of a repeated index undefined.
  ops::scatter(to.stream, out, indices, rows, {.axis = -2, .unique = true});
}

}  // namespace

void add_moving(Translations& all) {
  all.insert({{"CPY", {takes_copy, copy}},
              {"CONT", {takes_copy, copy}},
              {"DUP", {takes_copy, copy}},
              {"GET_ROWS", {takes_get_rows, get_rows}},
              {"SET_ROWS", {takes_set_rows, set_rows}}});
}

}  // namespace backplane::ggml
