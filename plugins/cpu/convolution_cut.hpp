/// Cuts a convolution into smaller convolutions, which threads can run without meeting.
#pragma once

#include <backplane/sdk/window.hpp>
#include <vector>

namespace backplane::cpu {

/// Each thread takes one slice of the channels, over one run of pieces of the images. No two write
/// the same element, except that the runs of a weight gradient each have a partial sum.
struct ConvolutionCut {
  struct Range {
    std::int64_t first, count;
  };
  /// The channels of `x` and of `y`.
  struct Slice {
    Range x, y;
    std::int64_t groups;
  };
  /// Whole images, or a band of rows of one.
  struct Piece {
    Range images, x_rows, y_rows;
    std::int64_t padding_above, padding_below;
  };

  /// `copies_images`: the kernel works on copies of its images, so a slice costs no further one.
  ConvolutionCut(const sdk::Convolution& op, int threads, bool copies_images, bool saves_scratch);

  std::vector<Slice> slices;
  std::vector<std::vector<Piece>> runs;
};

}  // namespace backplane::cpu
