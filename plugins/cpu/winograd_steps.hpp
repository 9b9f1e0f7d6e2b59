/// The vector code that winograd.hpp is made of. Channels come in multiples of 16.
#pragma once

#include <array>

#include "matrix.hpp"

namespace backplane::cpu {

/// Channels-last f32 images, which are read or written in tiles that start two pixels apart.
struct TiledImages {
  std::int64_t height, width, channels;
  std::array<std::int64_t, 2> padding;  ///< How far above and to the left the first tile starts.
  std::int64_t down, across;            ///< The tiles of one image.
};

/// Some channels of some tiles, which are numbered through all the images.
struct TileRun {
  const TiledImages& images;
  std::int64_t first, count;
  std::int64_t first_channel, channels;
};

/// Dense matrices of one shape, one for each of the 16 places of a transformed tile.
struct Planes {
  float* at(std::int64_t plane) const { return data + plane * step; }

  float* data;
  std::int64_t step;
};

/// c = a b, or c += a b. `c` is dense, and its width is 1, 2 or 4 vectors, up to `widest`.
struct PlaneProduct {
  float* c;
  Matrix<const float> a;
  const float* b;
  std::int64_t b_stride;
  std::int64_t rows, width, depth;
  bool adds;
};

/// The planes of images have a row for each tile, and those of filters one for each channel.
/// Filters are [channel, tap, filter]. With `is_plain`, a step moves pixels and transforms nothing.
struct WinogradSteps {
  static constexpr std::int64_t most_channels = 4096;

  std::int64_t widest;
  void (*read_windows)(const Planes& to, const float* image, const TileRun& run, bool is_plain);
  /// False if some tap is, over all these filters, less than a sixteenth of another.
  bool (*read_filters)(const Planes& to, const float* taps, std::int64_t tap_step,
                       std::int64_t channels, std::int64_t width);
  /// False if it has transformed a sum that is not finite. `bias` may be null.
  bool (*write_tiles)(float* image, const Planes& sums, const TileRun& run, const float* bias,
                      bool rectifies, bool is_plain);
  void (*read_gradients)(const Planes& to, const float* image, const TileRun& run);
  /// False if a result is not finite.
  bool (*write_filters)(float* taps, const Planes& sums, std::int64_t channels, std::int64_t width);
  void (*multiply)(const PlaneProduct& op);
};

}  // namespace backplane::cpu
