/// Ops that are not standard: a vendor's, and those that a host registers.
#pragma once

#include <backplane/op_call.hpp>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace backplane::ops {

/// Whole numbers by name. Unlike scalars, they are part of what a kernel is prepared for.
using Attributes = std::map<std::string, std::vector<std::int64_t>>;

struct CallOptions {
  std::vector<Scalar> scalars{};
  Attributes attributes{};
};

namespace detail {
BACKPLANE_API void run(Target target, std::string_view name, std::span<const Tensor> outputs,
                       std::span<const Tensor> inputs, std::span<const Scalar> scalars,
                       const Attributes& attributes);
}  // namespace detail

/// Runs a vendor's op, such as "acme.fft". Such an op checks its own operands, and may read its
/// outputs. Throws `unsupported` if the device has no such op, or declines these operands.
inline void call(Target on, std::string_view name, const std::vector<Tensor>& outputs,
                 const std::vector<Tensor>& inputs, const CallOptions& options = {}) {
  detail::run(on, name, outputs, inputs, options.scalars, options.attributes);
}

}  // namespace backplane::ops
