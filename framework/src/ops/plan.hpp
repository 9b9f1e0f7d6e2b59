#pragma once

#include "ops/composite.hpp"
#include "stream/constant.hpp"

namespace backplane::detail {

/// How a device runs the calls that have one signature. It does not change once it is made.
struct Plan final : Object {
  Signature signature;  ///< Checked.
  ops::Route route = ops::Route::native;
  std::string reason;  ///< Why the backend declined the operands as they are.

  // The route `native`.
  Ref<SharedKernel> kernel;  ///< Null if there is nothing to compute.
  std::uint64_t scratch_bytes = 0;
  bool is_in_place = false;        ///< An output is also an input.
  std::vector<PackedForm> packed;  ///< Of each constant input that the kernel packs.

  // The routes `dense_copies` and `decomposed`.
  std::unique_ptr<const Composite> composite;

  // The route `cpu_fallback`, which runs a plan of the CPU's or a function of the host's.
  std::vector<std::optional<Layout>> staged;  ///< How each operand lies in host memory.
  Ref<Plan> on_cpu;
  const ops::Implementation* cpu_version = nullptr;

  /// The plan for the same call with nothing packed. It is made when it is first needed.
  mutable Ref<Plan> unpacked;
  mutable BriefMutex unpacked_mutex;

  std::atomic<bool> is_lent{false};  ///< See `PlanLoan`.
};

}  // namespace backplane::detail
