/// Memory and transfers.
#include <backplane/primitives/dtypes.hpp>

#include "c/arguments.hpp"

using namespace backplane;
using namespace backplane::detail::c;

namespace {

std::uint64_t bytes_of_elements(const Tensor& tensor) {
  return tensor.count() * size_of(tensor.dtype());
}

/// Calls `use` with the host's memory, as a span of the tensor's elements. They are only copied as
/// bytes, so they need not be aligned.
template <class Void, class Use>
void with_host_elements(Void* data, std::uint64_t bytes, const Tensor& tensor, const Use& use) {
  if (bytes != bytes_of_elements(tensor))
    detail::refuse("the tensor's elements take ", bytes_of_elements(tensor), " bytes, not ", bytes);
  primitives::with_type(tensor.dtype(), [&]<class T>(T /*example*/) {
    using Element = std::conditional_t<std::is_const_v<Void>, const T, T>;
    use(given_list(static_cast<Element*>(data), tensor.count(), "the host's memory"));
  });
}

HostBuffer part_for(const Tensor& tensor, bp_pinned pinned, std::uint64_t offset) {
  return given(pinned, "the pinned memory").buffer.slice(offset, bytes_of_elements(tensor));
}

}  // namespace

void bp_tensor_release(bp_tensor tensor) { delete tensor; }
void bp_pinned_release(bp_pinned pinned) { delete pinned; }

bp_code bp_tensor_empty(bp_stream stream, bp_dtype dtype, int32_t rank, const int64_t* shape,
                        bp_tensor* tensor, bp_error* error) {
  return guarded(error, [&] {
    hand_out(tensor, "tensor",
             stream_in(stream).empty(to_dims(shape, rank, "shape"), to_dtype(dtype)));
  });
}

bp_code bp_tensor_layout(bp_tensor tensor, bp_layout* layout, bp_error* error) {
  return guarded(error, [&] {
    const Layout& own = given(tensor, "the tensor").tensor.layout();
    bp_layout fields{0, from_dtype(own.dtype), static_cast<std::int32_t>(own.rank()), {}, {}};
    std::ranges::copy(own.shape, fields.shape);
    std::ranges::copy(own.strides, fields.strides);
    write_whole(given_struct(layout, "layout"), fields);
  });
}

bp_code bp_tensor_view(bp_tensor tensor, const bp_layout* layout, uint64_t offset, bp_tensor* view,
                       bp_error* error) {
  return guarded(error, [&] {
    const auto& [base, read_only] = given(tensor, "the tensor");
    const bp_layout& fields = read_whole(layout, "layout");
    const Layout wanted{to_dtype(fields.dtype), to_dims(fields.shape, fields.rank, "shape"),
                        to_dims(fields.strides, fields.rank, "strides")};
    if (offset > base.buffer().size() - base.offset())
      detail::refuse("the offset ", offset, " is past the end of the tensor's memory");
    hand_out(view, "view", Tensor(base.buffer(), wanted, base.offset() + offset), read_only);
  });
}

bp_code bp_tensor_constant(bp_stream stream, bp_tensor tensor, bp_tensor* constant,
                           bp_error* error) {
  return guarded(error, [&] {
    const auto& [base, read_only] = given(tensor, "the tensor");
    hand_out(constant, "constant", stream_in(stream).constant(base), read_only);
  });
}

bp_code bp_pinned_allocate(bp_device device, uint64_t bytes, bp_pinned* pinned, void** data,
                           bp_error* error) {
  return guarded(error, [&] {
    void*& address = given(data, "data");
    hand_out(pinned, "pinned", device_in(device).allocate_host(bytes));
    address = (*pinned)->buffer.data();
  });
}

bp_code bp_upload(bp_stream stream, bp_tensor dst, const void* src, uint64_t bytes,
                  bp_error* error) {
  return guarded(error, [&] {
    const Tensor& tensor = given(dst, "dst").to_write();
    with_host_elements(src, bytes, tensor,
                       [&](auto elements) { stream_in(stream).upload(tensor, elements); });
  });
}

bp_code bp_download(bp_stream stream, void* dst, uint64_t bytes, bp_tensor src, bp_error* error) {
  return guarded(error, [&] {
    const Tensor& tensor = given(src, "src").tensor;
    with_host_elements(dst, bytes, tensor,
                       [&](auto elements) { stream_in(stream).download(elements, tensor); });
  });
}

bp_code bp_upload_pinned(bp_stream stream, bp_tensor dst, bp_pinned src, uint64_t offset,
                         bp_error* error) {
  return guarded(error, [&] {
    const Tensor& tensor = given(dst, "dst").to_write();
    stream_in(stream).upload(tensor, part_for(tensor, src, offset));
  });
}

bp_code bp_download_pinned(bp_stream stream, bp_pinned dst, uint64_t offset, bp_tensor src,
                           bp_error* error) {
  return guarded(error, [&] {
    const Tensor& tensor = given(src, "src").tensor;
    stream_in(stream).download(part_for(tensor, dst, offset), tensor);
  });
}

bp_code bp_copy(bp_stream stream, bp_tensor dst, bp_tensor src, bp_error* error) {
  return guarded(error, [&] {
    const Tensor& to = given(dst, "dst").to_write();
    const Tensor& from = given(src, "src").tensor;
    if (to.dtype() != from.dtype() || to.shape() != from.shape() || !to.is_dense() ||
        !from.is_dense())
      detail::refuse(
          "bp_copy takes dense tensors of one shape and dtype; the op copy takes any, on one "
          "device");
    stream_in(stream).copy(to.memory(), from.memory());
  });
}
