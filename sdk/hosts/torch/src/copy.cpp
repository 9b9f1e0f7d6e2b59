/// Copies, casts and fills. A dtype that Backplane lacks moves as bytes.
#include <ATen/MemoryOverlap.h>
#include <ATen/native/Resize.h>
#include <c10/core/DeviceGuard.h>

#include "fallback.hpp"
#include "kernel.hpp"
#include "memory.hpp"
#include "structured.hpp"
#include "views.hpp"

namespace torch_backplane {
namespace {

/// Of a tensor without gaps.
bp::Buffer buffer_of(const Tensor& x) {
  const Place place = place_of(x.const_data_ptr());
  return place.buffer.slice(place.offset, x.nbytes());
}

/// The same memory as u8, with one more axis.
Tensor as_bytes(const Tensor& x) {
  const auto size = static_cast<std::int64_t>(x.itemsize());
  at::DimVector sizes(x.sizes()), strides(x.strides());
  for (std::int64_t& stride : strides) stride *= size;
  sizes.push_back(size);
  strides.push_back(1);
  return empty({0}, at::kByte).set_(x.storage(), x.storage_offset() * size, sizes, strides);
}

bool has_same_flags(const Tensor& a, const Tensor& b) {
  return a.is_conj() == b.is_conj() && a.is_neg() == b.is_neg();
}

void copy_anywhere(const Tensor& dst, const Tensor& src);

/// A tensor on the CPU whose bytes are what `like` would hold, if it had no gaps.
Tensor host_twin(const Tensor& like) {
  Tensor twin = at::empty_like(like, like.options().device(at::kCPU));
  twin._set_conj(like.is_conj());
  twin._set_neg(like.is_neg());
  return twin;
}

/// Whether the two can be copied as one run of bytes.
bool is_twin(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.sizes() == b.sizes() && has_same_flags(a, b) &&
         ((a.is_contiguous() && b.is_contiguous()) ||
          (a.strides() == b.strides() && a.is_non_overlapping_and_dense()));
}

/// `x`, or else new memory on the device, which lies as `host` does.
Tensor device_twin(const Tensor& x, const Tensor& host) {
  if (is_twin(x, host)) return x;
  Tensor twin = empty_strided(host.sizes(), host.strides(), host.scalar_type());
  twin._set_conj(host.is_conj());
  twin._set_neg(host.is_neg());
  return twin;
}

void upload(const Tensor& dst, const Tensor& src) {
  const Tensor host = is_twin(dst, src) ? src : host_twin(dst).copy_(src);
  const Tensor staged = device_twin(dst, host);
  current_stream().upload(
      buffer_of(staged),
      std::span(static_cast<const std::byte*>(host.const_data_ptr()), host.nbytes()));
  if (!staged.is_same(dst)) copy_anywhere(dst, staged);
}

void download(const Tensor& dst, const Tensor& src) {
  const Tensor host = is_twin(dst, src) ? dst : host_twin(src);
  const Tensor staged = device_twin(src, host);
  if (!staged.is_same(src)) copy_anywhere(staged, src);
  current_stream().download(
      std::span(static_cast<std::byte*>(host.mutable_data_ptr()), host.nbytes()),
      buffer_of(staged));
  if (!host.is_same(dst)) dst.copy_(host);
}

/// `x.cpu()` would first resolve a conjugate or negative view, with a copy.
Tensor on_host(const Tensor& x) {
  if (x.device().type() != device_type) return x.cpu();
  const c10::DeviceGuard guard(x.device());
  Tensor host = host_twin(x);
  download(host, x);
  return host;
}

void copy_on_device(const Tensor& dst, const Tensor& src) {
  const std::optional<bp::DType> to = known_dtype(dst.scalar_type());
  if (!to && dst.dtype() == src.dtype() && has_same_flags(dst, src))
    return copy_on_device(as_bytes(dst), as_bytes(src));
  if (!to || !known_dtype(src.scalar_type()) || !has_same_flags(dst, src)) {
    note_fallback("aten::copy_");
    return upload(dst, on_host(src));
  }
  if (src.is_floating_point() && !bp::is_floating(*to) && dst.itemsize() < 4 &&
      dst.scalar_type() != at::kBool) {
    // PyTorch wraps where Backplane saturates.
    return map_elements({dst}, {src},
                        traced([](const Value& x) { return math::astype(x, bp::DType::i64); }));
  }
  if (std::cmp_greater(dst.dim(), bp::max_rank))
    return map_elements({dst}, {src}, traced([](const Value& x) { return x; }));
  ops::copy(current_stream(), view(dst), view(apart_from(dst, src)));
}

/// `src` broadcasts to `dst`. One of them is on a device of Backplane's.
void copy_anywhere(const Tensor& dst, const Tensor& src) {
  if (dst.numel() == 0) return;
  const bool is_dst_here = dst.device().type() == device_type;
  const c10::DeviceGuard guard((is_dst_here ? dst : src).device());
  if (dst.device() == src.device()) return copy_on_device(dst, src);
  if (is_dst_here) return upload(dst, on_host(src));
  dst.is_cpu() ? download(dst, src) : void(dst.copy_(on_host(src)));
}

Tensor copy_from(const Tensor& src, const Tensor& dst, bool /*non_blocking*/) {
  TORCH_CHECK(at::is_expandable_to(src.sizes(), dst.sizes()), "The size of tensor a ", dst.sizes(),
              " must match the size of tensor b ", src.sizes(), " at each non-singleton dimension");
  at::assert_no_internal_overlap(dst);
  guarded([&] { copy_anywhere(dst, src); });
  return dst;
}

/// The fallback writes an op's `out=` with this.
Tensor copy_from_and_resize(const Tensor& src, const Tensor& dst) {
  if (dst.sizes() != src.sizes()) {
    dst.resize_(src.sizes());
    if (src.is_non_overlapping_and_dense()) dst.as_strided_(src.sizes(), src.strides());
  }
  return copy_from(src, dst, false);
}

at::Scalar read_scalar(const Tensor& self) {
  TORCH_CHECK(self.numel() > 0, "a tensor with no elements cannot be converted to a number");
  return self.as_strided({}, {}).cpu().item();
}

Tensor& fill(Tensor& self, const at::Scalar& value) {
  const c10::DeviceGuard guard(self.device());
  // This refuses a number that the dtype cannot hold, as on the CPU.
  const Tensor one = at::detail::scalar_tensor_static(value, self.scalar_type(), at::kCPU);
  if (self.numel() == 0) return self;
  // An expanded tensor may be filled.
  Tensor distinct = self;
  for (std::int64_t axis = self.dim(); axis-- > 0;) {
    if (self.stride(axis) == 0 || self.size(axis) == 1) distinct = distinct.select(axis, 0);
  }
  guarded([&] {
    if (!known_dtype(self.scalar_type())) return copy_anywhere(distinct, one.to(self.device()));
    if (self.is_floating_point() && std::cmp_less_equal(distinct.dim(), bp::max_rank))
      return ops::fill(current_stream(), view(distinct), one.item<double>());
    map_elements({distinct}, {one}, traced([](const Value& x) { return x; }));
  });
  return self;
}

Tensor& fill_with_tensor(Tensor& self, const Tensor& value) {
  TORCH_CHECK(value.dim() == 0, "fill_ only supports 0-dimension value tensor but got tensor with ",
              value.dim(), " dimensions.");
  return value.is_cpu() ? fill(self, value.item()) : self.copy_(value);
}

Tensor& zero(Tensor& self) { return fill(self, 0); }

void concatenate(const Outputs& out, at::TensorList parts, std::int64_t axis) {
  std::int64_t start = 0;
  for (const Tensor& part : parts) {
    if (part.numel() == 0) continue;
    copy_anywhere(out[0].narrow(axis, start, part.size(axis)), part);
    start += part.size(axis);
  }
}

}  // namespace

void define_copies() {
  torch::Library& library = aten_library();
  library.impl("_copy_from", TORCH_FN(copy_from));
  library.impl("_copy_from_and_resize", TORCH_FN(copy_from_and_resize));
  library.impl("_local_scalar_dense", TORCH_FN(read_scalar));
  library.impl("fill_.Scalar", TORCH_FN(fill));
  library.impl("fill_.Tensor", TORCH_FN(fill_with_tensor));
  library.impl("zero_", TORCH_FN(zero));
  define_structured<at::meta::structured_cat>("cat", concatenate);
  // Those keys would resolve a conjugate or negative view with a copy, and so call this for ever.
  for (const auto key : {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative}) {
    (new torch::Library(torch::Library::IMPL, "aten", key, __FILE__, __LINE__))
        ->impl("_copy_from", torch::CppFunction::makeFallthrough());
  }
}

}  // namespace torch_backplane
