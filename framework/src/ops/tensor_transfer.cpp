#include "ops/tensor_transfer.hpp"

#include "core/layouts.hpp"
#include "ops/run.hpp"
#include "stream/transfer.hpp"
#include "stream/view_transfer.hpp"

namespace backplane::detail {
namespace {

/// A tensor's elements packed in device memory: the tensor itself if it is dense, or else a copy,
/// if the backend can make one.
class PackedTensor {
 public:
  PackedTensor(StreamState& stream, const Layout& layout, const Region& tensor)
      : stream_(stream), layout_(layout), tensor_(tensor) {
    if (layout.is_dense()) {
      region = tensor;
      return;
    }
    const Layout dense = dense_like(layout);
    const bool is_read = tensor.use == Use::read;
    if (is_read ? !copies_on_device(device_of(stream), dense, {}, layout, tensor)
                : !copies_on_device(device_of(stream), layout, tensor, dense, {}))
      return;
    copy_ = stream.allocate(dense.extent());
    region = Region{copy_.get(), 0, dense.extent(), tensor.use};
    if (is_read) run_copy(stream, dense, *region, layout, tensor);
  }

  void unpack() const {
    if (copy_) run_copy(stream_, layout_, tensor_, dense_like(layout_), *region);
  }

  std::optional<Region> region;

 private:
  StreamState& stream_;
  const Layout& layout_;
  const Region& tensor_;
  Ref<Block> copy_;
};

}  // namespace

void upload_tensor(StreamState& stream, const Layout& layout, const Region& dst, const void* src) {
  const PackedTensor packed(stream, layout, dst);
  if (!packed.region) return upload_view(stream, layout, dst, src);
  upload(stream, *packed.region, src);
  packed.unpack();
}

void upload_tensor(StreamState& stream, const Layout& layout, const Region& dst,
                   const Region& src) {
  const PackedTensor packed(stream, layout, dst);
  if (!packed.region)
    return copy_view(stream, CopyDirection::to_device, layout, dst, dense_strides(layout.shape),
                     src);
  copy(stream, CopyDirection::to_device, *packed.region, src);
  packed.unpack();
}

void download_tensor(StreamState& stream, void* dst, const Layout& layout, const Region& src) {
  const PackedTensor packed(stream, layout, src);
  if (!packed.region) return download_view(stream, dst, layout, src);
  download(stream, dst, *packed.region);
}

void download_tensor(StreamState& stream, const Region& dst, const Layout& layout,
                     const Region& src) {
  const PackedTensor packed(stream, layout, src);
  if (!packed.region)
    return copy_view(stream, CopyDirection::to_host, layout, src, dense_strides(layout.shape), dst);
  copy(stream, CopyDirection::to_host, dst, *packed.region);
}

}  // namespace backplane::detail
