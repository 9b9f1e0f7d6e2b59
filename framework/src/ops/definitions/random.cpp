/// The random ops. docs/ops.md has the scheme, which every backend follows.
#include <cmath>
#include <numbers>

#include "device/device_state.hpp"
#include "ops/definitions/families.hpp"

namespace backplane::detail {
namespace {

/// The elements that one block of the generator gives.
int block_size(DType dtype) { return is_floating(dtype) && dtype != DType::f64 ? 4 : 2; }

void check_uniform_range(const Signature& op, std::span<bp_scalar> scalars) {
  const double low = scalars[0].value.f64;
  const double high = scalars[1].value.f64;
  if (!(low <= high) || !std::isfinite(high - low))
    refuse("random_uniform: [", low, ", ", high, ") is not a finite range");
  const DType dtype = op.layout(0).dtype;
  if (low < range_of(dtype).first || high > range_of(dtype).second)
    refuse("random_uniform: ", dtype, " cannot hold the range [", low, ", ", high, ")");
}

void check_normal_spread(const Signature& /*op*/, std::span<bp_scalar> scalars) {
  const double mean = scalars[0].value.f64;
  const double stddev = scalars[1].value.f64;
  if (!std::isfinite(mean) || !std::isfinite(stddev) || stddev < 0) {
    refuse("random_normal: the mean ", mean, " must be finite, and the stddev ", stddev,
           " finite and not negative");
  }
}

/// Gives the launch the next blocks of the device's generator.
void supply_seed_and_offset(DeviceState& device, const Signature& op,
                            std::span<bp_scalar> scalars) {
  const Layout& out = op.layout(0);
  const int size = block_size(out.dtype);
  const RandomState first = device.random().take_blocks((out.count() + size - 1) / size);
  scalars[2] = {BP_SCALAR_U64, {.u64 = first.seed}};
  scalars[3] = {BP_SCALAR_U64, {.u64 = first.offset}};
}

/// The block of Philox4x32-10 that an element comes from, in a program.
class Block {
 public:
  Block(DType dtype, const Value& seed, const Value& offset) : is_short_(block_size(dtype) == 4) {
    const auto u64 = [](const Value& x) { return math::astype(x, DType::u64); };
    const auto low = [](const Value& x) { return math::astype(x, DType::u32); };
    const Value number = u64(offset) + u64(math::position() >> (is_short_ ? 2 : 1));
    words_ = {low(number), low(number >> 32), low(0), low(0)};
    std::array key{low(u64(seed)), low(u64(seed) >> 32)};
    for (int round = 0; round < 10; ++round, key[0] += 0x9e3779b9U, key[1] += 0xbb67ae85U) {
      const Value first = u64(words_[0]) * 0xd2511f53U;
      const Value second = u64(words_[2]) * 0xcd9e8d57U;
      words_ = {low(second >> 32) ^ words_[1] ^ key[0], low(second),
                low(first >> 32) ^ words_[3] ^ key[1], low(first)};
    }
  }

  double unit() const { return is_short_ ? 0x1p-24 : 0x1p-53; }
  static Value is_odd() { return math::position() & 1; }

  /// The fraction of the even or the odd element of this element's pair.
  Value fraction(int which) const {
    if (is_short_)
      return (math::where(math::position() & 2, words_[2 + which], words_[which]) >> 8) * unit();
    const Value both = math::astype(words_[2 * which], DType::u64) << 32 | words_[2 * which + 1];
    return math::astype(both >> 11, DType::f64) * unit();
  }

 private:
  bool is_short_;
  std::array<Value, 4> words_;
};

/// `function(block, first scalar, second scalar)` gives an element.
template <class Function>
void draw(Decomposition& tile, const Function& function) {
  const View out = tile.operand(0);
  tile.map({out},
           {tile.scalar(0), tile.scalar(1), tile.scalar(2, DType::u64), tile.scalar(3, DType::u64)},
           [&](const Value& first, const Value& second, const Value& seed, const Value& offset) {
             return function(Block(out.dtype(), seed, offset), first, second);
           });
}

void decompose_uniform(Decomposition& tile) {
  const DType dtype = tile.operand(0).dtype();
  const auto f64 = [](const Value& x) { return math::astype(x, DType::f64); };
  const auto rounded = [&](const Value& x) {
    return math::astype(is_floating(dtype) ? x : math::floor(x), dtype);
  };
  draw(tile, [&](const Block& block, const Value& low, const Value& high) {
    const Value share = f64(math::where(Block::is_odd(), block.fraction(1), block.fraction(0)));
    const Value result = rounded(math::fma(share, high - low, low));
    return math::where(f64(result) < high, result, rounded(low));
  });
}

void decompose_normal(Decomposition& tile) {
  const DType dtype = tile.operand(0).dtype();
  draw(tile, [&](const Block& block, const Value& mean, const Value& stddev) {
    const Value radius = math::sqrt(-2 * math::log(block.fraction(0) + block.unit()));
    const Value angle = 2 * std::numbers::pi * block.fraction(1);
    const Value result =
        mean + stddev * (radius * math::where(Block::is_odd(), math::sin(angle), math::cos(angle)));
    return is_floating(dtype) ? result : math::round(result);
  });
}

}  // namespace

void add_random_ops(Family& all) {
  const Parameter seed{"seed", Type::number, Parameter::supplied | Parameter::optional};
  const Parameter offset{"offset", Type::number, Parameter::supplied | Parameter::optional};
  const auto check = [](Checker& call) { call[0]; };
  constexpr std::string_view contract =
      "seed is the key of Philox4x32-10, and offset the number of the first block. docs/ops.md "
      "says how blocks become numbers.";
  all.push_back({{.name = "random_uniform",
                  .doc = "Draws from [low, high).",
                  .contract = contract,
                  .dtypes = any_dtype,
                  .outputs = {tensor("out")},
                  .scalars = {real("low", 0), real("high", 1), seed, offset}},
                 {.check = check,
                  .check_scalars = check_uniform_range,
                  .supply_scalars = supply_seed_and_offset,
                  .decompose = decompose_uniform},
                 dtypes_of_1_0});
  all.push_back({{.name = "random_normal",
                  .doc = "Draws from a normal distribution.",
                  .contract = contract,
                  .dtypes = any_dtype,
                  .outputs = {tensor("out")},
                  .scalars = {real("mean", 0), real("stddev", 1), seed, offset}},
                 {.check = check,
                  .check_scalars = check_normal_spread,
                  .supply_scalars = supply_seed_and_offset,
                  .decompose = decompose_normal},
                 dtypes_of_1_0});
}

}  // namespace backplane::detail
