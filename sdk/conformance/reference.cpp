// The data, element-wise, reduction and row ops.
#include "reference.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace backplane::conformance::reference {
namespace {

using std::abs;
using std::numbers::pi;

/// The steps of error in a division or a square root: 3 units in the last place.
constexpr double division_steps = 6;

std::int64_t truncate_to(DType dtype, double value) {
  if (dtype == DType::boolean) return value != 0 ? 1 : 0;
  if (std::isnan(value)) return 0;
  const bool is_signed = to_string(dtype)[0] == 'i';
  const long double limit =
      std::ldexp(1.0L, static_cast<int>(8 * size_of(dtype)) - (is_signed ? 1 : 0));
  const long double inside = std::clamp<long double>(value, is_signed ? -limit : 0, limit - 1);
  return static_cast<std::int64_t>(static_cast<__int128>(inside));
}

bool has_short_fractions(DType dtype) { return is_floating(dtype) && dtype != DType::f64; }

double gelu(double x, bool approximate) {
  const double odd = approximate ? std::tanh(std::sqrt(2 / pi) * (x + 0.044715 * x * x * x))
                                 : std::erf(x / std::numbers::sqrt2);
  return 0.5 * x * (1 + odd);
}

/// For each element of a reduction's result, the positions that it covers, in row-major order.
std::vector<std::vector<std::size_t>> groups_of(const Dims& shape, const Dims& kept) {
  std::vector<std::vector<std::size_t>> groups(static_cast<std::size_t>(kept.product()));
  const std::vector<std::size_t> owners = broadcast_positions(kept, shape);
  for (std::size_t i = 0; i < owners.size(); ++i) groups[owners[i]].push_back(i);
  return groups;
}

std::vector<std::vector<std::size_t>> rows_of(const Dims& shape, int axis) {
  Dims kept = shape;
  kept[static_cast<std::size_t>(axis < 0 ? axis + static_cast<int>(shape.size()) : axis)] = 1;
  return groups_of(shape, kept);
}

/// The place in `group` of the first NaN, else of the first largest of `sign` times the values.
std::size_t extreme(const Array& x, const std::vector<std::size_t>& group, double sign) {
  std::size_t best = 0;
  for (std::size_t i = 0; i < group.size(); ++i) {
    if (std::isnan(x.values[group[i]])) return i;
    if (sign * x.values[group[i]] > sign * x.values[group[best]]) best = i;
  }
  return best;
}

Bounded sum_of(const Array& x, const std::vector<std::size_t>& group, bool is_mean) {
  const double step = step_error(x.dtype);
  Sum sum;
  bool all_whole = true;
  for (const std::size_t i : group) {
    sum.add(x.values[i]);
    all_whole = all_whole && x.values[i] == std::floor(x.values[i]);
  }
  if (is_mean) {
    const double error = sum.error(step) + division_steps * step * abs(sum.value);
    return {sum.value / sum.terms, error / sum.terms};
  }
  // Integers add without rounding, in any order, while every partial sum fits.
  return {sum.value, all_whole && sum.magnitude * step <= 1 ? 0 : sum.error(step)};
}

/// Softmax or its logarithm. With `through_log`, the result may come from max + log(sum), which
/// rounds at the size of the maximum.
Array softmax_rows(const Array& x, int axis, bool logarithm, bool through_log) {
  const double step = step_error(x.dtype);
  Array out(x.dtype, x.shape);
  for (const std::vector<std::size_t>& row : rows_of(x.shape, axis)) {
    if (row.empty()) continue;
    const double top = x.values[row[extreme(x, row, 1)]];
    double sum = 0;
    for (const std::size_t i : row) sum += std::exp(x.values[i] - top);
    // An error in an exponent becomes a relative error of its term, and so of the sum.
    const auto terms = static_cast<double>(row.size());
    double steps = sum_steps(terms) + function_steps + 2 * std::log(terms);
    if (through_log) steps += abs(top) + function_steps * std::log(sum);
    for (const std::size_t i : row) {
      const double shifted = x.values[i] - top;
      const double own_steps = steps + 2 * abs(shifted);
      out.values[i] = logarithm ? shifted - std::log(sum) : std::exp(shifted) / sum;
      out.errors[i] = logarithm
                          ? step * own_steps
                          : step * (own_steps + function_steps + division_steps) * out.values[i];
    }
  }
  return out;
}

std::size_t label_position(const Array& logits, const Array& labels, std::size_t row) {
  return static_cast<std::size_t>(static_cast<std::int64_t>(row) * logits.shape[1] +
                                  labels.integer(row));
}

}  // namespace

double sum_steps(double terms) { return std::min(terms, 4 * std::sqrt(terms)) + 2; }

void Sum::add(double term) {
  value += term;
  magnitude += abs(term);
  terms += 1;
}

