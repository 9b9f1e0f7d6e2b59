/// The primitives on memory that the host can address. They need no compiler.
#pragma once

#include <backplane/primitives/host_map.hpp>
#include <backplane/primitives/host_reduce.hpp>
#include <backplane/primitives/host_scan.hpp>
#include <backplane/primitives/host_scatter.hpp>
#include <backplane/primitives/host_sort.hpp>

namespace backplane::primitives {

// Each kernel borrows `processor`.

inline std::unique_ptr<Kernel> host_kernel(const Processor& processor, const MapCall& call) {
  return std::make_unique<detail::HostMap>(processor, call);
}

inline std::unique_ptr<Kernel> host_kernel(const Processor& processor, const ReduceCall& call) {
  using detail::HostReduce;
  switch (call.accumulator) {
    case DType::f32: return std::make_unique<HostReduce<float>>(processor, call);
    case DType::f64: return std::make_unique<HostReduce<double>>(processor, call);
    case DType::i64: return std::make_unique<HostReduce<std::int64_t>>(processor, call);
    default: return std::make_unique<HostReduce<std::uint64_t>>(processor, call);
  }
}

inline std::unique_ptr<Kernel> host_kernel(const Processor& processor, const ScanCall& call) {
  using detail::HostScan;
  switch (accumulator_of(call.x.dtype, DType::f64)) {
    case DType::f64: return std::make_unique<HostScan<double>>(processor, call);
    case DType::i64: return std::make_unique<HostScan<std::int64_t>>(processor, call);
    default: return std::make_unique<HostScan<std::uint64_t>>(processor, call);
  }
}

inline std::unique_ptr<Kernel> host_kernel(const Processor& processor, const SortCall& call) {
  if (size_of(call.x.dtype) <= 4 && call.x.shape.back() <= INT32_MAX)
    return std::make_unique<detail::HostSort<std::uint32_t, std::uint64_t>>(processor, call);
  return std::make_unique<detail::HostSort<std::uint64_t, __uint128_t>>(processor, call);
}

inline std::unique_ptr<Kernel> host_kernel(const Processor& processor, const ScatterCall& call) {
  return std::make_unique<detail::HostScatter>(processor, call);
}

/// A kernel for `map`, `reduce`, `scan`, `sort` or `scatter`; null for any other op.
inline std::unique_ptr<Kernel> host_kernel(const Processor& processor, const bp_op& op) {
  const std::string_view name = op.name;
  if (name == "map") return host_kernel(processor, MapCall(op));
  if (name == "reduce") return host_kernel(processor, ReduceCall(op));
  if (name == "scan") return host_kernel(processor, ScanCall(op));
  if (name == "sort") return host_kernel(processor, SortCall(op));
  return name == "scatter" ? host_kernel(processor, ScatterCall(op)) : nullptr;
}

}  // namespace backplane::primitives
