#include <algorithm>
#include <backplane/transformer_ops.hpp>
#include <cmath>

#include "harness.hpp"
#include "reference.hpp"

namespace backplane::conformance {
namespace {

struct AttentionCall {
  std::int64_t queries, keys;
  std::int64_t heads = 4, groups = 2, depth = 16, width = 16;
  DType dtype = DType::f32;
  std::optional<DType> cache{};  ///< Of the key and the value, if it is another.
  std::optional<Array> mask{};
  ops::Causal causal = ops::Causal::none;
  std::optional<double> scale{};
  Forms forms{};
  bool has_nan = false;  ///< In the first query.
};

/// Writes one row of `wanted`. `bias` is what the mask adds to each score.
void attend(Array& wanted, std::size_t row, const AttentionCall& call, const double* query,
            const double* keys, const double* values, const std::vector<double>& bias) {
  const double step = step_error(call.dtype);
  const double scale = call.scale.value_or(1 / std::sqrt(static_cast<double>(call.depth)));
  std::vector<double> scores = bias;
  double top = -infinity;
  double score_error = 0;
  for (std::int64_t j = 0; j < call.keys; ++j) {
    if (bias[j] == -infinity) continue;
    reference::Sum sum;
    for (std::int64_t d = 0; d < call.depth; ++d)
      sum.add(query[d] * keys[j * call.depth + d] * scale);
    scores[j] += sum.value;
    top = std::isnan(scores[j]) ? scores[j] : std::max(top, scores[j]);
    score_error =
        std::max(score_error, sum.error(step) + 4 * step * (sum.magnitude + std::abs(bias[j])));
  }
  if (top == -infinity) return;
  double total = 0;
  for (double& score : scores) total += score = std::exp(score - top);
  // Both the weighted sum and the total have the errors of their terms and of their adding.
  const double steps =
      reference::sum_steps(static_cast<double>(call.keys)) + reference::function_steps;
  for (std::int64_t e = 0; e < call.width; ++e) {
    reference::Sum sum;
    for (std::int64_t j = 0; j < call.keys; ++j)
      sum.add(scores[j] / total * values[j * call.width + e]);
    wanted.values[row * call.width + e] = sum.value;
    wanted.errors[row * call.width + e] = 2 * sum.magnitude * (score_error + steps * step);
  }
}

void check_attention(Bench& bench, const AttentionCall& call) {
  constexpr std::int64_t batch = 2;
  const DType cache = call.cache.value_or(call.dtype);
  Array query = bench.random(call.dtype, {batch, call.heads, call.queries, call.depth}, -2, 2);
  if (call.has_nan) query.values[0] = not_a_number;
  const Array key = bench.random(cache, {batch, call.groups, call.keys, call.depth}, -2, 2);
  const Array value = bench.random(cache, {batch, call.groups, call.keys, call.width});
  Array wanted(call.dtype, {batch, call.heads, call.queries, call.width});
  const Tensor out = bench.output(call.dtype, wanted.shape, call.forms.out);
  ops::attention(
      bench.stream, out, bench.input(query, call.forms.a), bench.input(key, call.forms.a),
      bench.input(value, call.forms.b),
      {call.mask ? bench.input(*call.mask, call.forms.b) : Tensor{}, call.scale, call.causal});

  const Array mask = broadcast(call.mask.value_or(Array(DType::f32, {})),
                               {batch, call.heads, call.queries, call.keys});
  const std::int64_t shift = call.causal == ops::Causal::from_end ? call.keys - call.queries : 0;
  for (std::int64_t row = 0; row < batch * call.heads * call.queries; ++row) {
    std::vector<double> bias(call.keys);
    for (std::int64_t j = 0; j < call.keys; ++j) {
      bias[j] = mask.values[row * call.keys + j];
      if (mask.dtype == DType::boolean) bias[j] = bias[j] != 0 ? 0 : -infinity;
      if (call.causal != ops::Causal::none && j > row % call.queries + shift) bias[j] = -infinity;
    }
    const std::int64_t first_key = row / call.queries / (call.heads / call.groups) * call.keys;
    attend(wanted, row, call, query.values.data() + row * call.depth,
           key.values.data() + first_key * call.depth, value.values.data() + first_key * call.width,
           bias);
  }
  bench.expect("attention with causal " + std::to_string(static_cast<int>(call.causal)), out,
               wanted);
}

/// Query i sees a window of the keys, as with several sequences in one cache; query 1 sees none. In
/// every third window there are holes, and finite biases.
Array window_mask(DType dtype, std::int64_t queries, std::int64_t keys) {
  const bool is_bool = dtype == DType::boolean;
  std::vector<double> values;
  for (std::int64_t i = 0; i < queries; ++i) {
    for (std::int64_t j = 0; j < keys; ++j) {
      const bool is_rough = i % 3 == 2 && j > keys / 2;
      const bool is_seen =
          i != 1 && j >= keys / 4 + i % 5 && j < keys - 9 - i % 7 && !(is_rough && j % 4 == 0);
      const double bias = is_rough ? static_cast<double>(j % 3) - 1.5 : 0;
      values.push_back(is_bool ? (is_seen ? 1 : 0) : is_seen ? bias : -infinity);
    }
  }
  return array_of(dtype, {queries, keys}, values);
}

void attention_shapes(Bench& bench, DType dtype) {
  for (const std::int64_t queries : {1, 3, 37}) {
    check_attention(bench,
                    {.queries = queries, .keys = 131, .depth = 64, .width = 80, .dtype = dtype});
    check_attention(bench, {.queries = queries,
                            .keys = 5,
                            .heads = 3,
                            .groups = 3,
                            .depth = 7,
                            .width = 3,
                            .dtype = dtype,
                            .scale = -0.75});
    check_attention(bench, {.queries = queries, .keys = 0, .dtype = dtype});
  }
  check_attention(bench, {.queries = 1, .keys = 1100, .heads = 5, .groups = 1, .dtype = dtype});
}

void attention_masks(Bench& bench) {
  for (const std::int64_t queries : {1, 6, 45}) {
    for (const DType dtype : {DType::f16, DType::f32, DType::boolean})
      check_attention(bench,
                      {.queries = queries, .keys = 150, .mask = window_mask(dtype, queries, 150)});
    for (const ops::Causal causal : {ops::Causal::from_start, ops::Causal::from_end}) {
      for (const std::int64_t keys : {4, 70})
        check_attention(bench, {.queries = queries, .keys = keys, .causal = causal});
    }
    check_attention(bench, {.queries = queries,
                            .keys = 70,
                            .mask = bench.random(DType::f32, {2, 4, 1, 70}, -4, 4),
                            .causal = ops::Causal::from_end});
    check_attention(bench,
                    {.queries = queries, .keys = 9, .mask = array_of(DType::f32, {}, {-infinity})});
  }
}

void attention_layouts_and_caches(Bench& bench) {
  for (const std::int64_t queries : {3, 20}) {
    for (const Forms& forms : form_mixtures()) {
      check_attention(bench, {.queries = queries,
                              .keys = 40,
                              .cache = DType::f16,
                              .mask = window_mask(DType::f16, queries, 40),
                              .forms = forms});
    }
    check_attention(bench, {.queries = queries, .keys = 40, .cache = DType::bf16});
  }
}

/// Scores far beyond what exp() takes, and a NaN, which spoils its own row alone.
void attention_extremes(Bench& bench) {
  for (const std::int64_t queries : {2, 20}) {
    check_attention(bench, {.queries = queries, .keys = 150, .scale = 40});
    check_attention(bench, {.queries = queries, .keys = 150, .has_nan = true});
  }
}

}  // namespace

void add_attention_cases(std::vector<Case>& list) {
  add_case(list, "Op.attention",
           [](Bench& bench) { check_attention(bench, {.queries = 3, .keys = 5, .groups = 4}); });
  add_case(list, "Attention.Shapes", float_dtypes, attention_shapes);
  add_case(list, "Attention.Masks", attention_masks);
  add_case(list, "Attention.LayoutsAndCaches", attention_layouts_and_caches);
  add_case(list, "Attention.Extremes", attention_extremes);
}

}  // namespace backplane::conformance
