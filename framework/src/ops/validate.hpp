/// The rules of the standard ops. A broken one throws `invalid_argument`.
#pragma once

#include "ops/signature.hpp"

namespace backplane::detail {

/// Checks dtypes, shapes and attributes, and brings the operands into the form of op_table.hpp.
void normalise(Signature& signature, const Dims& axes);

/// Checks the name of an op that is not a standard one.
void check_op_name(std::string_view name);

/// Checks the scalars that the host gave, and gives each the type that backends expect.
void normalise_scalars(OpId id, DType dtype, std::span<bp_scalar> scalars);

}  // namespace backplane::detail
