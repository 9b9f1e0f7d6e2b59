/// Ops that read or write at indices. Backplane checks each index.
#include <ATen/ExpandUtils.h>
#include <ATen/WrapDimUtilsMulti.h>
#include <ATen/native/IndexingUtils.h>
#include <ATen/native/RangeUtils.h>
#include <ATen/native/Resize.h>

#include "structured.hpp"
#include "views.hpp"

namespace torch_backplane {
namespace {

using ops::Combine;
using Indices = c10::List<std::optional<Tensor>>;

/// A vector of indices, as a tensor of that rank which varies along one axis.
Tensor along(const Tensor& indices, std::int64_t axis, std::int64_t rank) {
  at::DimVector shape(std::max<std::int64_t>(rank, 1), 1);
  shape[at::maybe_wrap_dim(axis, rank)] = indices.numel();
  return indices.reshape(shape);
}

/// out[.., i, ..] = x[.., indices[.., i, ..], ..]
void gather_along(const Tensor& out, const Tensor& x, std::int64_t axis, const Tensor& indices) {
  const Tensor table = with_an_axis(x);
  axis = at::maybe_wrap_dim(axis, table.dim());
  const bp::Program pick([&](const Value& from, const Value& chosen) {
    std::vector<Value> place(table.dim());
    for (int i = 0; i < table.dim(); ++i) place[i] = i == axis ? chosen : math::index(i);
    return math::load(from, place);
  });
  map({with_an_axis(out)}, {table, indices}, pick);
  report_bad_index();
}

void gather(const Outputs& out, const Tensor& x, std::int64_t axis, const Tensor& indices) {
  gather_along(out[0], x, axis, indices);
}

struct IndexSelect : at::impl::MetaBase {
  void meta(const Tensor& x, std::int64_t axis, const Tensor& indices) {
    TORCH_CHECK_INDEX(indices.dim() <= 1, "index_select(): Index is supposed to be a vector");
    TORCH_CHECK(indices.scalar_type() == at::kLong || indices.scalar_type() == at::kInt,
                "index_select(): Expected dtype int32 or int64 for index");
    TORCH_CHECK_INDEX(x.dim() > 0 || indices.numel() == 1,
                      "index_select(): Index to scalar can have only 1 value");
    at::DimVector shape(x.sizes());
    axis = at::maybe_wrap_dim(axis, x.dim());
    if (x.dim() > 0) shape[axis] = indices.numel();
    set_output_contiguous(0, shape, x.options());
  }
};

void index_select(const Outputs& out, const Tensor& x, std::int64_t axis, const Tensor& indices) {
  gather_along(out[0], x, axis, along(indices, axis, x.dim()));
}

/// `x[indices]` by NumPy's rules: the shape of the result, and a program's view of it.
class Selection {
 public:
  Selection(const Tensor& x, const Indices& given) {
    at::native::checkIndexTensorTypes(given, true);
    indices_ = at::native::expandTensors(x, given);
    TORCH_CHECK_INDEX(std::cmp_less_equal(indices_.size(), x.dim()),
                      "too many indices for tensor of dimension ", x.dim());
    indices_.resize(x.dim());
    at::DimVector common;
    for (const Tensor& index : indices_) {
      if (!index.defined()) continue;
      TORCH_CHECK_INDEX(at::are_expandable(common, index.sizes()),
                        "shape mismatch: indexing tensors could not be broadcast together");
      common = at::infer_size_dimvector(common, index.sizes());
    }
    // The indices' axes stand where the indices do, if those are neighbours, and else first.
    const auto is_given = [](const Tensor& index) { return index.defined(); };
    const std::int64_t first = at::native::hasContiguousSubspace(indices_)
                                   ? std::ranges::find_if(indices_, is_given) - indices_.begin()
                                   : 0;
    for (std::int64_t axis = 0; axis < x.dim(); ++axis) {
      if (axis == first) shape.append(common);
      result_axes_.push_back(static_cast<int>(shape.size()));
      if (!indices_[axis].defined()) shape.push_back(x.size(axis));
    }
    for (const Tensor& index : indices_) {
      if (!index.defined()) continue;
      at::DimVector aligned(index.sizes());
      aligned.append(shape.size() - first - common.size(), 1);
      operands.emplace_back(index.to(x.device()).reshape(aligned));
    }
  }

