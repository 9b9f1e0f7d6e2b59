#pragma once

#include <backplane/named_op.hpp>
#include <boost/container/small_vector.hpp>

#include "backend/shared_kernel.hpp"
#include "ops/definition.hpp"

namespace backplane::detail {

/// Something of each operand. It takes heap memory only for a long list.
template <class T>
using PerOperand = boost::container::small_vector<T, 6>;
using Scalars = boost::container::small_vector<bp_scalar, 4>;

/// What a call of a vendor's or a host's op has, in place of a definition of its own.
struct NamedOp {
  std::string name;
  ops::Attributes attributes;
};

/// All that a kernel is prepared for: a call, less its addresses and scalars.
struct Signature {
  struct Operand {
    Layout layout;
    std::uint32_t alignment = 0;  ///< Of its first element, in bytes.
    std::int32_t aliases = -1;    ///< Of an input: the output that is the very same view, if any.
    bool is_constant = false;
    bool is_table = false;  ///< A program loads from it, so it is read in part and at any time.
  };

  std::string_view name() const { return named ? named->name : definition->name; }
  const Layout& layout(std::size_t operand) const { return operands[operand]->layout; }
  const Parameter& parameter(std::size_t operand) const {
    const auto& list = operand < output_count ? definition->outputs : definition->inputs;
    return list[std::min(place_of(operand), list.size() - 1)];
  }
  /// Its number among the outputs, or among the inputs.
  std::size_t place_of(std::size_t operand) const {
    return operand < output_count ? operand : operand - output_count;
  }
  /// Such as "bias", or of a `repeated` one "input 2".
  std::string operand_name(std::size_t operand) const;
  /// Whether a launch with these scalars reads that operand.
  bool reads(std::size_t operand, std::span<const bp_scalar> scalars) const {
    return operand >= output_count ||
           (parameter(operand).is(Parameter::read_and_written) &&
            (definition->reads_output == nullptr || definition->reads_output(scalars)));
  }

  const OpDefinition* definition = nullptr;
  std::size_t output_count = 0;
  std::size_t scalar_count = 0;                         ///< Of each launch.
  std::vector<std::optional<Operand>> operands{};       ///< The outputs, then the inputs.
  std::vector<std::vector<std::int64_t>> attributes{};  ///< In the definition's order.
  std::optional<NamedOp> named{};
  bool allows_tf32 = false;
};

/// Such as "add(out: f32[2, 3], a: f32[2, 3], b: f32[3])". A named op has only its name.
std::string to_string(const Signature& op);

/// Exact, for any kind of scalar.
long double value_of(const bp_scalar& scalar);
/// Checks the scalars that a host gave, completes them, and gives each the type that backends get.
void check_scalars(const Signature& op, Scalars& scalars);

/// Gives the op to `make` as a backend sees it. That throws `unsupported` to decline.
Ref<SharedKernel> prepare(const Signature& op, bool saves_scratch,
                          const std::function<std::unique_ptr<Kernel>(const bp_op&)>& make);

}  // namespace backplane::detail
