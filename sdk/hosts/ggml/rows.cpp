/// Ops that work along each row.
#include <algorithm>
#include <cmath>

#include "translator.hpp"

namespace backplane::ggml {
namespace {

bool keeps_float_type(Node node) { return has_floats(node) && node->type == node->src[0]->type; }

void rms_norm(Translator& to, Node node) {
  ops::rms_norm(to.stream, view(node), view(node->src[0]), {.epsilon = parameter<float>(node, 0)});
}

void layer_norm(Translator& to, Node node) {
  ops::layer_norm(to.stream, view(node), view(node->src[0]),
                  {.epsilon = parameter<float>(node, 0)});
}

void sum_rows(Translator& to, Node node) {
  ops::sum(to.stream, view(node), view(node->src[0]), {.axes = {3}});
}

void argsort(Translator& to, Node node) {
  const Tensor x = view(node->src[0]);
  const Tensor order = to.stream.empty(x.shape(), DType::i64);
  ops::sort(to.stream, {}, order, x,
            {.descending = parameter<std::int32_t>(node, 0) == GGML_SORT_ORDER_DESC});
  ops::copy(to.stream, view(node), order);
}

/// It has no slopes by head and no sinks.
bool takes_softmax(Node node) {
  return keeps_float_type(node) && parameter<float>(node, 1) == 0 && node->src[2] == nullptr;
}

void softmax(Translator& to, Node node) {
  static const Program score(
      [](const Value& x, const Value& scale, const Value& mask) { return x * scale + mask; });
  Tensor out = view(node), x = view(node->src[0]), mask = view(node->src[1]);
  if (mask) {
    mask = mask.slice(2, 0, node->ne[1]);
    tile(mask, {&out, &x});
  }
  if (const auto scale = parameter<float>(node, 0); mask || scale != 1) {
    ops::map(to.stream, {out}, {x, scale, mask ? ops::Input(mask) : 0}, score);
    x = out;
  }
  ops::softmax(to.stream, out, x);
}

/// The parameters of a rotary embedding, by their places.
enum Rope { turned = 1, mode, context = 4, base, stretch, yarn, gain, fast, slow };

bool takes_rope(Node node) {
  const auto kind = parameter<std::int32_t>(node, Rope::mode);
  return keeps_float_type(node) && (kind == 0 || kind == GGML_ROPE_TYPE_NEOX);
}

/// Pair i turns by position * ratio^i / factor[i]. YaRN stretches the slow pairs alone, and fades
/// that in from pair `first` on.
std::pair<Value, Value> rotation_of(const Value& position, const Value& factor, const Value& ratio,
                                    const Value& stretched, const Value& mix, const Value& first,
                                    const Value& fade, const Value& size) {
  const Value angle = position * math::pow(ratio, math::index(-1)) / factor;
  const Value plain = mix * (1 - math::clip((math::index(-1) - first) / fade, 0, 1));
  const Value mixed = stretched * angle * (1 - plain) + angle * plain;
  return {math::cos(mixed) * size, math::sin(mixed) * size};
}

void compute_rotation(Translator& to, Node node) {
  const auto real = [&](Rope which) { return parameter<float>(node, which); };
  const auto count = parameter<std::int32_t>(node, Rope::turned);
  std::array<float, 2> fade{};
  float boost = 1;
  if (real(Rope::yarn) != 0) {
    ggml_rope_yarn_corr_dims(count, parameter<std::int32_t>(node, Rope::context), real(Rope::base),
                             real(Rope::fast), real(Rope::slow), fade.data());
    boost -= 0.1F * std::log(real(Rope::stretch));
  }
  const Dims shape{node->ne[2], 1, count / 2};
  to.rotation = {node, to.stream.empty(shape), to.stream.empty(shape)};
  const Tensor factors =
      node->src[2] != nullptr ? view(node->src[2]).reshape({-1}).slice(0, 0, count / 2) : Tensor{};
  static const Program program(rotation_of);
  ops::map(
      to.stream, {to.rotation.cosines, to.rotation.sines},
      {view(node->src[1]).reshape({-1}).slice(0, 0, node->ne[2]).reshape({-1, 1, 1}),
       factors ? ops::Input(factors) : 1,
       std::pow(real(Rope::base), -2 / static_cast<float>(count)), real(Rope::stretch),
       real(Rope::yarn), fade[0], std::max(fade[1] - fade[0], 0.001F), real(Rope::gain) * boost},
      program);
}

void rope(Translator& to, Node node) {
  const Node known = to.rotation.node;
  if (known == nullptr || known->src[1] != node->src[1] || known->src[2] != node->src[2] ||
      known->ne[2] != node->ne[2] || !std::ranges::equal(known->op_params, node->op_params))
    compute_rotation(to, node);
  const std::int64_t count = parameter<std::int32_t>(node, Rope::turned);
  const auto side = [&](const Tensor& x, std::int64_t which) {
    if (parameter<std::int32_t>(node, Rope::mode) == 0) return x.slice(3, which, count, 2);
    return x.slice(3, which * count / 2, (which + 1) * count / 2);
  };
  static const Program turn([](const Value& a, const Value& b, const Value& cos, const Value& sin) {
    return std::pair(a * cos - b * sin, a * sin + b * cos);
  });
  const Tensor out = view(node), x = view(node->src[0]);
  ops::map(to.stream, {side(out, 0), side(out, 1)},
           {side(x, 0), side(x, 1), to.rotation.cosines, to.rotation.sines}, turn);
  if (count < node->ne[0] && node->data != node->src[0]->data)
    ops::copy(to.stream, out.slice(3, count, node->ne[0]), x.slice(3, count, node->ne[0]));
}

}  // namespace

void add_rows(Translations& all) {
  all.insert({{"RMS_NORM", {keeps_float_type, rms_norm}},
              {"NORM", {keeps_float_type, layer_norm}},
              {"SUM_ROWS", {keeps_float_type, sum_rows}},
              {"ARGSORT", {nullptr, argsort}},
              {"SOFT_MAX", {takes_softmax, softmax}},
              {"ROPE", {takes_rope, rope}}});
}

}  // namespace backplane::ggml