Array cast(const Array& x, DType dtype) {
  if (!is_floating(dtype)) {
    std::vector<std::int64_t> values;
    values.reserve(x.size());
    for (std::size_t i = 0; i < x.size(); ++i) {
      values.push_back(is_floating(x.dtype) ? truncate_to(dtype, x.values[i]) : x.integer(i));
    }
    return integer_array(dtype, x.shape, values);
  }
  std::vector<double> values = x.values;
  // By way of f64, an integer of 64 bits would be rounded twice.
  for (std::size_t i = 0; i < x.size() && dtype != DType::f64; ++i) {
    if (x.dtype == DType::i64) values[i] = static_cast<float>(x.integer(i));
    if (x.dtype == DType::u64)
      values[i] = static_cast<float>(static_cast<std::uint64_t>(x.integer(i)));
  }
  return array_of(dtype, x.shape, values);
}

Array gather_rows(const Array& x, const Array& indices) {
  Dims shape = x.shape;
  shape[0] = 1;
  const std::int64_t width = shape.product();
  shape[0] = indices.shape[0];
  std::vector<std::size_t> positions;
  for (std::size_t i = 0; i < indices.size(); ++i) {
    const std::int64_t row = (indices.integer(i) + x.shape[0]) % x.shape[0];
    for (std::int64_t j = 0; j < width; ++j) {
      positions.push_back(static_cast<std::size_t>(row * width + j));
    }
  }
  return take(x, shape, positions);
}

std::array<std::uint32_t, 4> philox(std::array<std::uint32_t, 4> counter,
                                    std::array<std::uint32_t, 2> key) {
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t first = std::uint64_t{0xd2511f53} * counter[0];
    const std::uint64_t second = std::uint64_t{0xcd9e8d57} * counter[2];
    counter = {static_cast<std::uint32_t>(second >> 32) ^ counter[1] ^ key[0],
               static_cast<std::uint32_t>(second),
               static_cast<std::uint32_t>(first >> 32) ^ counter[3] ^ key[1],
               static_cast<std::uint32_t>(first)};
    key = {key[0] + 0x9e3779b9U, key[1] + 0xbb67ae85U};
  }
  return counter;
}

std::vector<double> Generator::fractions(DType dtype, std::size_t count) {
  std::vector<double> result;
  for (; result.size() < count; ++block_) {
    const auto words =
        philox({static_cast<std::uint32_t>(block_), static_cast<std::uint32_t>(block_ >> 32), 0, 0},
               {static_cast<std::uint32_t>(seed_), static_cast<std::uint32_t>(seed_ >> 32)});
    if (has_short_fractions(dtype)) {
      for (const std::uint32_t word : words) result.push_back((word >> 8) * 0x1p-24);
    } else {
      for (std::size_t i = 0; i < 4; i += 2) {
        const std::uint64_t both = std::uint64_t{words[i]} << 32 | words[i + 1];
        result.push_back(static_cast<double>(both >> 11) * 0x1p-53);
      }
    }
  }
  return result;
}

Array Generator::uniform(DType dtype, const Dims& shape, double low, double high) {
  Array out(dtype, shape);
  const std::vector<double> u = fractions(dtype, out.size());
  for (std::size_t i = 0; i < out.size(); ++i) {
    const double exact = std::fma(u[i], high - low, low);
    const double value = round_to(dtype, is_floating(dtype) ? exact : std::floor(exact));
    out.values[i] = value >= high ? low : value;
  }
  return out;
}

Array Generator::normal(DType dtype, const Dims& shape, double mean, double stddev) {
  Array out(dtype, shape);
  const std::vector<double> u = fractions(dtype, out.size());
  const double unit = has_short_fractions(dtype) ? 0x1p-24 : 0x1p-53;
  for (std::size_t i = 0; i < out.size(); ++i) {
    const double radius = stddev * std::sqrt(-2 * std::log(u[i - i % 2] + unit));
    const double angle = 2 * pi * u[i - i % 2 + 1];
    out.values[i] = mean + radius * (i % 2 == 0 ? std::cos(angle) : std::sin(angle));
    const double steps = 2 * angle + 2 * function_steps + division_steps;
    out.errors[i] = step_error(dtype) * (steps * radius + 2 * abs(mean));
  }
  return out;
}