  /// The place in `x` of an element of the result. `values` starts with those of `operands`.
  std::vector<Value> place(std::span<const Value> values,
                           const std::function<Value(int)>& size) const {
    std::vector<Value> result;
    auto next = values.begin();
    for (int axis = 0; std::cmp_less(axis, indices_.size()); ++axis) {
      if (!indices_[axis].defined()) {
        result.push_back(math::index(result_axes_[axis]));
        continue;
      }
      const Value index = *next++;
      result.push_back(math::where(index < 0 && index >= -size(axis), index + size(axis), index));
    }
    return result;
  }

  at::DimVector shape;
  std::vector<Operand> operands;

 private:
  std::vector<Tensor> indices_;
  std::vector<int> result_axes_;  ///< For each axis of `x` without an index.
};

Tensor index(const Tensor& x, const Indices& indices) {
  Selection selection(x, indices);
  const Tensor out = empty(selection.shape, x.scalar_type());
  selection.operands.emplace_back(x);
  map({out}, selection.operands,
      bp::Program(selection.operands.size(), [&](std::span<const Value> values) {
        const auto size = [&](int axis) { return math::size(values.back(), axis); };
        return std::vector{math::load(values.back(), selection.place(values, size))};
      }));
  report_bad_index();
  return out;
}

/// It scatters into `x` as one long row, at each element's offset.
void index_put(const Tensor& x, const Indices& indices, const Tensor& values, bool accumulates) {
  TORCH_CHECK(values.dtype() == x.dtype(),
              "Index put requires the source and destination dtypes match, got ", x.scalar_type(),
              " for the destination and ", values.scalar_type(), " for the source.");
  Selection selection(x, indices);
  TORCH_CHECK(at::is_expandable_to(values.sizes(), selection.shape),
              "shape mismatch: value tensor of shape ", values.sizes(),
              " cannot be broadcast to indexing result of shape ",
              at::IntArrayRef(selection.shape));
  const Tensor offsets = empty(selection.shape, at::kLong);
  if (offsets.numel() == 0) return;
  TORCH_CHECK_INDEX(x.numel() > 0, "index is out of bounds for dimension with size 0");
  const std::size_t first = selection.operands.size();
  for (std::int64_t axis = 0; axis < x.dim(); ++axis)
    selection.operands.insert(selection.operands.end(), {x.size(axis), x.stride(axis)});
  map({offsets}, selection.operands,
      bp::Program(selection.operands.size(), [&](std::span<const Value> given) {
        const auto size = [&](int axis) { return given[first + 2 * std::size_t(axis)]; };
        Value offset = math::astype(0, bp::DType::i64), is_inside = true;
        for (int axis = 0; const Value& at : selection.place(given, size)) {
          is_inside = is_inside && at >= 0 && at < size(axis);
          offset += at * given[first + 2 * std::size_t(axis++) + 1];
        }
        return std::vector{math::where(is_inside, offset, -1)};
      }));
  const auto length =
      static_cast<std::int64_t>(at::detail::computeStorageNbytes(x.sizes(), x.strides(), 1));
  const Tensor row = x.as_strided({length}, {1});
  const Tensor all_values =
      apart_from(row, values.to(x.device()).expand(selection.shape).reshape(-1), false);
  ops::scatter(current_stream(), view(row), view(offsets.view(-1)), view(all_values),
               {.combine = accumulates ? Combine::add : Combine::replace});
  report_bad_index();
}

/// As `Tensor.scatter_`: off the axis, only what `indices` covers takes part.
void scatter_along(const Tensor& into, std::int64_t axis, const Tensor& given, const Tensor& source,
                   Combine combine) {
  if (given.numel() == 0) return;
  Tensor out = with_an_axis(into), values = with_an_axis(apart_from(into, source, false));
  const Tensor indices = with_an_axis(given);
  axis = at::maybe_wrap_dim(axis, out.dim());
  for (std::int64_t i = 0; i < out.dim(); ++i) {
    if (source.dim() > 0) values = values.narrow(i, 0, indices.size(i));
    if (i != axis) out = out.narrow(i, 0, indices.size(i));
  }
  ops::scatter(current_stream(), view(out), view(indices), view(values),
               {static_cast<int>(axis), combine});
  report_bad_index();
}

const Tensor& starting_as(const Outputs& out, const Tensor& x) {
  if (!out[0].is_same(x)) out[0].copy_(x);
  return out[0];
}

Combine combine_named(std::string_view name) {
  if (name == "multiply" || name == "prod") return Combine::mul;
  if (name == "amax" || name == "max") return Combine::max;
  return name == "amin" || name == "min" ? Combine::min : Combine::add;
}

Tensor source_like(const Tensor& x, const c10::IValue& source) {
  return source.isTensor() ? source.toTensor().to(x.device())
                           : at::scalar_tensor(source.toScalar(), x.options());
}

template <Combine How>
void scatter(const Outputs& out, const Tensor& x, std::int64_t axis, const Tensor& indices,
             const c10::IValue& source) {
  scatter_along(starting_as(out, x), axis, indices, source_like(x, source), How);
}

void scatter_by_name(const Outputs& out, const Tensor& x, std::int64_t axis, const Tensor& indices,
                     const c10::IValue& source, std::string_view how) {
  scatter_along(starting_as(out, x), axis, indices, source_like(x, source), combine_named(how));
}

void scatter_reduce(const Outputs& out, const Tensor& x, std::int64_t axis, const Tensor& indices,
                    const Tensor& source, std::string_view how, bool includes_self) {
  const Combine combine = combine_named(how);
  const Tensor& result = starting_as(out, x);
  if (!includes_self) {
    // For an extreme, any of the values that are to come will do as a start.
    const bool has_neutral = combine == Combine::add || combine == Combine::mul;
    scatter_along(result, axis, indices,
                  has_neutral ? source_like(x, combine == Combine::add ? 0 : 1) : source,
                  Combine::replace);
  }
  scatter_along(result, axis, indices, source, combine);
  if (how != "mean") return;
  const Tensor counts =
      at::full(x.sizes(), includes_self ? 1 : 0, indices.options().dtype(at::kLong));
  scatter_along(counts, axis, indices, source_like(counts, 1), Combine::add);
  result.div_(counts.clamp_min(1),
              x.is_floating_point() ? std::nullopt : std::optional<std::string_view>("floor"));
}

Tensor spread_over(const Tensor& source, std::int64_t axis, const Tensor& indices) {
  return along(indices, axis, source.dim()).expand_as(with_an_axis(source));
}

void index_add(const Outputs& out, const Tensor& x, std::int64_t axis, const Tensor& indices,
               const Tensor& source, const at::Scalar& alpha) {
  scatter_along(starting_as(out, x), axis, spread_over(source, axis, indices),
                alpha.equal(1) ? source : (source * alpha).to(x.dtype()), Combine::add);
}

void index_copy(const Outputs& out, const Tensor& x, std::int64_t axis, const Tensor& indices,
                const Tensor& source) {
  scatter_along(starting_as(out, x), axis, spread_over(source, axis, indices), source,
                Combine::replace);
}

void index_reduce(const Outputs& out, const Tensor& x, std::int64_t axis, const Tensor& indices,
                  const Tensor& source, std::string_view how, bool includes_self) {
  scatter_reduce(out, x, axis, spread_over(source, axis, indices), source, how, includes_self);
}

/// A scan numbers the elements, one download tells their count, and a scatter gathers them.
Tensor nonzero(const Tensor& x) {
  const Tensor flags = x.ne(0).reshape(-1);
  const Tensor ranks = flags.cumsum(0);
  const std::int64_t count = x.numel() == 0 ? 0 : ranks[-1].item<std::int64_t>();
  const Tensor found = empty({count}, at::kLong), positions = at::empty_like(ranks);
  map({ranks, positions}, {flags, ranks}, traced([](const Value& is_set, const Value& rank) {
        return std::pair(math::where(is_set, rank - 1, -1), math::position());
      }));
  ops::scatter(current_stream(), view(found), view(ranks), view(positions),
               {.unique = true, .drop = true});
  const Tensor out = empty({x.dim(), count}, at::kLong);
  for (std::int64_t axis = x.dim(), step = 1; axis-- > 0; step *= x.size(axis)) {
    map({out[axis]}, {found, step, x.size(axis)},
        traced([](const Value& position, const Value& stride, const Value& size) {
          return math::floor_divide(position, stride) % size;
        }));
  }
  return out.t();
}

Tensor flip(const Tensor& x, at::IntArrayRef axes) {
  const auto is_flipped = at::dim_list_to_bitset(axes, x.dim());
  const Tensor out = at::empty_like(x);
  map({out}, {x}, bp::Program([&](const Value& table) {
        std::vector<Value> place(x.dim());
        for (int i = 0; i < x.dim(); ++i)
          place[i] = is_flipped[i] ? math::size(i) - 1 - math::index(i) : math::index(i);
        return math::load(table, place);
      }));
  return out;
}

template <bool IsLower>
void triangle(const Outputs& out, const Tensor& x, std::int64_t diagonal) {
  map({out[0]}, {apart_from(out[0], x), diagonal}, traced([](const Value& element, const Value& k) {
        const Value above = math::index(-1) - math::index(-2);
        return math::where(IsLower ? above <= k : above >= k, element, 0);
      }));
}

Tensor arange(const at::Scalar& start, const at::Scalar& end, const at::Scalar& step,
              const Tensor& out) {
  const std::int64_t count = out.scalar_type() == at::kLong
                                 ? at::native::compute_arange_size<std::int64_t>(start, end, step)
                                 : at::native::compute_arange_size<double>(start, end, step);
  if (out.numel() != count) out.resize_({count});
  if (!out.is_floating_point()) {
    map({out}, {start.toLong(), step.toLong()},
        traced([](const Value& first, const Value& by) { return first + by * math::position(); }));
  } else if (out.scalar_type() == at::kDouble) {
    map({out}, {start.toDouble(), step.toDouble()}, traced([](const Value& first, const Value& by) {
          return first + by * math::astype(math::position(), bp::DType::f64);
        }));
  } else {
    map({out}, {start.toDouble(), step.toDouble()}, traced([](const Value& first, const Value& by) {
          return math::fma(by, math::position(), first);
        }));
  }
  return out;
}

}  // namespace

void define_indexing() {
  using namespace at::meta;
  define_structured<structured_gather>("gather", torch_backplane::gather);
  define_structured<IndexSelect>("index_select", torch_backplane::index_select);
  define("index.Tensor", torch_backplane::index);
  define("_index_put_impl_", index_put);
  define_structured<structured_scatter_src>("scatter.src",
                                            torch_backplane::scatter<Combine::replace>);
  define_structured<structured_scatter_value>("scatter.value",
                                              torch_backplane::scatter<Combine::replace>);
  define_structured<structured_scatter_add>("scatter_add", torch_backplane::scatter<Combine::add>);
  define_structured<structured_scatter_reduce>("scatter.reduce", scatter_by_name);
  define_structured<structured_scatter_value_reduce>("scatter.value_reduce", scatter_by_name);
  define_structured<structured_scatter_reduce_two>("scatter_reduce.two",
                                                   torch_backplane::scatter_reduce);
  define_structured<structured_index_add>("index_add", torch_backplane::index_add);
  define_structured<structured_index_copy>("index_copy", torch_backplane::index_copy);
  define_structured<structured_index_reduce>("index_reduce", torch_backplane::index_reduce);
  define("nonzero", nonzero);
  define("flip", flip);
  define_structured<structured_tril>("tril", triangle<true>);
  define_structured<structured_triu>("triu", triangle<false>);
  define("arange.start_out", arange);
}

}  // namespace torch_backplane
