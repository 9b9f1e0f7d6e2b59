/// Each file of this folder defines one family of standard ops. This is what they are written in.
#pragma once

#include <array>
#include <backplane/primitives/dtypes.hpp>

#include "core/checked.hpp"
#include "core/layouts.hpp"
#include "ops/checker.hpp"
#include "ops/decomposition.hpp"

namespace backplane::detail {

using Family = std::vector<OpDefinition>;

void add_data_ops(Family& all);
void add_random_ops(Family& all);
void add_elementwise_ops(Family& all);
void add_reduction_ops(Family& all);
void add_matmul_ops(Family& all);
void add_image_ops(Family& all);
void add_row_ops(Family& all);
void add_attention_ops(Family& all);
void add_quantized_ops(Family& all);
void add_primitive_ops(Family& all);

using Type = Parameter::Type;

using ops::Reduction;

inline constexpr std::span<const DType> any_dtype = primitives::all_dtypes;
inline constexpr std::span<const DType> dtypes_of_1_0 = any_dtype.first(9);
inline constexpr std::span<const DType> floats = any_dtype.first(4);
inline constexpr std::span<const DType> floats_to_f32 = any_dtype.first(3);
inline constexpr std::array numbers{DType::f16, DType::bf16, DType::f32, DType::f64,
                                    DType::i8,  DType::u8,   DType::i32, DType::i64,
                                    DType::i16, DType::u16,  DType::u32, DType::u64};

/// The dtype of a decomposition's temporaries.
inline DType wide(DType dtype) {
  return is_floating(dtype) ? primitives::computed_in(dtype) : dtype;
}

/// The least finite value of a dtype, and the greatest; of an integer dtype, one more than that.
std::pair<long double, long double> range_of(DType dtype);
Value activated(Activation which, const Value& x);
/// An op on integers takes only integers as its real scalars.
void check_integer_factors(const Signature& op, std::span<bp_scalar> scalars);

/// And only the activations that give integers.
inline void check_activation(Checker& call, std::size_t attribute) {
  if (!is_floating(call[0].dtype) &&
      static_cast<Activation>(call.attribute(attribute)[0]) > Activation::relu)
    refuse("integers take no activation but relu");
}

inline Parameter tensor(std::string_view name, unsigned flags = 0) {
  return {name, Type::tensor, flags};
}
inline Parameter real(std::string_view name, std::optional<double> default_value) {
  return {name, Type::real, 0, default_value};
}
inline Parameter attribute(std::string_view name, Type type, std::int64_t default_value) {
  return {name, type, 0, static_cast<double>(default_value), default_value};
}
inline Parameter activation_choice() {
  static constexpr std::array<std::string_view, 6> names{"none",    "relu", "tanh",
                                                         "sigmoid", "gelu", "gelu_tanh"};
  static_assert(names.size() == static_cast<std::size_t>(Activation::gelu_tanh) + 1);
  return {"activation", Type::choice, 0, 0, 0, names};
}

}  // namespace backplane::detail
