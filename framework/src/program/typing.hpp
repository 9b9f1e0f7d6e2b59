/// Gives a traced program the dtypes of one call. What does not fit throws `invalid_argument`.
#pragma once

#include <backplane/primitive_ops.hpp>
#include <backplane/primitives/code.hpp>

#include "program/trace.hpp"

namespace backplane::detail {

/// What a program does with a parameter. It may do both.
struct ParameterUse {
  bool reads_element = false;
  bool is_table = false;
};

std::vector<ParameterUse> parameter_uses(const Trace& trace);

/// What a call gives a program.
struct ProgramOperands {
  std::vector<ops::Input::Kind> kinds;  ///< Of each parameter.
  std::vector<Layout> tensors;          ///< Of those that are given one.
  std::size_t rank;                     ///< Of the shape that it runs over.
  std::vector<DType> outputs;
  /// Its one result is folded into the output, and so is written in the accumulator's dtype.
  bool is_folded;
};

primitives::Code type_program(const Trace& trace, const ProgramOperands& operands);
/// The dtype of each result before any cast. `operands` has no outputs.
std::vector<DType> dtypes_of_results(const Trace& trace, const ProgramOperands& operands);

}  // namespace backplane::detail
