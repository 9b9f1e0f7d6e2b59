#pragma once

#include <array>
#include <backplane/layout.hpp>
#include <backplane/op_table.hpp>
#include <optional>
#include <string>

#include "stream/command.hpp"

namespace backplane::detail {

/// Operands are numbered with the outputs first, and the inputs from `max_outputs` on.
inline constexpr std::size_t max_operands = max_outputs + max_inputs;
template <class T>
using PerOperand = std::array<T, max_operands>;

using AttributeValues = std::array<std::int64_t, 8>;

/// All that a kernel is prepared for.
struct Signature {
  struct Operand {
    Layout layout;
    std::uint32_t alignment = 0;
    std::int32_t aliases = -1;
    bool is_constant = false;
  };

  OpId id{};
  PerOperand<std::optional<Operand>> operands{};
  AttributeValues attributes{};  ///< The numbers of the op's attributes, one after another.
};

/// As in the op table, without a '?'; empty if the op has no such operand.
std::string_view operand_name(OpId id, std::size_t operand);
bool is_optional(OpId id, std::size_t operand);
/// `given`, followed by the defaults.
AttributeValues complete_attributes(OpId id, std::span<const std::int64_t> given);
/// Such as "add(out: f32[2, 3], a: f32[2, 3], b: f32[3])".
std::string to_string(const Signature& signature);

/// It borrows the shape and the strides.
bp_operand to_abi(const Signature::Operand& operand);
/// Asks a backend for a kernel, with the `flags` of `bp_op`. Throws `unsupported` if it declines.
Ref<SharedKernel> prepare(DeviceContext& context, const Signature& signature, std::uint32_t flags);

}  // namespace backplane::detail
