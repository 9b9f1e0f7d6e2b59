/// Making, viewing and resizing tensors. These take every dtype, since they move no element.
#include "views.hpp"

#include <ATen/EmptyTensor.h>
#include <ATen/NativeFunctions.h>
#include <ATen/native/Resize.h>
#include <c10/core/DeviceGuard.h>

#include "kernel.hpp"
#include "memory.hpp"

namespace torch_backplane {
namespace {

constexpr c10::DispatchKeySet own_keys(c10::DispatchKey::PrivateUse1);

void check_options(std::optional<at::Layout> layout, std::optional<bool> is_pinned) {
  TORCH_CHECK_NOT_IMPLEMENTED(layout.value_or(at::kStrided) == at::kStrided,
                              "backplane has only strided tensors");
  TORCH_CHECK(!is_pinned.value_or(false), "Only dense CPU tensors can be pinned");
}

Tensor empty_op(at::IntArrayRef sizes, std::optional<at::ScalarType> dtype,
                std::optional<at::Layout> layout, std::optional<at::Device> device,
                std::optional<bool> is_pinned, std::optional<at::MemoryFormat> format) {
  check_options(layout, is_pinned);
  const c10::OptionalDeviceGuard guard(device);
  return empty(sizes, c10::dtype_or_default(dtype), format);
}

Tensor empty_strided_op(at::IntArrayRef sizes, at::IntArrayRef strides,
                        std::optional<at::ScalarType> dtype, std::optional<at::Layout> layout,
                        std::optional<at::Device> device, std::optional<bool> is_pinned) {
  check_options(layout, is_pinned);
  const c10::OptionalDeviceGuard guard(device);
  return empty_strided(sizes, strides, c10::dtype_or_default(dtype));
}

/// Gives the tensor that layout, and its storage room for it.
void lay_out(const Tensor& self, at::IntArrayRef sizes, at::IntArrayRef strides) {
  if (c10::multiply_integers(sizes) > 0) {
    const std::size_t bytes =
        at::detail::computeStorageNbytes(sizes, strides, self.itemsize(), self.storage_offset());
    if (bytes > self.storage().nbytes()) resize_storage(self.storage(), bytes);
  }
  self.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
}

const Tensor& resize(const Tensor& self, at::IntArrayRef sizes,
                     std::optional<at::MemoryFormat> format) {
  at::detail::check_size_nonnegative(sizes);
  if (self.sizes() != sizes) lay_out(self, sizes, c10::contiguous_strides(sizes));
  TORCH_CHECK(format != at::MemoryFormat::Preserve, "Unsupported memory format Preserve");
  if (format) self.unsafeGetTensorImpl()->empty_tensor_restride(*format);
  return self;  // NOLINT(bugprone-return-const-ref-from-parameter): the op's own signature
}

Tensor& set_storage(Tensor& self, at::Storage storage, std::int64_t offset, at::IntArrayRef sizes,
                    at::IntArrayRef strides) {
  at::native::checkSetStorage(self, std::move(storage), offset, sizes, strides, false);
  self.unsafeGetTensorImpl()->set_storage_offset(offset);
  strides.empty() ? lay_out(self, sizes, c10::contiguous_strides(sizes))
                  : lay_out(self, sizes, strides);
  return self;
}

Tensor& set_empty(Tensor& self) { return self.set_(at::empty({0}, self.options())); }

/// Without this, `Module.to` would replace parameters in place of moving them, and so untie
/// weights that are shared.
bool is_dense_like(const Tensor& self, const Tensor& other) {
  const auto is_plain = [](const Tensor& x) {
    return (x.is_cpu() || x.is_cuda() || x.device().type() == device_type) &&
           x.layout() == at::kStrided && !x.is_quantized() && !x.is_nested();
  };
  return is_plain(self) && is_plain(other);
}

/// Backplane knows which streams use a buffer.
void record_stream(Tensor& /*self*/, at::Stream /*stream*/) {}

}  // namespace

Tensor empty(at::IntArrayRef sizes, at::ScalarType dtype, std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, device_allocator(), own_keys, dtype, format);
}

Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType dtype) {
  return at::detail::empty_strided_generic(sizes, strides, device_allocator(), own_keys, dtype);
}

void define_views() {
  torch::Library& library = aten_library();
  library.impl("empty.memory_format", TORCH_FN(empty_op));
  library.impl("empty_strided", TORCH_FN(empty_strided_op));
  library.impl("resize_", TORCH_FN(resize));
  library.impl("set_", TORCH_FN(set_empty));
  library.impl("set_.source_Storage", TORCH_FN(at::native::set_));
  library.impl("set_.source_Storage_storage_offset", TORCH_FN(set_storage));
  library.impl("set_.source_Tensor", TORCH_FN(at::native::set_tensor_));
  library.impl("is_set_to", TORCH_FN(at::native::is_set_to));
  library.impl("as_strided", TORCH_FN(at::native::as_strided_tensorimpl));
  library.impl("view", TORCH_FN(at::native::view));
  library.impl("_reshape_alias", TORCH_FN(at::native::_reshape_alias));
  library.impl("unfold", TORCH_FN(at::native::unfold));
  library.impl("view_as_real", TORCH_FN(at::native::view_as_real));
  library.impl("view_as_complex", TORCH_FN(at::native::view_as_complex));
  library.impl("record_stream", TORCH_FN(record_stream));
  for (const auto key : {c10::DispatchKey::PrivateUse1, c10::DispatchKey::AutogradPrivateUse1}) {
    (new torch::Library(torch::Library::IMPL, "aten", key, __FILE__, __LINE__))
        ->impl("_has_compatible_shallow_copy_type", TORCH_FN(is_dense_like));
  }
}

}  // namespace torch_backplane
