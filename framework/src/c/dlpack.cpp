/// Sharing memory with other libraries.
#include <backplane/dlpack_device.hpp>

#include "c/arguments.hpp"
#include "core/layouts.hpp"

/// As DLPack 1 lays it out, with its `DLTensor` spelt out. Debian 12's header is older.
struct DLManagedTensorVersioned {
  static constexpr std::uint64_t read_only = 1;

  std::uint32_t major, minor;
  void* manager;
  void (*deleter)(DLManagedTensorVersioned*);
  std::uint64_t flags;
  void* data;
  std::int32_t device_type, device_index;
  std::int32_t rank;
  bp_dtype dtype;
  const std::int64_t* shape;
  const std::int64_t* strides;  ///< Null if it is dense.
  std::uint64_t byte_offset;
};

using namespace backplane;
using namespace backplane::detail::c;

namespace {

using Managed = DLManagedTensorVersioned;

Managed* export_tensor(const Stream& stream, const bp_tensor_t& handle) {
  const Tensor& tensor = handle.tensor;
  const bool read_only = handle.read_only || !tensor.memory().is_writable();
  for (const Stream& user : tensor.buffer().streams()) {
    if (user != stream) stream.wait(user.record());
  }
  void* data = stream.address(tensor, read_only ? Use::read : Use::write);

  struct Export {
    Tensor tensor;
    Managed managed;
  };
  const auto [type, index] = detail::dlpack_device(tensor.device());
  auto* made = new Export{tensor, {}};
  made->managed = {1,
                   0,
                   made,
                   [](Managed* self) { delete static_cast<Export*>(self->manager); },
                   read_only ? Managed::read_only : 0,
                   data,
                   type,
                   index,
                   static_cast<std::int32_t>(tensor.rank()),
                   from_dtype(tensor.dtype()),
                   made->tensor.shape().data(),
                   made->tensor.strides().data(),
                   0};
  return &made->managed;
}

void import_tensor(const Device& device, Managed& managed, bp_tensor& result) {
  if (managed.major != 1)
    detail::fail(ErrorCode::unsupported, "the tensor is of DLPack ", managed.major, ", and not 1");
  if (detail::plain_dlpack_device({managed.device_type, managed.device_index}) !=
      detail::dlpack_device(device))
    detail::refuse(device.id(), " cannot share the memory of DLPack's device (",
                   managed.device_type, ", ", managed.device_index, ")");
  Layout layout{to_dtype(managed.dtype), to_dims(managed.shape, managed.rank, "the shape"), {}};
  detail::dense_bytes(layout.shape, layout.dtype);
  layout.strides = managed.strides != nullptr
                       ? to_dims(managed.strides, managed.rank, "the strides")
                       : dense_strides(layout.shape);
  for (std::size_t i = 0; i < layout.rank(); ++i) {
    if (layout.shape[i] == 1 || layout.count() == 0)
      layout.strides[i] = std::max<std::int64_t>(layout.strides[i], 0);
  }

  // The tensor stays the caller's until nothing more can fail.
  const std::shared_ptr<Managed*> owner(new Managed*(nullptr), [](Managed** taken) {
    if (*taken != nullptr && (*taken)->deleter != nullptr) (*taken)->deleter(*taken);
    delete taken;
  });
  void* start =
      managed.data != nullptr ? static_cast<char*>(managed.data) + managed.byte_offset : nullptr;
  result =
      new bp_tensor_t{Tensor(device.wrap(start, detail::checked_extent(layout), owner), layout),
                      (managed.flags & Managed::read_only) != 0};
  *owner = &managed;
}

}  // namespace

bp_code bp_tensor_to_dlpack(bp_stream stream, bp_tensor tensor, Managed** managed,
                            bp_error* error) {
  return guarded(error, [&] {
    Managed*& result = given(managed, "managed");
    result = export_tensor(stream_in(stream), given(tensor, "the tensor"));
  });
}

bp_code bp_tensor_from_dlpack(bp_device device, Managed* managed, bp_tensor* tensor,
                              bp_error* error) {
  return guarded(error, [&] {
    import_tensor(device_in(device), given(managed, "managed"), given(tensor, "tensor"));
  });
}
