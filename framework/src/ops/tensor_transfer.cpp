/// Uploads and downloads tensors, whose elements the host has in row-major order.
#include <cstring>

#include "core/layouts.hpp"
#include "core/text.hpp"
#include "debug/clock.hpp"
#include "debug/validator.hpp"
#include "ops/plan.hpp"
#include "stream/transfer.hpp"

namespace backplane {
namespace {

using namespace detail;

/// The device's side of a transfer. A strided tensor goes through a dense copy if the backend can
/// make one, and otherwise run by run.
class Side {
 public:
  Side(const Stream& on, const Tensor& tensor, Use use)
      : stream(state_of(on)),
        layout(tensor.layout()),
        region(region_of(tensor, use)),
        tensor_(tensor),
        dense_(region) {
    DeviceState& device = stream.device();
    state_on(device, tensor.buffer(), "the tensor");
    if (layout.is_dense()) return;
    const Layout packed = dense_like(layout);
    if (use == Use::write && overlaps_itself(layout)) {
      refuse("cannot upload to a tensor whose elements share memory, with strides ",
             layout.strides);
    }
    by_runs = !(use == Use::write ? copies_natively(device, layout, region, packed, {})
                                  : copies_natively(device, packed, {}, layout, region));
  }

  std::uint64_t bytes() const { return layout.count() * size_of(layout.dtype); }

  /// Where the packed elements are, or are to be put.
  const Region& dense() {
    if (!layout.is_dense()) {
      block_ = stream.device().memory().allocate(bytes(), &stream);
      dense_ = {block_.get(), 0, bytes(), region.use};
      if (region.use == Use::read) run_copy(stream, dense_like(layout), dense_, layout, region);
    }
    return dense_;
  }
  void unpack() {
    if (block_) run_copy(stream, layout, region, dense_like(layout), dense_);
  }

  void check_elements(std::uint64_t count, DType dtype) const {
    if (dtype != layout.dtype || count != static_cast<std::uint64_t>(layout.count())) {
      refuse("the host has ", count, " elements of ", dtype, ", but the tensor of shape ",
             layout.shape, " has ", layout.count(), " of ", layout.dtype);
    }
  }
  Region host_region(const HostBuffer& buffer, Use use) const {
    const BufferState& state = state_on(stream.device(), buffer, "the host buffer");
    if (state.size != bytes()) {
      refuse("the host buffer has ", state.size, " bytes, but the tensor's elements have ",
             bytes());
    }
    return state.region(use);
  }

  /// `host` is null for ordinary memory.
  void validate_call(const HostBuffer* host) const {
    if (!stream.device().validates()) return;
    const bool uploads = region.use == Use::write;
    Touches touches{{tensor_, region.use, uploads ? "its destination" : "its source"}};
    if (host != nullptr)
      touches.emplace_back(state_of(*host), uploads ? Use::read : Use::write, "the host's side");
    validate(stream, cat(uploads ? "upload(" : "download(", layout.dtype, layout.shape, ")"),
             touches);
  }

  StreamState& stream;
  const Layout& layout;
  const Region region;
  bool by_runs = false;

 private:
  const Tensor& tensor_;
  Ref<Block> block_;
  Region dense_;
};

}  // namespace

void Stream::upload_elements(const Tensor& dst, const void* src, std::uint64_t count,
                             DType dtype) const {
  check_host_memory_allowed(state_of(*this));
  Side side(*this, dst, Use::write);
  side.check_elements(count, dtype);
  side.validate_call(nullptr);
  if (side.by_runs) {
    const Ref<Block> block = allocate_staging(side.stream, side.bytes());
    const Region packed{block.get(), 0, side.bytes()};
    std::memcpy(packed.host_pointer(), src, packed.bytes);
    return copy_by_runs(side.stream, CopyDirection::to_device, side.layout, side.region, packed);
  }
  detail::upload(side.stream, side.dense(), src);
  side.unpack();
}

void Stream::download_elements(void* dst, std::uint64_t count, DType dtype,
                               const Tensor& src) const {
  check_host_memory_allowed(state_of(*this));
  Side side(*this, src, Use::read);
  side.check_elements(count, dtype);
  side.validate_call(nullptr);
  std::vector<std::byte> span(side.by_runs ? side.region.bytes : 0);
  const HostWait wait(side.stream);
  detail::download(side.stream, side.by_runs ? span.data() : dst,
                   side.by_runs ? side.region : side.dense());
  if (!side.by_runs) return;
  auto* next = static_cast<std::byte*>(dst);
  for_each_run(side.layout, [&](std::uint64_t offset, std::uint64_t bytes) {
    std::memcpy(std::exchange(next, next + bytes), span.data() + offset, bytes);
  });
}

void Stream::upload(const Tensor& dst, const HostBuffer& src) const {
  Side side(*this, dst, Use::write);
  const Region packed = side.host_region(src, Use::read);
  side.validate_call(&src);
  if (side.by_runs)
    return copy_by_runs(side.stream, CopyDirection::to_device, side.layout, side.region, packed);
  detail::copy(side.stream, CopyDirection::to_device, side.dense(), packed);
  side.unpack();
}

void Stream::download(const HostBuffer& dst, const Tensor& src) const {
  Side side(*this, src, Use::read);
  const Region packed = side.host_region(dst, Use::write);
  side.validate_call(&dst);
  if (side.by_runs)
    return copy_by_runs(side.stream, CopyDirection::to_host, side.layout, side.region, packed);
  detail::copy(side.stream, CopyDirection::to_host, packed, side.dense());
}

}  // namespace backplane
