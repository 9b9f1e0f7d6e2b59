/// What happens to an op that is declined.
#pragma once

#include "ops/plan.hpp"

namespace backplane::detail {

/// How an operand lies in the host memory that the CPU gets it in.
Layout staged_layout(const Layout& given, bool is_output);

void run_on_cpu(StreamState& stream, const Plan& plan, const PerOperand<Region>& regions,
                const Scalars& scalars);
/// `cpu_version` lives as long as the stream. It runs in the stream's order, so what it throws
/// fails the stream.
void run_on_cpu(StreamState& stream, const ops::Implementation& cpu_version, const ops::Call& call,
                const std::string& reason);

/// Copies the outputs in too, since a named op may read them.
void run_on_dense_copies(const Stream& stream, const ops::Implementation& op,
                         const ops::Call& call);
/// Throws `unsupported` if the op declines the copies too, or they would be no different.
void run_or_give_dense_copies(const Stream& stream, const ops::Implementation& op,
                              const ops::Call& call);

}  // namespace backplane::detail
