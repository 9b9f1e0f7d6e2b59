#include <ATen/MemoryOverlap.h>

#include "generator.hpp"
#include "kernel.hpp"
#include "views.hpp"

namespace torch_backplane {
namespace {

using OptionalGenerator = std::optional<at::Generator>;

/// `x` with few enough axes, in the same order.
bp::Tensor drawn_into(const Tensor& x) {
  at::assert_no_internal_overlap(x);
  return view(x.is_contiguous() ? x.view(-1) : x);
}

void draw_uniform(const Tensor& x, double low, double high, const OptionalGenerator& generator) {
  TORCH_CHECK_NOT_IMPLEMENTED(x.is_floating_point(), "uniform_ is not implemented for ",
                              x.scalar_type());
  TORCH_CHECK(low <= high, "uniform_ expects to return a [from, to) range, but found from=", low,
              " > to=", high);
  const auto [seed, offset] = take_random_state(generator, x.numel());
  if (low == high) return void(x.fill_(low));
  ops::random_uniform(current_stream(), drawn_into(x), {low, high, seed, offset});
}

void normal(const Tensor& x, double mean, double deviation, const OptionalGenerator& generator) {
  TORCH_CHECK_NOT_IMPLEMENTED(x.is_floating_point(), "normal_ is not implemented for ",
                              x.scalar_type());
  TORCH_CHECK(deviation >= 0, "normal expects std >= 0.0, but found std ", deviation);
  const auto [seed, offset] = take_random_state(generator, x.numel());
  ops::random_normal(current_stream(), drawn_into(x), {mean, deviation, seed, offset});
}

/// A fraction from [0, 1) for each element of `x`.
Tensor fractions_for(const Tensor& x, const OptionalGenerator& generator) {
  const Tensor fractions = empty(x.sizes(), wide(x.scalar_type()));
  draw_uniform(fractions, 0, 1, generator);
  return fractions;
}

void bernoulli(const Tensor& x, const c10::IValue& chance, const OptionalGenerator& generator) {
  TORCH_CHECK(chance.isTensor() || (chance.toDouble() >= 0 && chance.toDouble() <= 1),
              "bernoulli_ expects p to be in [0, 1], but got p=", chance);
  map_elements({x},
               {fractions_for(x, generator),
                chance.isTensor() ? Operand(chance.toTensor()) : chance.toDouble()},
               traced([](const Value& fraction, const Value& p) { return fraction < p; }));
}

void exponential(const Tensor& x, double rate, const OptionalGenerator& generator) {
  TORCH_CHECK(x.is_floating_point() && rate > 0,
              "exponential_ expects a floating tensor and lambda > 0.0, but found lambda=", rate);
  // Sampling divides by these, so none is 0.
  map_elements({x}, {fractions_for(x, generator), rate},
               traced([](const Value& fraction, const Value& by) {
                 return -math::log1p(-math::maximum(fraction, 0x1p-25)) / by;
               }));
}

/// Whole numbers from `low` on. A `count` of 0 stands for 2^64.
void draw_integers(const Tensor& x, std::int64_t low, std::uint64_t count,
                   const OptionalGenerator& generator) {
  // Three fractions of 24 bits give 64, on a device without f64 too.
  const Tensor parts = empty({3, x.numel()}, at::kFloat);
  draw_uniform(parts, 0, 1, generator);
  map_elements({x},
               {parts[0].view(x.sizes()), parts[1].view(x.sizes()), parts[2].view(x.sizes()), low,
                at::Scalar(count)},
               traced([](const Value& a, const Value& b, const Value& c, const Value& first,
                         const Value& range) {
                 const auto bits = [](const Value& part) {
                   return math::astype(part * 0x1p24, bp::DType::u64);
                 };
                 const Value all = bits(a) << 48 | bits(b) << 24 | bits(c);
                 return math::astype(math::where(range == 0, all, all % range), bp::DType::i64) +
                        first;
               }));
}

/// The dtype holds every whole number from 0 to this.
std::uint64_t most_in(at::ScalarType dtype) {
  if (dtype == at::kBool) return 1;
  if (at::isFloatingType(dtype))
    return std::uint64_t{1} << (dtype == at::kDouble  ? 53
                                : dtype == at::kFloat ? 24
                                : dtype == at::kHalf  ? 11
                                                      : 8);
  return ~std::uint64_t{0} >> (64 - 8 * at::elementSize(dtype) + (at::isSignedType(dtype) ? 1 : 0));
}

void random_between(const Tensor& x, std::int64_t low, std::optional<std::int64_t> high,
                    const OptionalGenerator& generator) {
  TORCH_CHECK(!high || low < *high,
              "random_ expects 'from' to be less than 'to', but got from=", low, " >= to=", *high);
  // These refuse a bound that the dtype cannot hold.
  for (const std::int64_t bound : {low, high ? *high - 1 : 0})
    at::detail::scalar_tensor_static(bound, x.scalar_type(), at::kCPU);
  draw_integers(x, low, (high ? *high : most_in(x.scalar_type()) + 1) - low, generator);
}

void random_below(const Tensor& x, std::int64_t high, const OptionalGenerator& generator) {
  random_between(x, 0, high, generator);
}

void random_any(const Tensor& x, const OptionalGenerator& generator) {
  random_between(x, 0, std::nullopt, generator);
}

std::tuple<Tensor, Tensor> dropout(const Tensor& x, double chance,
                                   std::optional<bool> is_training) {
  if (!is_training.value_or(true)) return {x.clone(), at::ones_like(x, at::kBool)};
  const Tensor out = at::empty_like(x), kept = at::empty_like(x, at::kBool);
  map_elements(
      {out, kept}, {x, fractions_for(x, {}), chance, chance == 1 ? 0 : 1 / (1 - chance)},
      traced([](const Value& element, const Value& fraction, const Value& p, const Value& scale) {
        return std::pair(element * math::where(fraction >= p, scale, 0), fraction >= p);
      }));
  return {out, kept};
}

Tensor dropout_backward(const Tensor& dy, const Tensor& kept, double scale) {
  const Tensor dx = at::empty_like(dy, at::result_type(dy, scale));
  map_elements({dx}, {dy, kept, scale},
               traced([](const Value& gradient, const Value& is_kept, const Value& by) {
                 return gradient * is_kept * by;
               }));
  return dx;
}

}  // namespace

void define_random() {
  define("uniform_", draw_uniform);
  define("normal_", normal);
  define("bernoulli_.float", bernoulli);
  define("bernoulli_.Tensor", bernoulli);
  define("exponential_", exponential);
  define("random_.from", random_between);
  define("random_.to", random_below);
  define("random_", random_any);
  define("native_dropout", dropout);
  define("native_dropout_backward", dropout_backward);
}

}  // namespace torch_backplane
