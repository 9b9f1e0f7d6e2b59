#include "ops/definitions/row_parts.hpp"

#include "ops/definitions/families.hpp"

namespace backplane::detail {
namespace {

/// A temporary with `function(x, more...)` folded along each row of `x`.
template <class Function>
View fold_rows(Decomposition& tile, Reduction kind, const View& x, std::vector<PartInput> more,
               const Function& function) {
  Dims column = x.shape();
  column[column.size() - 1] = 1;
  const View result = tile.temporary(wide(x.dtype()), column);
  more.insert(more.begin(), x);
  tile.reduce(kind, result, x.shape(), more, function);
  return result;
}

/// The sum of exp(x - top) along each row, in two parts. Beside the 1 of the largest element the
/// others may not show, and a confident row's logarithm and gradient are about as small as they
/// are.
struct Exponentials {
  Exponentials(Decomposition& tile, const View& x)
      : top(fold_rows(tile, Reduction::max, x, {}, math::positive)),
        ones(
            fold_rows(tile, Reduction::sum, x, {top},
                      [](const Value& element, const Value& most) { return element - most == 0; })),
        rest(fold_rows(tile, Reduction::sum, x, {top}, [](const Value& element, const Value& most) {
          return math::where(element - most == 0, 0, math::exp(element - most));
        })) {}

  View top, ones, rest;
};

/// A power of two that brings a row's squares into range, from its largest magnitude.
class Rescaling {
 public:
  Rescaling(DType dtype, const Value& largest, const Value& epsilon) {
    const double limit = dtype == DType::f64 ? 0x1p400 : 0x1p40;
    const double step = dtype == DType::f64 ? 0x1p600 : 0x1p80;
    const double least = dtype == DType::f64 ? 0x1p-900 : 0x1p-100;
    factor = math::where(largest > limit, 1 / step,
                         math::where(largest < 1 / limit && epsilon < least, step, 1));
    // Scaled down, it could vanish, and a constant row would give NaN.
    scaled_epsilon = math::where(factor < 1 && epsilon > 0, least, epsilon * factor * factor);
  }

  Value factor, scaled_epsilon;
};

}  // namespace

void decompose_softmax(Decomposition& tile) {
  const View x = tile.operand(1);
  const View top = fold_rows(tile, Reduction::max, x, {}, math::positive);
  const View sum =
      fold_rows(tile, Reduction::sum, x, {top},
                [](const Value& element, const Value& most) { return math::exp(element - most); });
  tile.map({tile.operand(0)}, {x, top, sum},
           [](const Value& element, const Value& most, const Value& total) {
             return math::exp(element - most) / total;
           });
}

void decompose_log_softmax(Decomposition& tile) {
  const View x = tile.operand(1);
  const Exponentials sums(tile, x);
  tile.map({sums.rest}, {sums.ones, sums.rest},
           [](const Value& ones, const Value& rest) { return math::log1p(ones - 1 + rest); });
  tile.map({tile.operand(0)}, {x, sums.top, sums.rest},
           [](const Value& element, const Value& top, const Value& log_sum) {
             return element - top - log_sum;
           });
}

void decompose_cross_entropy(Decomposition& tile) {
  enum { loss, dlogits, logits, labels };
  const View x = tile.operand(logits);
  const View label = tile.operand(labels).with_axis(1);
  const Exponentials sums(tile, x);
  const View& others = sums.rest;
  tile.map({tile.operand(loss).with_axis(1), others}, {x, label, sums.top, sums.ones, sums.rest},
           [](const Value& table, const Value& wanted, const Value& top, const Value& ones,
              const Value& rest) {
             const Value sum = ones - 1 + rest;
             return std::pair(
                 math::log1p(sum) - (math::load(table, {math::index(0), wanted}) - top), sum);
           });
  if (!tile.has(dlogits)) return;
  tile.map({tile.operand(dlogits)}, {x, label, sums.top, others, tile.scalar(0)},
           [](const Value& element, const Value& wanted, const Value& top, const Value& sum,
              const Value& scale) {
             const Value chance = math::exp(element - top) / (1 + sum);
             const Value missed = math::where(element == top, -sum / (1 + sum), chance - 1);
             return scale * math::where(math::index(1) == wanted, missed, chance);
           });
}

/// The deviations from a rough mean give its error and the variance, with no cancellation.
void decompose_layer_norm(Decomposition& tile) {
  enum { out, input, weight, bias };
  const View x = tile.operand(input);
  const std::int64_t length = x.shape().back();
  const View factor = fold_rows(tile, Reduction::max, x, {}, math::abs);
  const View epsilon = tile.temporary(factor.dtype(), factor.shape());
  tile.map({factor, epsilon}, {factor, tile.scalar(0)},
           [&](const Value& largest, const Value& given) {
             const Rescaling scaling(x.dtype(), largest, given);
             return std::pair(scaling.factor, scaling.scaled_epsilon);
           });
  const View rough = fold_rows(tile, Reduction::sum, x, {factor}, math::multiply);
  tile.map({rough}, {rough, length}, math::divide);
  const auto deviation = [](const Value& element, const Value& by, const Value& mean) {
    return element * by - mean;
  };
  const View error = fold_rows(tile, Reduction::sum, x, {factor, rough}, deviation);
  const View spread = fold_rows(tile, Reduction::sum, x, {factor, rough},
                                [&](const Value& element, const Value& by, const Value& mean) {
                                  return math::square(deviation(element, by, mean));
                                });
  tile.map({error, spread}, {error, spread, epsilon, length},
           [](const Value& sum, const Value& squares, const Value& small, const Value& count) {
             const Value variance = squares / count - math::square(sum / count);
             return std::pair(sum / count, 1 / math::sqrt(math::maximum(variance, 0) + small));
           });
  tile.map({tile.operand(out)},
           {x, factor, rough, error, spread, tile.operand_or(weight, 1), tile.operand_or(bias, 0)},
           [&](const Value& element, const Value& by, const Value& mean, const Value& correction,
               const Value& scale, const Value& w, const Value& b) {
             return (deviation(element, by, mean) - correction) * scale * w + b;
           });
}

void decompose_rms_norm(Decomposition& tile) {
  enum { out, input, weight };
  const View x = tile.operand(input);
  const View largest = fold_rows(tile, Reduction::max, x, {}, math::abs);
  const View squares =
      fold_rows(tile, Reduction::sum, x, {largest, tile.scalar(0)},
                [&](const Value& element, const Value& most, const Value& epsilon) {
                  return math::square(element * Rescaling(x.dtype(), most, epsilon).factor);
                });
  const View& factor = largest;
  const View& rms = squares;
  tile.map({factor, rms}, {largest, squares, tile.scalar(0), x.shape().back()},
           [&](const Value& most, const Value& sum, const Value& epsilon, const Value& count) {
             const Rescaling scaling(x.dtype(), most, epsilon);
             return std::pair(scaling.factor, math::sqrt(sum / count + scaling.scaled_epsilon));
           });
  tile.map({tile.operand(out)}, {x, factor, rms, tile.operand_or(weight, 1)},
           [](const Value& element, const Value& by, const Value& root, const Value& w) {
             return element * by / root * w;
           });
}

}  // namespace backplane::detail
