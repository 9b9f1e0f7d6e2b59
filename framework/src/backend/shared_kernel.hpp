#pragma once

#include <backplane/device_context.hpp>

#include "core/object.hpp"

namespace backplane::detail {

/// A backend's kernel, which is released when no cache or unfinished launch refers to it.
struct SharedKernel final : Object {
  explicit SharedKernel(std::unique_ptr<Kernel> prepared) : kernel(std::move(prepared)) {}

  /// It lies on another cache line than the count, which the submitting thread keeps changing.
  alignas(64) const std::unique_ptr<Kernel> kernel;
  /// The stream epoch that last took a reference, so that its further launches need not.
  std::atomic<std::uint64_t> kept_by{0};
};

}  // namespace backplane::detail
