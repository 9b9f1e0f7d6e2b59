/// Moves the elements of a strided operand to and from contiguous tiles.
#pragma once

#include <backplane/primitives/processor.hpp>
#include <backplane/primitives/walk.hpp>

namespace backplane::primitives::detail {

/// The most elements that are worked on at a time. A program's tiles then stay in the L1 cache.
inline constexpr std::int64_t tile_length = 256;

struct alignas(64) Tile {
  template <class T>
  T* as() {
    return reinterpret_cast<T*>(bytes);
  }

  std::byte bytes[tile_length * 8];
};

/// Casts up to a tile of contiguous elements.
class Cast {
 public:
  Cast() = default;
  Cast(const Processor& processor, DType to, DType from) : first_(find(processor, to, from)) {
    if (first_ != nullptr) return;
    const DType between = accumulator_of(from, from);
    first_ = find(processor, between, from);
    second_ = find(processor, to, between);
  }

  /// Null if it takes two steps.
  static Step find(const Processor& processor, DType to, DType from) {
    const Step own = processor.cast(to, from);
    return own != nullptr ? own : direct_cast(to, from);
  }

  void operator()(void* out, const void* x, std::int64_t count) const {
    if (second_ == nullptr) return first_(out, x, x, x, count);
    Tile between;
    first_(&between, x, x, x, count);
    second_(out, &between, x, x, count);
  }

 private:
  Step first_ = nullptr, second_ = nullptr;
};

/// Sets `count` elements to the low bits of `bits`.
inline void fill(void* out, DType dtype, std::uint64_t bits, std::int64_t count) {
  with_bits(dtype,
            [&]<class T>(T) { std::fill_n(static_cast<T*>(out), count, static_cast<T>(bits)); });
}

/// Writes the offset of one operand of a walk at each position.
inline void write_offsets(std::int64_t* out, const Span& span, std::size_t operand) {
  const std::int64_t stride = span.inner_stride(operand);
  span.for_each_run(operand, [=](std::int64_t offset, std::int64_t done, std::int64_t length) {
    if (stride == 0) return static_cast<void>(std::fill_n(out + done, length, offset));
    for (std::int64_t i = 0; i < length; ++i, offset += stride) out[done + i] = offset;
  });
}

/// One operand of a walk, in memory.
class Strided {
 public:
  Strided() = default;
  Strided(const Walk& walk, std::size_t operand, DType dtype)
      : operand_(operand), dtype_(dtype), is_flat_(walk.is_flat(operand)) {}

  /// Where the span's elements lie, if they are contiguous there; else null.
  std::byte* in_place(std::byte* data, const Span& span) const {
    if (is_flat_) return data + span.first * size_of(dtype_);
    if (span.inner_stride(operand_) != 1 || !span.is_one_run()) return nullptr;
    return data + span.offset(operand_) * size_of(dtype_);
  }

  bool is_flat() const { return is_flat_; }

  /// Starts to bring the tile after the next into the cache, which then happens beside arithmetic.
  void prefetch(const std::byte* data, const Span& span) const {
    if (!is_flat_) return;
    const std::size_t size = size_of(dtype_);
    const std::byte* ahead = data + (span.first + 2 * tile_length) * size;
#pragma GCC unroll 4
    for (std::size_t at = 0; at < span.count * size; at += 64) __builtin_prefetch(ahead + at);
  }

  /// A bool becomes 0 or 1.
  void gather(void* tile, const std::byte* data, const Span& span) const {
    const std::int64_t stride = span.inner_stride(operand_);
    with_bits(dtype_, [&]<class T>(T) {
      span.for_each_run(operand_, [=](std::int64_t offset, std::int64_t done, std::int64_t length) {
        T* __restrict to = static_cast<T*>(tile) + done;
        const T* from = reinterpret_cast<const T*>(data) + offset;
        if (stride == 0) return static_cast<void>(std::fill_n(to, length, T{*from}));
        for (std::int64_t i = 0; i < length; ++i) to[i] = from[i * stride];
      });
    });
    if (dtype_ != DType::boolean) return;
    for (std::uint8_t& byte : std::span(static_cast<std::uint8_t*>(tile), span.count))
      byte = byte != 0 ? 1 : 0;
  }

  void spread(std::byte* data, const void* tile, const Span& span) const {
    const std::int64_t stride = span.inner_stride(operand_);
    with_bits(dtype_, [&]<class T>(T) {
      span.for_each_run(operand_, [=](std::int64_t offset, std::int64_t done, std::int64_t length) {
        T* __restrict to = reinterpret_cast<T*>(data) + offset;
        const T* from = static_cast<const T*>(tile) + done;
        for (std::int64_t i = 0; i < length; ++i) to[i * stride] = from[i];
      });
    });
  }

 private:
  std::size_t operand_ = 0;
  DType dtype_ = DType::f32;
  bool is_flat_ = false;
};

/// An input of a walk, seen as tiles of some dtype.
class Source {
 public:
  Source(const Processor& processor, const Walk& walk, std::size_t operand, DType dtype, DType as)
      : memory_(walk, operand, dtype),
        cast_(processor, as, dtype),
        casts_(as != dtype || dtype == DType::boolean) {}

  /// The span's elements, in place or in `tile`.
  const void* read(std::byte* data, const Span& span, Tile& tile) const {
    const void* place = memory_.in_place(data, span);
    if (place != nullptr && !casts_) return place;
    Tile gathered;
    if (place == nullptr) memory_.gather(casts_ ? &gathered : &tile, data, span);
    if (casts_) cast_(&tile, place != nullptr ? place : &gathered, span.count);
    return &tile;
  }

 private:
  Strided memory_;
  Cast cast_;
  bool casts_;
};

/// An output of a walk, written from tiles of some dtype.
class Sink {
 public:
  Sink(const Processor& processor, const Walk& walk, std::size_t operand, DType dtype, DType from)
      : memory_(walk, operand, dtype), cast_(processor, dtype, from) {}

  void write(std::byte* data, const Span& span, const void* values) const {
    if (std::byte* place = memory_.in_place(data, span)) return cast_(place, values, span.count);
    Tile narrowed;
    cast_(&narrowed, values, span.count);
    memory_.spread(data, &narrowed, span);
  }

 private:
  Strided memory_;
  Cast cast_;
};

}  // namespace backplane::primitives::detail
