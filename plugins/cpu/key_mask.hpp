#pragma once

#include <algorithm>
#include <cstring>
#include <limits>

#include "convert.hpp"

namespace backplane::cpu {

/// The keys that one query sees. Those outside [first, end) are hidden, and the mask leaves those
/// in [first, plain_end) as they are.
struct SeenKeys {
  std::int64_t first, plain_end, end;
};

/// Reads the rows of attention's mask. Most of a row usually hides a key or does nothing.
class KeyMask {
 public:
  static constexpr float hidden = -std::numeric_limits<float>::infinity();

  explicit KeyMask(const Layout& mask)
      : is_bool_(mask.dtype == DType::boolean),
        size_(static_cast<std::int64_t>(size_of(mask.dtype))),
        stride_(mask.strides.back()),
        widen_(converter(DType::f32, mask.dtype)) {
    const Convert narrow = converter(mask.dtype, DType::f32);
    const float hides = is_bool_ ? 0 : hidden;
    const float leaves = is_bool_ ? 1 : 0;
    narrow(&hiding_, 1, &hides, 0, 8 / size_);
    narrow(&plain_, 1, &leaves, 0, 8 / size_);
  }

  const std::byte* row(const std::byte* data, std::int64_t offset) const {
    return data + offset * size_;
  }

  /// It compares eight bytes at a time, so it may leave a few keys more to `apply`.
  SeenKeys scan(const std::byte* row, std::int64_t keys) const {
    SeenKeys seen{0, 0, keys};
    if (stride_ != 1) return seen;
    const std::int64_t step = 8 / size_;
    const auto all_are = [&](std::int64_t key, const std::uint64_t& word) {
      return std::memcmp(row + key * size_, &word, sizeof(word)) == 0;
    };
    while (seen.end >= step && all_are(seen.end - step, hiding_)) seen.end -= step;
    while (seen.first + step <= seen.end && all_are(seen.first, hiding_)) seen.first += step;
    seen.plain_end = seen.first;
    while (seen.plain_end + step <= seen.end && all_are(seen.plain_end, plain_))
      seen.plain_end += step;
    return seen;
  }

  /// Masks the scores of the keys [begin, end), which are `step` apart.
  void apply(float* scores, std::int64_t step, const std::byte* row, std::int64_t begin,
             std::int64_t end) const {
    for (Tile<float> tile; begin < end; begin += tile_length) {
      const std::int64_t count = std::min(tile_length, end - begin);
      widen_(tile.data(), 1, row + begin * stride_ * size_, stride_, count);
      for (std::int64_t i = 0; i < count; ++i, scores += step)
        *scores = !is_bool_ ? *scores + tile[i] : tile[i] != 0 ? *scores : hidden;
    }
  }

 private:
  bool is_bool_;
  std::int64_t size_, stride_;
  Convert widen_;
  std::uint64_t hiding_ = 0, plain_ = 0;  ///< Eight bytes of such elements.
};

}  // namespace backplane::cpu
