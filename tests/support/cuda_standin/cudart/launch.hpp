/// What the driver's calls share. They are reached through cudaGetDriverEntryPointByVersion.
#pragma once

#include <cuda.h>

#include <optional>

#include "core/kernel.hpp"
#include "core/machine.hpp"

namespace cuda_standin {

inline constexpr std::uint32_t fatbin_magic = 0xBA55ED50;

/// A library's kernel has no device, and a module's function has.
struct Kernel : Object {
  static constexpr Kind kind = Kind::kernel;
  std::size_t dynamic_shared_limit() const {
    return opted_limit.value_or(default_shared_bytes - code->static_shared_bytes);
  }

  const KernelCode* code = nullptr;
  std::optional<std::size_t> opted_limit;
};

inline CUresult to_result(const Failure& failure) { return static_cast<CUresult>(failure.error); }

decltype(cuLaunchKernel) launch_by_driver;
/// One of the calls on modules and functions, or null if that version has none of that name.
void* module_entry_point(std::string_view symbol, unsigned version);

}  // namespace cuda_standin
