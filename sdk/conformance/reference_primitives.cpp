#include "reference_primitives.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "reference.hpp"

namespace backplane::conformance::reference {
namespace {

using ops::Reduction;

/// It holds an element of any dtype exactly.
long double exact(const Array& x, std::size_t i) {
  if (is_floating(x.dtype)) return x.values[i];
  return x.dtype == DType::u64 ? static_cast<long double>(static_cast<std::uint64_t>(x.integer(i)))
                               : x.integer(i);
}

/// For each index of the other axes, the positions along these.
std::vector<std::vector<std::size_t>> lines_of(const Dims& shape, const Dims& axes) {
  Dims kept = shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (axes.empty() || std::ranges::count(axes, axis) > 0) kept[axis] = 1;
  }
  std::vector<std::vector<std::size_t>> lines(kept.product());
  const std::vector<std::size_t> owners = broadcast_positions(kept, shape);
  for (std::size_t i = 0; i < owners.size(); ++i) lines[owners[i]].push_back(i);
  return lines;
}

/// A fold of some of an array's elements.
class Running {
 public:
  Running(Reduction kind, const Array& x) : kind_(kind), x_(x) {}

  void add(std::size_t i) {
    const long double value = exact(x_, i);
    const bool wants_least = kind_ == Reduction::min || kind_ == Reduction::argmin;
    if (count_ == 0 || (!std::isnan(best_) &&
                        (std::isnan(value) || (wants_least ? value < best_ : value > best_)))) {
      best_ = value;
      best_position_ = count_;
      best_element_ = i;
    }
    ++count_;
    if (is_floating(x_.dtype)) {
      real_sum_ += value;
      magnitude_ += std::abs(value);
      real_product_ *= value;
    } else {
      sum_ += x_.integer(i);
      product_ *= x_.integer(i);
    }
  }

  void write(Array& out, std::size_t at) const {
    if (kind_ == Reduction::argmin || kind_ == Reduction::argmax) {
      out.integers[at] = best_position_;
    } else if (!is_floating(x_.dtype)) {
      out.integers[at] =
          static_cast<std::int64_t>(kind_ == Reduction::sum    ? sum_
                                    : kind_ == Reduction::prod ? product_
                                                               : x_.integer(best_element_));
    } else {
      out.values[at] = static_cast<double>(kind_ == Reduction::sum    ? real_sum_
                                           : kind_ == Reduction::prod ? real_product_
                                                                      : best_);
      // A sum by halves is within the logarithm of its length. Short runs of it may be plain.
      const auto count = static_cast<double>(count_);
      const double steps = kind_ == Reduction::sum ? std::min(count, 16 + std::log2(count)) *
                                                         static_cast<double>(magnitude_)
                           : kind_ == Reduction::prod ? count * std::abs(out.values[at])
                                                      : 0;
      out.errors[at] = count_ > 0 ? steps * step_error(x_.dtype) : 0;
    }
  }

 private:
  Reduction kind_;
  const Array& x_;
  std::int64_t count_ = 0, best_position_ = 0;
  std::size_t best_element_ = 0;
  long double best_ = 0, real_sum_ = 0, magnitude_ = 0, real_product_ = 1;
  std::uint64_t sum_ = 0, product_ = 1;
};

Array blank(DType dtype, const Dims& shape) {
  return is_floating(dtype) ? Array(dtype, shape) : integer_array(dtype, shape, {0});
}

Array wrapped(const Array& out) {
  return out.integers.empty() ? out : integer_array(out.dtype, out.shape, out.integers);
}

}  // namespace

Array fold(Reduction kind, const Array& x, const Dims& axes, DType dtype) {
  Dims shape;
  for (std::size_t axis = 0; axis < x.shape.size() && !axes.empty(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) shape.push_back(x.shape[axis]);
  }
  Array out = blank(dtype, shape);
  std::size_t next = 0;
  for (const auto& line : lines_of(x.shape, axes)) {
    Running total(kind, x);
    for (const std::size_t i : line) total.add(i);
    total.write(out, next++);
  }
  return wrapped(out);
}

Array scan(Reduction kind, const Array& x, int axis, DType dtype) {
  Array out = blank(dtype, x.shape);
  for (const auto& line : lines_of(x.shape, {axis})) {
    Running total(kind, x);
    for (const std::size_t i : line) {
      total.add(i);
      total.write(out, i);
    }
  }
  return wrapped(out);
}

std::pair<Array, Array> sort(const Array& x, int axis, bool descending, std::int64_t kept) {
  Dims shape = x.shape;
  shape[axis] = kept;
  std::vector<std::size_t> positions(shape.product());
  Array indices = blank(DType::i64, shape);
  const auto targets = lines_of(shape, {axis});
  const auto lines = lines_of(x.shape, {axis});
  for (std::size_t row = 0; row < lines.size(); ++row) {
    std::vector<std::size_t> order(lines[row].size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](std::size_t first, std::size_t second) {
      const long double a = exact(x, lines[row][descending ? second : first]);
      const long double b = exact(x, lines[row][descending ? first : second]);
      return a < b || (std::isnan(b) && !std::isnan(a));
    });
    for (std::int64_t i = 0; i < kept; ++i) {
      positions[targets[row][i]] = lines[row][order[i]];
      indices.integers[targets[row][i]] = static_cast<std::int64_t>(order[i]);
    }
  }
  return {take(x, shape, positions), indices};
}

Array scatter(Array out, const Array& indices, const Array& values, int axis,
              ops::Combine combine) {
  constexpr Reduction folds[] = {Reduction::sum, Reduction::sum, Reduction::prod, Reduction::min,
                                 Reduction::max};
  const Array given = cast(values, out.dtype);
  out = cast(out, out.dtype);
  const auto targets = lines_of(out.shape, {axis});
  const auto lines = lines_of(values.shape, {axis});
  for (std::size_t row = 0; row < lines.size(); ++row) {
    for (const std::size_t i : lines[row]) {
      if (indices.integer(i) < 0 || indices.integer(i) >= out.shape[axis]) continue;
      const std::size_t at = targets[row][indices.integer(i)];
      Array both = take(given, {2}, {i, i});
      both.values[0] = out.values[at];
      if (!both.integers.empty()) both.integers[0] = out.integers[at];
      const Array next = combine == ops::Combine::replace
                             ? take(both, {}, {1})
                             : fold(folds[static_cast<int>(combine)], both, {}, out.dtype);
      out.values[at] = round_to(out.dtype, next.values[0]);
      if (!next.integers.empty()) out.integers[at] = next.integers[0];
    }
  }
  return out;
}

}  // namespace backplane::conformance::reference
