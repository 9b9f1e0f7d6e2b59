/// All that the framework knows about an op. The rest of ops/ has no fact about any single one.
#pragma once

#include <backplane/named_op.hpp>
#include <backplane/op_definition.hpp>

namespace backplane::detail {

class Checker;
class Decomposition;
class DeviceState;
struct Signature;

using ops::detail::Numbers;
using ops::detail::Parameter;

/// The code of an op's definition. Each function but `check` may be null.
struct OpRules {
  /// Checks shapes and attributes, says what shapes the outputs have, and brings the operands into
  /// the one form that backends get. The dtypes have been checked.
  void (*check)(Checker& call) = nullptr;
  /// Checks the scalars, which have their types. It runs at each call.
  void (*check_scalars)(const Signature& op, std::span<bp_scalar> scalars) = nullptr;
  /// The value of a scalar that is left out, and has no fixed default.
  double (*derive_scalar)(const Signature& op) = nullptr;
  /// Sets the scalars that are `supplied`, unless the host has. It runs at each launch, even in a
  /// graph.
  void (*supply_scalars)(DeviceState& device, const Signature& op,
                         std::span<bp_scalar> scalars) = nullptr;
  /// Whether an output that is `read_and_written` is read with these scalars. If null, it is.
  bool (*reads_output)(std::span<const bp_scalar> scalars) = nullptr;
  /// Whether such an output's old elements are only left in place, so that they may be unwritten.
  bool (*only_keeps_output)(const Signature& op) = nullptr;

  /// The first `batched` operand has this many axes after its batch axes. The op works on each
  /// index of the batch by itself, so it can be cut into tiles.
  std::size_t inner_rank = 0;
  /// Changes the layouts to those of an equal call that needs fewer dense copies, if there is one.
  void (*regroup)(Signature& op) = nullptr;
  /// Spells one tile of the op in other ops, for a backend that lacks it.
  void (*decompose)(Decomposition& tile) = nullptr;
};

/// Operands are numbered with the outputs first, and then the inputs.
struct OpDefinition : ops::detail::Definition, OpRules {
  OpDefinition(Definition parameters, const OpRules& rules,
               std::span<const DType> for_backends = {})
      : Definition(std::move(parameters)), OpRules(rules) {
    backend_dtypes = for_backends.empty() ? dtypes : for_backends;
  }
};

/// Null if there is no standard op of that name.
const OpDefinition* find_definition(std::string_view name);
const OpDefinition& definition_of(OpId id);
/// The one definition of all vendors' and hosts' ops, about which the framework assumes the worst.
const OpDefinition& named_op_definition();

/// Suggests the name that may have been meant.
[[noreturn]] void refuse_unknown_op(ErrorCode code, std::string_view name);
/// The attributes that a host has given by name, in the order of the definition.
std::vector<Numbers> in_order(const OpDefinition& op, const ops::Attributes& given);

/// Throws `invalid_argument` unless it can name a vendor's or a host's op.
void check_op_name(std::string_view name);

}  // namespace backplane::detail
