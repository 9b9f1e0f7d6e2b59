#include "core/layouts.hpp"

#include <algorithm>
#include <vector>

#include "core/checked.hpp"

namespace backplane::detail {
namespace {

/// `step` times an integer in [low, high].
struct Term {
  std::int64_t step, low, high;
};

/// Searches for numbers that make the terms add up to something in [low, high].
class SumSearch {
 public:
  explicit SumSearch(std::vector<Term> terms) {
    std::sort(terms.begin(), terms.end(), [](auto& a, auto& b) { return a.step < b.step; });
    for (const Term& term : terms) {
      if (term.step == 0 || (term.low == 0 && term.high == 0)) continue;
      if (!terms_.empty() && terms_.back().step == term.step) {
        terms_.back().low += term.low;
        terms_.back().high += term.high;
      } else {
        terms_.push_back(term);
      }
    }
  }

  bool reaches(std::int64_t low, std::int64_t high) { return reaches(terms_.size(), low, high); }

 private:
  static std::int64_t floor_div(std::int64_t a, std::int64_t b) {
    return a / b - (a % b < 0 ? 1 : 0);
  }

  bool reaches(std::size_t count, std::int64_t low, std::int64_t high) {
    if (count == 0) return low <= 0 && high >= 0;
    std::int64_t least = 0;
    std::int64_t most = 0;
    for (std::size_t i = 0; i + 1 < count; ++i) {
      least += terms_[i].step * terms_[i].low;
      most += terms_[i].step * terms_[i].high;
    }
    const Term& term = terms_[count - 1];
    const std::int64_t last = std::min(term.high, floor_div(high - least, term.step));
    for (std::int64_t n = std::max(term.low, -floor_div(most - low, term.step)); n <= last; ++n) {
      if (--budget_ < 0 || reaches(count - 1, low - n * term.step, high - n * term.step))
        return true;
    }
    return false;
  }

  std::vector<Term> terms_;  ///< By rising step.
  int budget_ = 1 << 20;
};

}  // namespace

std::uint64_t dense_bytes(const Dims& shape, DType dtype) {
  if (to_string(dtype).empty()) refuse(static_cast<int>(dtype), " is not a dtype");
  // Sizes of 0 are left out at first, so that the strides of an empty tensor fit too.
  auto bytes = static_cast<std::int64_t>(size_of(dtype));
  for (const std::int64_t size : shape) {
    if (size < 0) refuse("the shape ", shape, " has a negative size");
    if (size > 0) bytes = checked_mul(bytes, size);
  }
  return shape.product() == 0 ? 0 : static_cast<std::uint64_t>(bytes);
}

std::uint64_t checked_extent(const Layout& layout) {
  const auto& [dtype, shape, strides] = layout;
  const bool is_empty = dense_bytes(shape, dtype) == 0;
  if (strides.size() != shape.size())
    refuse("the strides ", strides, " do not match the shape ", shape);
  std::int64_t span = 1;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (strides[i] < 0) refuse("the strides ", strides, " have a negative one");
    if (shape[i] > 1) span = checked_add(span, checked_mul(shape[i] - 1, strides[i]));
  }
  return is_empty ? 0 : checked_mul(span, static_cast<std::int64_t>(size_of(dtype)));
}

std::size_t resolve_axis(std::int64_t axis, std::size_t rank) {
  const auto count = static_cast<std::int64_t>(rank);
  if (axis < -count || axis >= count) refuse("a tensor of rank ", rank, " has no axis ", axis);
  return static_cast<std::size_t>(axis < 0 ? axis + count : axis);
}

void insert_axis(Layout& layout, std::size_t at) {
  Layout result{layout.dtype, {}, {}};
  for (std::size_t i = 0; i <= layout.rank(); ++i) {
    result.shape.push_back(i == at ? 1 : layout.shape[i < at ? i : i - 1]);
    result.strides.push_back(i == at ? 1 : layout.strides[i < at ? i : i - 1]);
  }
  layout = result;
}

Dims broadcast_shapes(const Dims& a, const Dims& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  Dims common = a;
  for (std::size_t i = 0; i < b.size(); ++i) {
    if (std::int64_t& size = common[a.size() - b.size() + i]; size == 1) size = b[i];
  }
  return common;
}

Layout distinct_elements(Layout layout) {
  for (std::size_t i = 0; i < layout.rank(); ++i) {
    if (layout.strides[i] == 0 && layout.shape[i] > 1) layout.shape[i] = 1;
  }
  return layout;
}

