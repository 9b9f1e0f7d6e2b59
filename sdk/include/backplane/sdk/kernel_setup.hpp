/// Turns ops into the data of kernel_data.hpp, and a kernel's report into an error.
#pragma once

#include <backplane/half.hpp>
#include <backplane/primitives/calls.hpp>
#include <backplane/sdk/kernel_data.hpp>
#include <backplane/sdk/op.hpp>
#include <bit>
#include <mutex>

namespace backplane::sdk {

/// Of an element-wise op. Declines any other.
inline Formula formula_of(Op& op) {
  const auto binary = [](Binary which) { return Formula{which, Unary::none}; };
  const auto unary = [](Unary which) { return Formula{Binary::none, which}; };
  switch (op.id()) {
    case OpId::add: return binary(Binary::add);
    case OpId::sub: return binary(Binary::sub);
    case OpId::mul: return binary(Binary::mul);
    case OpId::div: return binary(Binary::div);
    case OpId::min: return binary(Binary::min);
    case OpId::max: return binary(Binary::max);
    case OpId::axpby: return binary(Binary::axpby);
    case OpId::relu_backward: return binary(Binary::relu_backward);
    case OpId::neg: return unary(Unary::neg);
    case OpId::abs: return unary(Unary::abs);
    case OpId::exp: return unary(Unary::exp);
    case OpId::log: return unary(Unary::log);
    case OpId::sqrt: return unary(Unary::sqrt);
    case OpId::tanh: return unary(Unary::tanh);
    case OpId::sigmoid: return unary(Unary::sigmoid);
    case OpId::relu: return unary(Unary::relu);
    case OpId::gelu:
      return unary(op.attribute("approximate") != 0 ? Unary::gelu_tanh : Unary::gelu);
    default: decline(std::string(op.name()) + " is not element-wise");
  }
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

namespace detail {

/// The ops that primitives have run for. Only standard ones are, so the list stays short.
struct FaultOrigins {
  static constexpr std::int64_t first_code = 2;
  /// Never destroyed, since devices may be used during exit.
  static FaultOrigins& all() {
    static auto* const instance = new FaultOrigins;
    return *instance;
  }

  std::mutex mutex;
  std::vector<std::string> names;
};

/// What a primitive's kernel writes to `Fault::index.happened`, so that the error names that op.
inline std::int64_t fault_code_of(const std::string& origin) {
  auto& [mutex, names] = FaultOrigins::all();
  const std::lock_guard lock(mutex);
  const std::int64_t place = std::ranges::find(names, origin) - names.begin();
  if (place == std::ssize(names)) names.push_back(origin);
  return FaultOrigins::first_code + place;
}

}  // namespace detail

/// Throws `invalid_argument` if a kernel has reported anything.
inline void check_fault(const Fault& fault) {
  if (const std::int64_t place = fault.index.happened - detail::FaultOrigins::first_code;
      place >= 0) {
    auto& [mutex, names] = detail::FaultOrigins::all();
    const std::lock_guard lock(mutex);
    if (place < std::ssize(names))
      throw primitives::out_of_range(names[place], fault.index.value, fault.index.limit);
  }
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