Bounded evaluate(const Function& function, double a, double b, double step) {
  const auto within = [step](double value, double steps, double absolute_steps = 0) {
    return Bounded{value, step * (steps * abs(value) + absolute_steps)};
  };
  switch (function.id) {
    case OpId::add: return {a + b};
    case OpId::sub: return {a - b};
    case OpId::mul: return {a * b};
    case OpId::div: return within(a / b, division_steps);
    case OpId::min: return {std::isnan(a) || a < b ? a : b};
    case OpId::max: return {std::isnan(a) || a > b ? a : b};
    case OpId::axpby:
      return within(function.alpha * a + function.beta * b, 0,
                    3 * (abs(function.alpha * a) + abs(function.beta * b)));
    case OpId::relu_backward: return {b <= 0 ? 0 : a};
    case OpId::neg: return {-a};
    case OpId::abs: return {abs(a)};
    case OpId::exp: return within(std::exp(a), function_steps);
    case OpId::log: return within(std::log(a), function_steps);
    case OpId::sqrt: return within(std::sqrt(a), division_steps);
    case OpId::tanh: return within(std::tanh(a), function_steps);
    case OpId::relu: return {a < 0 ? 0 : a};
    // The tails of these two may come from a sum that cancels, such as 1 + erf(x).
    case OpId::sigmoid: return within(1 / (1 + std::exp(-a)), function_steps, 2);
    case OpId::gelu:
      return within(gelu(a, function.approximate), function_steps, 5 * std::min(abs(a), 16.0));
    default: throw Error(ErrorCode::invalid_argument, "the reference needs an element-wise op");
  }
}

Array elementwise(const Function& function, const Dims& shape, const Array& a, const Array& b) {
  const Array left = broadcast(a, shape);
  const Array right = broadcast(b, shape);
  Array out(a.dtype, shape);
  for (std::size_t i = 0; i < out.size(); ++i) {
    const Bounded result = evaluate(function, left.values[i], right.values[i], step_error(a.dtype));
    out.values[i] = result.value;
    out.errors[i] = result.error;
  }
  return out;
}

Array reduce(OpId id, const Array& x, const Dims& axes, bool keep_axes) {
  const auto rank = static_cast<std::int64_t>(x.shape.size());
  Dims kept;
  Dims dropped;
  for (const std::int64_t size : x.shape) {
    bool is_reduced = axes.empty();
    for (const std::int64_t axis : axes) is_reduced |= (axis + rank) % rank == std::ssize(kept);
    kept.push_back(is_reduced ? 1 : size);
    if (!is_reduced) dropped.push_back(size);
  }
  Array out(id == OpId::argmax ? DType::i64 : x.dtype, keep_axes ? kept : dropped);
  const auto groups = groups_of(x.shape, kept);
  for (std::size_t i = 0; i < out.size(); ++i) {
    if (id == OpId::sum || id == OpId::mean) {
      const Bounded result = sum_of(x, groups[i], id == OpId::mean);
      out.values[i] = result.value;
      out.errors[i] = result.error;
    } else {
      const std::size_t best = extreme(x, groups[i], id == OpId::reduce_min ? -1 : 1);
      out.values[i] = id == OpId::argmax ? static_cast<double>(best) : x.values[groups[i][best]];
    }
  }
  return out;
}

Array softmax(const Array& x, int axis) { return softmax_rows(x, axis, false, false); }
Array log_softmax(const Array& x, int axis) { return softmax_rows(x, axis, true, true); }

Array layer_norm(const Array& x, const Array* weight, const Array* bias, double epsilon) {
  const double step = step_error(x.dtype);
  Array out(x.dtype, x.shape);
  for (const std::vector<std::size_t>& row : rows_of(x.shape, -1)) {
    const Bounded mean = sum_of(x, row, true);
    Sum squares;
    for (const std::size_t i : row) squares.add(std::pow(x.values[i] - mean.value, 2));
    const double scale = 1 / std::sqrt(squares.value / squares.terms + epsilon);
    // Linear in the mean, which admits two passes and Welford's method, but not E[x^2] - E[x]^2.
    const double relative =
        step * (sum_steps(squares.terms) + 2 * division_steps) + mean.error * scale;
    for (std::size_t j = 0; j < row.size(); ++j) {
      const double factor = scale * (weight != nullptr ? weight->values[j] : 1);
      const double shift = bias != nullptr ? bias->values[j] : 0;
      const double centred = x.values[row[j]] - mean.value;
      out.values[row[j]] = centred * factor + shift;
      out.errors[row[j]] =
          abs(factor) * (mean.error + abs(centred) * relative) + 2 * step * abs(shift);
    }
  }
  return out;
}

Array cross_entropy(const Array& logits, const Array& labels) {
  const Array logs = log_softmax(logits, 1);
  Array out(logits.dtype, labels.shape);
  for (std::size_t row = 0; row < out.size(); ++row) {
    out.values[row] = -logs.values[label_position(logits, labels, row)];
    out.errors[row] = logs.errors[label_position(logits, labels, row)];
  }
  return out;
}

Array cross_entropy_gradient(const Array& logits, const Array& labels, double scale) {
  Array out = softmax_rows(logits, 1, false, true);
  for (std::size_t row = 0; row < labels.size(); ++row) {
    const std::size_t i = label_position(logits, labels, row);
    out.values[i] -= 1;
    out.errors[i] = (std::isfinite(out.errors[i]) ? out.errors[i] : 0) + 3 * step_error(out.dtype);
  }
  for (std::size_t i = 0; i < out.size(); ++i) {
    out.values[i] *= scale;
    out.errors[i] *= abs(scale);
  }
  return out;
}

}  // namespace backplane::conformance::reference
