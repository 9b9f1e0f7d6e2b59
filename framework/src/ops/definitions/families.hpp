/// Each file of this folder defines one family of standard ops. This is what they are written in.
#pragma once

#include <array>

#include "core/checked.hpp"
#include "core/layouts.hpp"
#include "ops/checker.hpp"
#include "ops/decomposition.hpp"

namespace backplane::detail {

using Family = std::vector<OpDefinition>;

void add_data_ops(Family& all);
void add_elementwise_ops(Family& all);
void add_reduction_ops(Family& all);
void add_matmul_ops(Family& all);
void add_image_ops(Family& all);
void add_row_ops(Family& all);

using Type = Parameter::Type;

inline constexpr std::array any_dtype{DType::f16, DType::bf16, DType::f32, DType::f64,    DType::i8,
                                      DType::u8,  DType::i32,  DType::i64, DType::boolean};
inline constexpr std::array floats{DType::f16, DType::bf16, DType::f32, DType::f64};
inline constexpr std::array floats_to_f32{DType::f16, DType::bf16, DType::f32};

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