std::optional<Layout> broadcast_to(const Layout& layout, const Dims& shape) {
  if (layout.rank() > shape.size()) return std::nullopt;
  const std::size_t added = shape.size() - layout.rank();
  Layout result{layout.dtype, shape, shape};
  for (std::size_t i = 0; i < shape.size(); ++i) {
    const bool kept = i >= added && layout.shape[i - added] == shape[i];
    if (i >= added && !kept && layout.shape[i - added] != 1) return std::nullopt;
    result.strides[i] = kept ? layout.strides[i - added] : 0;
  }
  return result;
}

std::optional<Layout> reshape_to(const Layout& layout, const Dims& shape) {
  Layout result = dense_layout(layout.dtype, shape);
  if (layout.is_dense()) return result;
  // Each new axis is cut from a run of old axes that step evenly, innermost first.
  std::size_t axis = layout.rank();
  std::int64_t left = 1;
  std::int64_t step = 1;
  for (std::size_t i = shape.size(); i-- > 0;) {
    while (left % shape[i] != 0) {
      --axis;
      if (layout.shape[axis] == 1) continue;
      if (left == 1) step = layout.strides[axis];
      if (layout.strides[axis] != step * left) return std::nullopt;
      left *= layout.shape[axis];
    }
    result.strides[i] = step;
    step *= shape[i];
    left /= shape[i];
  }
  return result;
}

bool is_same_view(const Layout& a, const Layout& b) {
  if (a.dtype != b.dtype || a.shape != b.shape) return false;
  for (std::size_t i = 0; i < a.rank(); ++i) {
    if (a.shape[i] > 1 && a.strides[i] != b.strides[i]) return false;
  }
  return true;
}

bool overlap(const Layout& a, std::uint64_t a_start, const Layout& b, std::uint64_t b_start) {
  if (a.count() == 0 || b.count() == 0) return false;
  if (a_start + a.extent() <= b_start || b_start + b.extent() <= a_start) return false;
  const auto a_size = static_cast<std::int64_t>(size_of(a.dtype));
  const auto b_size = static_cast<std::int64_t>(size_of(b.dtype));
  std::vector<Term> terms;
  for (std::size_t i = 0; i < a.rank(); ++i) {
    if (a.shape[i] > 1) terms.push_back({a.strides[i] * a_size, 0, a.shape[i] - 1});
  }
  for (std::size_t i = 0; i < b.rank(); ++i) {
    if (b.shape[i] > 1) terms.push_back({b.strides[i] * b_size, 1 - b.shape[i], 0});
  }
  const auto gap = static_cast<std::int64_t>(b_start - a_start);
  return SumSearch(std::move(terms)).reaches(gap - a_size + 1, gap + b_size - 1);
}

bool overlaps_itself(const Layout& layout) {
  if (layout.count() == 0) return false;
  // Two elements meet if they first differ on some axis, and the later axes make up for it.
  for (std::size_t axis = 0; axis < layout.rank(); ++axis) {
    if (layout.shape[axis] == 1) continue;
    std::vector<Term> terms{{layout.strides[axis], 1, layout.shape[axis] - 1}};
    for (std::size_t i = axis + 1; i < layout.rank(); ++i) {
      terms.push_back({layout.strides[i], 1 - layout.shape[i], layout.shape[i] - 1});
    }
    if (SumSearch(std::move(terms)).reaches(0, 0)) return true;
  }
  return false;
}

void for_each_run(const Layout& layout,
                  const std::function<void(std::uint64_t, std::uint64_t)>& visit) {
  std::int64_t run = 1;
  std::size_t outer = layout.rank();
  for (; outer > 0 && (layout.shape[outer - 1] == 1 || layout.strides[outer - 1] == run); --outer) {
    run *= layout.shape[outer - 1];
  }
  const std::int64_t runs = run == 0 ? 0 : layout.count() / run;
  for (std::int64_t n = 0; n < runs; ++n) {
    std::int64_t offset = 0;
    std::int64_t rest = n;
    for (std::size_t i = outer; i-- > 0; rest /= layout.shape[i]) {
      offset += rest % layout.shape[i] * layout.strides[i];
    }
    visit(offset * size_of(layout.dtype), run * size_of(layout.dtype));
  }
}

}  // namespace backplane::detail
