#include "convert.hpp"

#include <backplane/sdk/numbers.hpp>
#include <cstring>

#include "simd.hpp"
#include "thread_pool.hpp"

namespace backplane::cpu {
namespace {

template <class To, class From>
void convert(void* dst, std::int64_t dst_stride, const void* src, std::int64_t src_stride,
             std::int64_t count) {
  // A host may have stored any byte in a bool.
  using Stored = std::conditional_t<std::is_same_v<From, bool>, std::uint8_t, From>;
  const auto cast = [](Stored value) { return sdk::cast<To>(static_cast<From>(value)); };
  auto* to = static_cast<To*>(dst);
  const auto* from = static_cast<const Stored*>(src);
  if (dst_stride == 1 && src_stride == 0) {
    std::array<To, 8 / sizeof(To)> word;
    word.fill(cast(*from));
    const auto words = count / std::ssize(word);
    simd().fill(dst, std::bit_cast<std::uint64_t>(word), words);
    std::fill(to + words * std::ssize(word), to + count, word[0]);
  } else if (dst_stride != 1 || src_stride != 1) {
    for (std::int64_t i = 0; i < count; ++i) to[i * dst_stride] = cast(from[i * src_stride]);
  } else if constexpr (std::is_same_v<To, Stored>) {
    std::memmove(to, from, count * sizeof(To));
  } else {
    static const CastRun vectorised = simd().cast_run_for(dtype_of<To>, dtype_of<From>);
    if (vectorised != nullptr) return vectorised(to, from, count);
    for (std::int64_t i = 0; i < count; ++i) to[i] = cast(from[i]);
  }
}

constexpr std::int64_t square = 16;

/// Leaves out the first `skipped` rows of the destination, which are another thread's.
template <class T>
void transpose_square(std::byte* dst, std::int64_t dst_stride, const std::byte* src,
                      std::int64_t src_stride, std::int64_t skipped) {
  std::array<std::array<T, square>, square> from;
  for (std::int64_t i = 0; i < square; ++i)
    std::memcpy(&from[i], src + i * src_stride * sizeof(T), sizeof(from[i]));
  for (std::int64_t i = skipped; i < square; ++i) {
    std::array<T, square> row;
    for (std::int64_t j = 0; j < square; ++j) row[j] = from[j][i];
    std::memcpy(dst + i * dst_stride * sizeof(T), &row, sizeof(row));
  }
}

/// The same for four bytes, by squares of 4 by 4 that any processor's vectors hold.
void transpose_words(std::byte* dst, std::int64_t dst_stride, const std::byte* src,
                     std::int64_t src_stride, std::int64_t skipped) {
  if (skipped > 0)
    return transpose_square<std::uint32_t>(dst, dst_stride, src, src_stride, skipped);
  using Four [[gnu::vector_size(16)]] = std::uint32_t;
  std::array<Four[square / 4], square> from;
  for (std::int64_t i = 0; i < square; ++i)
    std::memcpy(&from[i], src + i * src_stride * 4, sizeof(from[i]));
  for (std::int64_t row = 0; row < square; row += 4) {
    for (std::int64_t column = 0; column < square; column += 4) {
      Four part[4];
      for (int i = 0; i < 4; ++i) part[i] = from[column + i][row / 4];
      // Two rounds of interleaving transpose it.
      for (int round = 0; round < 2; ++round) {
        const Four mixed[] = {__builtin_shufflevector(part[0], part[2], 0, 4, 1, 5),
                              __builtin_shufflevector(part[0], part[2], 2, 6, 3, 7),
                              __builtin_shufflevector(part[1], part[3], 0, 4, 1, 5),
                              __builtin_shufflevector(part[1], part[3], 2, 6, 3, 7)};
        for (int i = 0; i < 4; ++i) part[i] = mixed[i];
      }
      for (int i = 0; i < 4; ++i)
        std::memcpy(dst + ((row + i) * dst_stride + column) * 4, &part[i], sizeof(Four));
    }
  }
}

/// `layout`, without the axes along which `like` repeats.
Layout distinct_part(Layout layout, const Layout& like) {
  for (std::size_t i = 0; i < layout.rank(); ++i) {
    if (like.strides[i] == 0) layout.shape[i] = std::min<std::int64_t>(layout.shape[i], 1);
  }
  return layout;
}

}  // namespace

Convert converter(DType to, DType from) {
  return with_type(to, [&]<class To>(To) {
    return with_type(from, []<class From>(From) -> Convert { return convert<To, From>; });
  });
}

Copier::Copier(const Layout& dst, const Layout& src)
    : loop_(sdk::make_loop(sdk::Order::memory, dst.shape, dst.strides, src.strides)),
      convert_(converter(dst.dtype, src.dtype)),
      dst_size_(static_cast<std::int64_t>(size_of(dst.dtype))),
      src_size_(static_cast<std::int64_t>(size_of(src.dtype))) {
  if (loop_.rank < 2) return;
  // A very short run, such as a 3 by 3 window, costs more to find than to copy. So the axis outside
  // it goes inside, where all of both stays in the cache.
  auto& outer = loop_.axes[loop_.rank - 2];
  if (loop_.inner().size < square && outer.size >= 2 * square && outer.size <= tile_length)
    std::swap(outer, loop_.axes[loop_.rank - 1]);
  if (dst.dtype != src.dtype || dst_size_ < 2) return;
  const auto& rows = loop_.axes[loop_.rank - 2];
  const auto& inner = loop_.inner();
  transposes_ = rows.strides[1] == 1 && inner.strides[0] == 1 && inner.strides[1] > 1 &&
                rows.size >= square && inner.size >= square;
}

/// A band is `square` rows of the destination. Squares are moved whole, so that each cache line of
/// either side is visited once; and a few bands together, so that the source is read in longer
/// runs.
void Copier::transpose_bands(void* dst, const void* src, std::int64_t begin,
                             std::int64_t end) const {
  const auto& rows = loop_.axes[loop_.rank - 2];
  const auto& inner = loop_.inner();
  const std::int64_t bands = (rows.size + square - 1) / square;
  const auto move = dst_size_ == 2   ? transpose_square<std::uint16_t>
                    : dst_size_ == 4 ? transpose_words
                                     : transpose_square<std::uint64_t>;
  const std::int64_t src_step = inner.strides[1] * src_size_;
  const bool is_far = rows.size * inner.size * src_size_ > 1 << 20;
  for (std::int64_t band = begin, together = 0; band < end; band += together) {
    const std::int64_t first = band % bands;
    together = std::min({std::int64_t{8}, end - band, bands - first});
    const auto at = loop_.offsets(band / bands * rows.size * inner.size);
    for (std::int64_t next = 0; next < inner.size; next += square) {
      // The last square of a row or a column overlaps the one before.
      const std::int64_t column = std::min(next, inner.size - square);
      for (std::int64_t top = first * square; top < (first + together) * square; top += square) {
        const std::int64_t row = std::min(top, rows.size - square);
        const auto* from =
            static_cast<const std::byte*>(src) + (at[1] + row) * src_size_ + column * src_step;
        for (std::int64_t i = square; is_far && i < 2 * square && column + i < inner.size; ++i)
          __builtin_prefetch(from + i * src_step, 0, 2);
        move(static_cast<std::byte*>(dst) + (at[0] + row * rows.strides[0] + column) * dst_size_,
             rows.strides[0], from, inner.strides[1], top - row);
      }
    }
  }
}

void Copier::copy_part(void* dst, const void* src, std::int64_t begin, std::int64_t end) const {
  const auto& strides = loop_.inner().strides;
  loop_.for_each_run(begin, end, end, [&](const auto& offsets, std::int64_t, std::int64_t length) {
    convert_(static_cast<std::byte*>(dst) + offsets[0] * dst_size_, strides[0],
             static_cast<const std::byte*>(src) + offsets[1] * src_size_, strides[1], length);
  });
}

void Copier::operator()(int threads, void* dst, const void* src) const {
  if (loop_.count == 0) return;
  if (loop_.rank == 1 && loop_.count <= tile_length)
    return convert_(dst, loop_.inner().strides[0], src, loop_.inner().strides[1], loop_.count);
  if (transposes_) {
    const std::int64_t rows = loop_.axes[loop_.rank - 2].size;
    const std::int64_t bands =
        loop_.count / loop_.inner().size / rows * ((rows + square - 1) / square);
    return parallel_for(
        threads, bands, 2 * square * loop_.inner().size,
        [&](std::int64_t begin, std::int64_t end) { transpose_bands(dst, src, begin, end); });
  }
  parallel_for(threads, loop_.count, 1,
               [&](std::int64_t begin, std::int64_t end) { copy_part(dst, src, begin, end); });
}

Staged::Staged(const Layout& given, const Layout& wanted, sdk::ScratchPlan& scratch)
    : wanted_(wanted),
      in_place_(given.dtype == wanted.dtype && sdk::same_strides(given, wanted)),
      offset_(scratch.reserve(in_place_ ? 0 : wanted.extent())),
      in_(distinct_part(wanted, wanted), given),
      out_(given, wanted) {}

std::byte* Staged::read(int threads, const bp_address& operand, const bp_launch& launch) const {
  if (!in_place_) in_(threads, place(operand, launch), sdk::pointer(operand));
  return place(operand, launch);
}

void Staged::write_back(int threads, const bp_address& operand, const bp_launch& launch) const {
  if (!in_place_) out_(threads, sdk::pointer(operand), place(operand, launch));
}

}  // namespace backplane::cpu
