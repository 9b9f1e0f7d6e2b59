#include "ops/tensor_transfer.hpp"

#include <cstring>

#include "core/layouts.hpp"
#include "ops/run.hpp"
#include "stream/transfer.hpp"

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
    if (is_read ? !copies_natively(device_of(stream), dense, {}, layout, tensor)
                : !copies_natively(device_of(stream), layout, tensor, dense, {}))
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
  if (!packed.region) {
    const std::uint64_t bytes = dense_like(layout).extent();
    const Ref<Block> block = stream.memory().allocate_staging(bytes);
    const Region staged{block.get(), 0, bytes};
    std::memcpy(staged.host_pointer(), src, bytes);
    return copy_by_runs(stream, CopyDirection::to_device, layout, dst, staged);
  }
  upload(stream, *packed.region, src);
  packed.unpack();
}

void upload_tensor(StreamState& stream, const Layout& layout, const Region& dst,
                   const Region& src) {
  const PackedTensor packed(stream, layout, dst);
  if (!packed.region) return copy_by_runs(stream, CopyDirection::to_device, layout, dst, src);
  copy(stream, CopyDirection::to_device, *packed.region, src);
  packed.unpack();
}

void download_tensor(StreamState& stream, void* dst, const Layout& layout, const Region& src) {
  const PackedTensor packed(stream, layout, src);
  if (packed.region) return download(stream, dst, *packed.region);
  std::vector<std::byte> span(src.bytes);
  download(stream, span.data(), src);
  auto* next = static_cast<std::byte*>(dst);
  for_each_run(layout, [&](std::uint64_t offset, std::uint64_t bytes) {
    std::memcpy(std::exchange(next, next + bytes), span.data() + offset, bytes);
  });
}

void download_tensor(StreamState& stream, const Region& dst, const Layout& layout,
                     const Region& src) {
  const PackedTensor packed(stream, layout, src);
  if (!packed.region) return copy_by_runs(stream, CopyDirection::to_host, layout, src, dst);
  copy(stream, CopyDirection::to_host, dst, *packed.region);
}

}  // namespace backplane::detail
