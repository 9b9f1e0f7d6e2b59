/// Reductions, scans and sorts.

#include "structured.hpp"
#include "views.hpp"

namespace torch_backplane {
namespace {

using ops::Reduction;

/// `x`, cast as PyTorch casts it before it folds into that dtype. Backplane widens by itself.
Tensor cast_for(const Tensor& out, const Tensor& x) {
  return at::promoteTypes(x.scalar_type(), out.scalar_type()) == out.scalar_type()
             ? x
             : x.to(out.dtype());
}

bool fits_named_op(const Tensor& out, const Tensor& x) {
  return x.is_floating_point() && x.dtype() == out.dtype() && x.dim() > 0;
}

void sum(const Outputs& out, const Tensor& x, at::IntArrayRef axes) {
  if (fits_named_op(out[0], x))
    return ops::sum(current_stream(), view(out[0]), view(x), {dims(axes)});
  reduce(out[0], {cast_for(out[0], x)}, Reduction::sum, axes);
}

void mean(const Outputs& out, const Tensor& x, at::IntArrayRef axes) {
  if (x.dim() == 0) return void(out[0].copy_(x));
  ops::mean(current_stream(), view(out[0]), view(x.to(out[0].dtype())), {dims(axes)});
}

void product(const Outputs& out, const Tensor& x, std::int64_t axis) {
  reduce(out[0], {cast_for(out[0], x)}, Reduction::prod, {axis});
}

template <Reduction Kind>
void extreme(const Outputs& out, const Tensor& x, at::IntArrayRef axes) {
  reduce(out[0], {x}, Kind, axes);
}

template <Reduction Kind>
Tensor extreme_of_all(const Tensor& x) {
  TORCH_CHECK(x.numel() > 0, Kind == Reduction::max ? "max" : "min",
              "(): Expected reduction dim to be specified for input.numel() == 0.");
  const Tensor out = empty({}, x.scalar_type());
  reduce(out, {x}, Kind, {});
  return out;
}

template <Reduction Kind>
void place_of_extreme(const Outputs& out, const Tensor& x, std::optional<std::int64_t> axis) {
  reduce(out[0], {x}, Kind, axis ? at::IntArrayRef(*axis) : at::IntArrayRef());
}

template <Reduction Kind, Reduction PlaceKind>
void extreme_and_place(const Outputs& out, const Tensor& x, std::int64_t axis) {
  reduce(out[0], {x}, Kind, {axis});
  reduce(out[1], {x}, PlaceKind, {axis});
}

/// The largest element of each window, which the last axes of a view run over, and its row-major
/// place there. Ties go to the first, and NaN to the last, as in PyTorch's pooling.
std::tuple<Tensor, Tensor> first_max(const Tensor& windows, std::int64_t axes) {
  std::vector<Operand> taps{windows};
  for (std::int64_t i = axes; i > 0; --i) {
    for (const Operand& part : std::exchange(taps, {})) {
      for (const Tensor& tap : std::get<Tensor>(part.value).unbind(-i)) taps.emplace_back(tap);
    }
  }
  const Tensor values =
      empty(windows.sizes().slice(0, windows.dim() - axes), windows.scalar_type());
  const Tensor places = at::empty_like(values, at::kLong);
  // A program has room for so many, and then goes on from the results so far.
  constexpr std::size_t together = 16;
  for (std::size_t first = 0; first < taps.size(); first += together) {
    std::vector<Operand> inputs{first == 0 ? taps[0] : values, first == 0 ? Operand(0) : places,
                                first};
    for (std::size_t i = first; i < std::min(first + together, taps.size()); ++i)
      inputs.push_back(taps[i]);
    map_elements({values, places}, inputs,
                 bp::Program(inputs.size(), [](std::span<const Value> given) {
                   Value best = given[0], place = math::astype(given[1], bp::DType::i32);
                   for (std::size_t i = 3; i < given.size(); ++i) {
                     const Value is_better = given[i] > best || math::isnan(given[i]);
                     best = math::where(is_better, given[i], best);
                     place = math::where(is_better, given[2] + static_cast<int>(i - 3), place);
                   }
                   return std::vector{best, place};
                 }));
  }
  return {values, places};
}

/// `all` is a product of truths, and `any` a sum of them. An empty list of axes means none.
template <Reduction Kind>
void truth(const Outputs& out, const Tensor& x, const c10::IValue& axes) {
  const bp::Program& is_true = traced([](const Value& element) { return element != 0; });
  if (axes.isList() && axes.toListRef().empty()) return map_elements({out[0]}, {x}, is_true);
  const Tensor flags =
      out[0].scalar_type() == at::kBool ? out[0] : empty(out[0].sizes(), at::kBool);
  reduce(flags, {x}, Kind,
         axes.isInt() ? at::DimVector{axes.toInt()} : unboxed<at::IntArrayRef>(axes), is_true);
  if (!flags.is_same(out[0])) out[0].copy_(flags);
}

template <Reduction Kind>
void truth_of_all(const Outputs& out, const Tensor& x) {
  truth<Kind>(out, x, {});
}

void vector_norm(const Outputs& out, const Tensor& given, double order, at::IntArrayRef axes) {
  if (given.numel() == 0) return void(out[0].fill_(order < 0 ? INFINITY : 0));
  const Tensor x =
      cast_for(out[0], given.to(at::promoteTypes(given.scalar_type(), out[0].scalar_type())));
  const bp::Program& size = traced([](const Value& element) { return math::abs(element); });
  if (std::isinf(order))
    return reduce(out[0], {x}, order > 0 ? Reduction::max : Reduction::min, axes, size);
  if (order == 1) return reduce(out[0], {x}, Reduction::sum, axes, size);
  if (order == 0)
    return reduce(out[0], {x}, Reduction::sum, axes,
                  traced([](const Value& element) { return element != 0; }));
  const Tensor sums = empty(out[0].sizes(), wide(x.scalar_type()));
  if (order == 2) {
    reduce(sums, {x}, Reduction::sum, axes,
           traced([](const Value& element) { return element * element; }));
    return map({out[0]}, {sums}, traced([](const Value& total) { return math::sqrt(total); }));
  }
  reduce(sums, {x, order}, Reduction::sum, axes, traced([](const Value& element, const Value& p) {
           return math::pow(math::abs(element), p);
         }));
  map({out[0]}, {sums, 1 / order},
      traced([](const Value& total, const Value& p) { return math::pow(total, p); }));
}

void norm(const Outputs& out, const Tensor& x, const std::optional<at::Scalar>& order,
          at::IntArrayRef axes) {
  vector_norm(out, x, order.value_or(2).toDouble(), axes);
}

void linalg_norm(const Outputs& out, const Tensor& x, const at::Scalar& order,
                 at::IntArrayRef axes) {
  vector_norm(out, x, order.toDouble(), axes);
}

template <Reduction Kind>
void running(const Outputs& out, const Tensor& x, std::int64_t axis) {
  ops::scan(current_stream(), view(with_an_axis(out[0])),
            view(with_an_axis(apart_from(out[0], cast_for(out[0], x)))), Kind,
            {static_cast<int>(axis)});
}

/// The indices are those of the last of equal extremes.
template <Reduction Kind>
void running_extreme(const Tensor& x, const Tensor& values, const Tensor& indices,
                     std::int64_t given) {
  const auto axis = static_cast<int>(at::maybe_wrap_dim(given, x.dim()));
  const Tensor rows = with_an_axis(x).transpose(axis, -1),
               best = with_an_axis(values).transpose(axis, -1);
  const Tensor places = with_an_axis(indices).transpose(axis, -1);
  ops::scan(current_stream(), view(best), view(rows), Kind);
  map({places}, {rows, best}, traced([](const Value& element, const Value& so_far) {
        return math::where(element == so_far || math::isnan(element), math::index(-1), 0);
      }));
  ops::scan(current_stream(), view(places), view(places), Reduction::max);
}

void sort(const Outputs& out, const Tensor& x, const c10::IValue& /*stable*/, std::int64_t axis,
          bool descending) {
  ops::sort(current_stream(), view(with_an_axis(out[0])), view(with_an_axis(out[1])),
            view(with_an_axis(apart_from(out[0], x, false))), {static_cast<int>(axis), descending});
}

void top(const Outputs& out, const Tensor& x, std::int64_t /*k*/, std::int64_t axis, bool largest) {
  sort(out, x, {}, axis, largest);
}

}  // namespace

void define_reductions() {
  using namespace at::meta;
  define_structured<structured_sum_dim_IntList>("sum.dim_IntList", torch_backplane::sum);
  define_structured<structured_mean_dim>("mean.dim", torch_backplane::mean);
  define_structured<structured_prod_dim_int>("prod.dim_int", product);
  define_structured<structured_amax>("amax", extreme<Reduction::max>);
  define_structured<structured_amin>("amin", extreme<Reduction::min>);
  define("max", extreme_of_all<Reduction::max>);
  define("min", extreme_of_all<Reduction::min>);
  define_structured<structured_argmax>("argmax", place_of_extreme<Reduction::argmax>);
  define_structured<structured_argmin>("argmin", place_of_extreme<Reduction::argmin>);
  define_structured<structured_max_dim>("max.dim",
                                        extreme_and_place<Reduction::max, Reduction::argmax>);
  define_structured<structured_min_dim>("min.dim",
                                        extreme_and_place<Reduction::min, Reduction::argmin>);
  define_structured<structured_all>("all", truth_of_all<Reduction::prod>);
  define_structured<structured_all_dim>("all.dim", truth<Reduction::prod>);
  define_structured<structured_all_dims>("all.dims", truth<Reduction::prod>);
  define_structured<structured_any>("any", truth_of_all<Reduction::sum>);
  define_structured<structured_any_dim>("any.dim", truth<Reduction::sum>);
  define_structured<structured_any_dims>("any.dims", truth<Reduction::sum>);
  define_structured<structured_linalg_vector_norm>("linalg_vector_norm", linalg_norm);
  define_structured<structured_norm_ScalarOpt_dim>("norm.ScalarOpt_dim", torch_backplane::norm);
  define_structured<structured_norm_ScalarOpt_dim_dtype>("norm.ScalarOpt_dim_dtype",
                                                         torch_backplane::norm);
  define_structured<structured_cumsum>("cumsum", running<Reduction::sum>);
  define_structured<structured_cumprod>("cumprod", running<Reduction::prod>);
  define("_cummax_helper", running_extreme<Reduction::max>);
  define("_cummin_helper", running_extreme<Reduction::min>);
  define_structured<structured_sort_stable>("sort.stable", torch_backplane::sort);
  own_library().def("first_max(Tensor windows, int axes) -> (Tensor, Tensor)");
  define("torch_backplane::first_max", first_max);
  define_structured<structured_topk>("topk", top);
}

}  // namespace torch_backplane
