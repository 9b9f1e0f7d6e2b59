/// Moves elements between dtypes and layouts.
#pragma once

#include <array>
#include <backplane/half.hpp>
#include <backplane/sdk/loop.hpp>
#include <backplane/sdk/op.hpp>

namespace backplane::cpu {

/// Calls `visit` with a value of the C++ type of `dtype`, and declines one that 1.0 lacked.
template <class Visit>
auto with_type(DType dtype, const Visit& visit) {
  return primitives::with_type(dtype, [&]<class T>(T value) -> decltype(visit(0.0F)) {
    if constexpr (primitives::is_in_version_1_0(dtype_of<T>)) return visit(value);
    sdk::decline("only its primitives take that dtype");
  });
}

/// Casts `count` elements. Strides are in elements.
using Convert = void (*)(void* dst, std::int64_t dst_stride, const void* src,
                         std::int64_t src_stride, std::int64_t count);
Convert converter(DType to, DType from);

/// Element `index` of a vector of i32 or i64.
inline std::int64_t index_at(const Layout& vector, const std::byte* data, std::int64_t index) {
  const std::int64_t offset = index * vector.strides[0];
  return vector.dtype == DType::i32 ? reinterpret_cast<const std::int32_t*>(data)[offset]
                                    : reinterpret_cast<const std::int64_t*>(data)[offset];
}

/// Copies between two layouts of one shape, with a cast.
class Copier {
 public:
  Copier(const Layout& dst, const Layout& src);
  void operator()(int threads, void* dst, const void* src) const;
  /// On the calling thread.
  void copy_part(void* dst, const void* src, std::int64_t begin, std::int64_t end) const;

 private:
  void transpose_bands(void* dst, const void* src, std::int64_t begin, std::int64_t end) const;

  sdk::Loop<2> loop_;
  Convert convert_;
  std::int64_t dst_size_, src_size_;
  /// Whether the source's rows are the columns of the loop's two inner axes, with no cast.
  bool transposes_ = false;
};

/// The vector code works on contiguous runs of at most this many elements.
inline constexpr std::int64_t tile_length = 1024;
template <class T>
struct alignas(64) Tile : std::array<T, tile_length> {};

/// Shows runs of one operand as contiguous `T`s: in place if they are, else through a tile.
template <class T>
class RunAccess {
 public:
  RunAccess() = default;
  RunAccess(DType dtype, std::int64_t stride)
      : load_(converter(dtype_of<T>, dtype)),
        store_(converter(dtype, dtype_of<T>)),
        stride_(stride),
        size_(static_cast<std::int64_t>(size_of(dtype))),
        in_place_(dtype == dtype_of<T> && stride == 1) {}

  std::int64_t stride() const { return stride_; }
  bool is_in_place() const { return in_place_; }

  const T* read(const std::byte* data, std::int64_t offset, std::int64_t count,
                Tile<T>& tile) const {
    if (in_place_) return reinterpret_cast<const T*>(data) + offset;
    load_(tile.data(), 1, data + offset * size_, stride_, count);
    return tile.data();
  }
  /// Where to compute a run that `write` then stores.
  T* target(std::byte* data, std::int64_t offset, Tile<T>& tile) const {
    return in_place_ ? reinterpret_cast<T*>(data) + offset : tile.data();
  }
  void write(std::byte* data, std::int64_t offset, std::int64_t count, const T* values) const {
    std::byte* start = data + offset * size_;
    if (start != reinterpret_cast<const std::byte*>(values))
      store_(start, stride_, values, 1, count);
  }

 private:
  Convert load_ = nullptr, store_ = nullptr;
  std::int64_t stride_ = 0, size_ = 0;
  bool in_place_ = false;
};

/// An operand as code that needs one dtype and layout sees it: itself, or a copy in scratch memory.
class Staged {
 public:
  Staged(const Layout& given, const Layout& wanted, sdk::ScratchPlan& scratch);

  const Layout& layout() const { return wanted_; }
  /// Where the code finds it, or is to put it.
  std::byte* place(const bp_address& operand, const bp_launch& launch) const {
    return in_place_ ? sdk::pointer(operand) : sdk::pointer(launch.scratch) + offset_;
  }
  /// Fills that place, and returns it.
  std::byte* read(int threads, const bp_address& operand, const bp_launch& launch) const;
  void write_back(int threads, const bp_address& operand, const bp_launch& launch) const;

 private:
  Layout wanted_;
  bool in_place_;
  std::uint64_t offset_;
  Copier in_, out_;
};

}  // namespace backplane::cpu
