#pragma once

#include "memory/region.hpp"
#include "ops/signature.hpp"

namespace backplane::detail {

class Constant;

/// One call of any op, less its scalars. It borrows what it points to.
struct OpCall {
  struct Operand {
    const Layout* layout = nullptr;  ///< Null if it is left out.
    const Tensor* tensor = nullptr;  ///< Null if the call is not a host's, or only a question.
    Constant* constant = nullptr;    ///< Null if it may change.
  };
  /// What only a call of a vendor's or a host's op has.
  struct Named {
    std::string_view name;
    const ops::Attributes& attributes;
    std::size_t scalar_count;
    const ops::Implementation* cpu_version;  ///< Null if the host has registered none.
    std::string declined{};  ///< Why the host's version for this backend has, if it has.
  };

  OpCall(const OpDefinition& op, std::size_t outputs, std::size_t inputs)
      : definition(op),
        output_count(outputs),
        operands(outputs + inputs),
        regions(outputs + inputs) {}

  const OpDefinition& definition;
  std::size_t output_count;
  PerOperand<Operand> operands;  ///< The outputs, then the inputs.
  PerOperand<Region> regions;    ///< Of the same.
  std::span<const Numbers> attributes;
  const Named* named = nullptr;
  bool allows_tf32 = false;
  bool may_leave_device = true;  ///< Whether it may fall back on the CPU.
};

}  // namespace backplane::detail
