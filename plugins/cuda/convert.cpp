#include "convert.hpp"

namespace backplane::cuda {

Copier::Copier(CUDAContext& context, const sdk::Operand& dst, const sdk::Operand& src) {
  const std::int64_t width = std::min(pack_width(dst.dtype), pack_width(src.dtype));
  params_.walk = packed_walk_of(
      sdk::make_loop(sdk::Order::memory, dst.shape, dst.strides, src.strides), width, {&dst, &src});
  function_ = context.modules().find<CopyParams>(
      Module::data, typed_name(typed_name("copy", dst.dtype), src.dtype),
      items_of(params_.walk, width));
}

void Copier::operator()(cudaStream_t stream, void* dst, const void* src) const {
  CopyParams params = params_;
  params.out = dst;
  params.x = src;
  function_(stream, params);
}

Filler::Filler(CUDAContext& context, const sdk::Operand& out) {
  const std::int64_t width = pack_width(out.dtype);
  params_.walk =
      packed_walk_of(sdk::make_loop(sdk::Order::memory, out.shape, out.strides), width, {&out});
  function_ = context.modules().find<FillParams>(
      Module::data, "fill_" + std::to_string(size_of(out.dtype)), items_of(params_.walk, width));
}

void Filler::operator()(cudaStream_t stream, void* out, std::uint64_t bits) const {
  FillParams params = params_;
  params.out = out;
  params.bits = bits;
  function_(stream, params);
}

Staged::Staged(CUDAContext& context, const sdk::Operand& given, const Layout& wanted,
               bool is_output, sdk::ScratchPlan& scratch)
    : is_output_(is_output) {
  if (given.dtype == wanted.dtype && sdk::same_strides(given, wanted) &&
      given.alignment >= pack_bytes)
    return;
  const sdk::Operand copy{wanted, 256};
  copier_.emplace(context, is_output ? given : copy, is_output ? copy : given);
  offset_ = scratch.reserve(wanted.extent());
}

std::byte* Staged::begin(cudaStream_t stream, const bp_address& operand,
                         const bp_launch& launch) const {
  if (!copier_) return sdk::pointer(operand);
  std::byte* place = sdk::pointer(launch.scratch) + offset_;
  if (!is_output_) (*copier_)(stream, place, sdk::pointer(operand));
  return place;
}

void Staged::end(cudaStream_t stream, const bp_address& operand, const bp_launch& launch) const {
  if (copier_ && is_output_)
    (*copier_)(stream, sdk::pointer(operand), sdk::pointer(launch.scratch) + offset_);
}

}  // namespace backplane::cuda
