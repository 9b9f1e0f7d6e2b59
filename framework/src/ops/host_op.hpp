#pragma once

#include <backplane/named_op.hpp>

namespace backplane::detail {

/// Runs a host's version of an op: on the operands as they are, or if it declines those, on dense
/// copies. Throws `unsupported` if it declines both. Such a function decides anew at each call, so
/// it has no plan.
void run_hosts_version(const Stream& stream, const ops::Implementation& version,
                       const ops::Call& call);

}  // namespace backplane::detail
