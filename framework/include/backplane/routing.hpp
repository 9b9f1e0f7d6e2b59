/// Asks how a device would run an op, from layouts alone.
#pragma once

#include <backplane/named_op.hpp>
#include <optional>
#include <string>
#include <vector>

namespace backplane::ops {

/// The layouts of a call's outputs or inputs. An operand that is left out has none.
using Layouts = std::vector<std::optional<Layout>>;

struct Routing {
  Route route = Route::native;
  std::string_view route_name = "native";  ///< As `Route` spells it.
  std::string reason;  ///< Why the backend declined the operands as they are, if it did.
  Layouts outputs;     ///< Those that were given, and those that were worked out.
};

namespace detail {
BACKPLANE_API Routing route_of(const Device& device, std::string_view op, const Layouts& outputs,
                               const Layouts& inputs, std::span<const Scalar> scalars,
                               const Attributes& attributes);
}  // namespace detail

/// How `device` would run the op of that name, standard or not, on operands that each start a
/// buffer of their own. Nothing is allocated, and nothing runs. A standard op's required output may
/// be left out where the inputs tell its shape; it is then dense. Wrong operands throw, as in a
/// call.
inline Routing route_of(const Device& device, std::string_view op, const Layouts& outputs,
                        const Layouts& inputs, const CallOptions& options = {}) {
  return detail::route_of(device, op, outputs, inputs, options.scalars, options.attributes);
}

}  // namespace backplane::ops
