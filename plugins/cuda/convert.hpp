/// Moves elements between dtypes and layouts. No operand here is empty.
#pragma once

#include <optional>

#include "kernels.hpp"

namespace backplane::cuda {

class Copier {
 public:
  Copier(CUDAContext& context, const sdk::Operand& dst, const sdk::Operand& src);
  void operator()(cudaStream_t stream, void* dst, const void* src) const;

 private:
  CopyParams params_{};
  GpuFunction<CopyParams> function_;
};

class Filler {
 public:
  Filler(CUDAContext& context, const sdk::Operand& out);
  /// `bits` are those of one element.
  void operator()(cudaStream_t stream, void* out, std::uint64_t bits) const;

 private:
  FillParams params_{};
  GpuFunction<FillParams> function_;
};

/// An operand as a library that needs one layout sees it: itself, or a copy in scratch memory.
class Staged {
 public:
  Staged(CUDAContext& context, const sdk::Operand& given, const Layout& wanted, bool is_output,
         sdk::ScratchPlan& scratch);

  /// Where the library finds it, or is to put it. An input is copied there.
  std::byte* begin(cudaStream_t stream, const bp_address& operand, const bp_launch& launch) const;
  /// An output is copied back.
  void end(cudaStream_t stream, const bp_address& operand, const bp_launch& launch) const;

 private:
  bool is_output_;
  std::optional<Copier> copier_;
  std::uint64_t offset_ = 0;
};

}  // namespace backplane::cuda
