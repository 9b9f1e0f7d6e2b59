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

/// Integers by name. Unlike scalars, they are part of what a kernel is prepared for.
using Attributes = std::map<std::string, std::vector<std::int64_t>>;

struct CallOptions {
  std::vector<Scalar> scalars{};
  Attributes attributes{};
};

/// What a host's op is called with. It borrows all of it for the call.
struct Call {
  std::string_view name;
  std::span<const Tensor> outputs, inputs;
  std::span<const Scalar> scalars;
  const Attributes& attributes;
};

/// Checks the operands, and queues the op's work on the stream. To decline, it throws `unsupported`
/// before it queues anything.
using Implementation = std::function<void(const Stream& stream, const Call& call)>;

namespace detail {
BACKPLANE_API void run(Target target, std::string_view name, std::span<const Tensor> outputs,
                       std::span<const Tensor> inputs, std::span<const Scalar> scalars,
                       const Attributes& attributes);
}  // namespace detail

/// Runs an op of `Registry::add_op`, or a vendor's, such as "acme.fft". It may read its outputs.
/// If it is declined or missing here, it gets dense copies, and then falls back to its own `cpu`
/// version. A query cannot foresee that a host's version will decline.
inline void call(Target on, std::string_view name, const std::vector<Tensor>& outputs,
                 const std::vector<Tensor>& inputs, const CallOptions& options = {}) {
  detail::run(on, name, outputs, inputs, options.scalars, options.attributes);
}

}  // namespace backplane::ops
