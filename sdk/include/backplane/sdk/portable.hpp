/// The six primitives as kernel source, for any device that has a C-like compiler. With them, every
/// op runs on the device. The two ops that a language model decodes with have kernels too.
/// portable/compiler.hpp says what the backend gives.
#pragma once

// GCC 12 wrongly finds an overlap where a string is added to one character (its bug 105651).
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wrestrict"
#endif
#include <backplane/sdk/portable/attention.hpp>
#include <backplane/sdk/portable/map.hpp>
#include <backplane/sdk/portable/matmul.hpp>
#include <backplane/sdk/portable/quantized.hpp>
#include <backplane/sdk/portable/reduce.hpp>
#include <backplane/sdk/portable/scan.hpp>
#include <backplane/sdk/portable/scatter.hpp>
#include <backplane/sdk/portable/sort.hpp>
#pragma GCC diagnostic pop

namespace backplane::sdk::portable {

/// Whether a product has so few sums, and such long ones, that threads should share each. Declining
/// it has the framework run it as a `reduce`, which does that.
inline bool has_few_long_sums(const Product& op) { return op.k > 2048 && op.m * op.n <= 256; }

/// A kernel for one of those ops; null for any other. It borrows `compiler`.
inline std::unique_ptr<Kernel> prepare(Compiler& compiler, Op& op) {
  using namespace portable::detail;
  const std::string_view name = op.name();
  if (name == "map")
    return std::make_unique<MapKernel>(compiler, primitives::MapCall(op.take_whole()));
  if (name == "reduce")
    return std::make_unique<ReduceKernel>(compiler, primitives::ReduceCall(op.take_whole()));
  if (name == "scan")
    return std::make_unique<ScanKernel>(compiler, primitives::ScanCall(op.take_whole()));
  if (name == "sort")
    return std::make_unique<SortKernel>(compiler, primitives::SortCall(op.take_whole()));
  if (name == "scatter")
    return std::make_unique<ScatterKernel>(compiler, primitives::ScatterCall(op.take_whole()));
  // With many rows, the decompositions of these two spend their time in a `matmul`.
  if (name == "attention") {
    const Attention attention(op);
    if (attention.queries > 16) decline("many queries are faster as products");
    return std::make_unique<AttentionKernel>(compiler, attention);
  }
  if (name == "quantized_matmul") {
    const QuantizedProduct product(op);
    if (!product.experts && product.out.count() > 8 * product.n)
      decline("many rows are faster on widened weights");
    if (product.weights.strides.back() != 1) decline("it takes only contiguous weights");
    return std::make_unique<QuantizedMatmulKernel>(compiler, product);
  }
  if (name != "matmul") return nullptr;
  op.is_mixed();
  const Product product(op);
  if (has_few_long_sums(product)) decline("a few long sums are faster as a reduce");
  return std::make_unique<MatmulKernel>(compiler, product);
}

}  // namespace backplane::sdk::portable
