/// Turns ops into the data of kernel_data.hpp, and a kernel's report into an error.
#pragma once

#include <backplane/half.hpp>
#include <backplane/sdk/kernel_data.hpp>
#include <backplane/sdk/op.hpp>
#include <bit>

namespace backplane::sdk {

/// Of an element-wise op.
inline Formula formula_of(Op& op) {
  constexpr auto binary = [](OpId id) {
    return static_cast<Binary>(1 + static_cast<int>(id) - static_cast<int>(OpId::add));
  };
  constexpr auto unary = [](OpId id) {
    return static_cast<Unary>(1 + static_cast<int>(id) - static_cast<int>(OpId::neg));
  };
  static_assert(binary(OpId::relu_backward) == Binary::relu_backward &&
                unary(OpId::gelu) == Unary::gelu);
  if (op.id() <= OpId::relu_backward) return {binary(op.id()), Unary::none};
  const bool approximates = op.id() == OpId::gelu && op.attribute("approximate") != 0;
  return {Binary::none, approximates ? Unary::gelu_tanh : unary(op.id())};
}

/// What follows a product, whose result is `a` and whose bias is `b`; none if nothing does.
inline std::optional<Formula> epilogue_of(bool has_bias, Activation activation) {
  constexpr std::array unaries{Unary::none,    Unary::relu, Unary::tanh,
                               Unary::sigmoid, Unary::gelu, Unary::gelu_tanh};
  if (!has_bias && activation == Activation::none) return std::nullopt;
  return Formula{has_bias ? Binary::add : Binary::none,
                 unaries[static_cast<std::size_t>(activation)]};
}

/// The element that `fill` writes, in the low bits.
inline std::uint64_t fill_bits(DType dtype, const bp_scalar& scalar) {
  switch (dtype) {
    case DType::f16: return Half(static_cast<float>(scalar.value.f64)).bits;
    case DType::bf16: return BFloat16(static_cast<float>(scalar.value.f64)).bits;
    case DType::f32: return std::bit_cast<std::uint32_t>(static_cast<float>(scalar.value.f64));
    default: return std::bit_cast<std::uint64_t>(scalar.value);
  }
}

/// Throws `invalid_argument` if a kernel has reported anything.
inline void check_fault(const Fault& fault) {
  const auto check = [](const Fault::Report& report, const char* what, const char* unit) {
    if (report.happened == 0) return;
    throw Error(ErrorCode::invalid_argument, what + std::to_string(report.value) +
                                                 " is out of range for " +
                                                 std::to_string(report.limit) + unit);
  };
  check(fault.index, "gather_rows: the index ", " rows");
  check(fault.label, "softmax_cross_entropy: the label ", " classes");
}

}  // namespace backplane::sdk
