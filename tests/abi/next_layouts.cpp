/// The public types and fields that are newer than the last release.
#include "layout_checks.hpp"

namespace backplane {
// clang-format off

FIELD(bp_backend, packed_format, 280, const char* (*)(bp_context, bp_kernel, size_t))
VALUE(BP_OP_SAVE_SCRATCH, 2)
VALUE(ops::Route::decomposed, 4)

SEALED(ops::Routing, 80, 8, route, route_name, reason, outputs)

GROWS(ops::RmsNormOptions, 176)
FIELD(ops::RmsNormOptions, weight, 0, Tensor)
FIELD(ops::RmsNormOptions, epsilon, 168, double)

// A host's code holds only references to these.
GROWS(ops::detail::Definition, 1)
GROWS(ops::detail::Parameter, 1)

// clang-format on
}  // namespace backplane
