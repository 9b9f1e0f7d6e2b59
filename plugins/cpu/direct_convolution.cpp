#include "direct_convolution.hpp"

#include <algorithm>
#include <vector>

#include "simd.hpp"
#include "thread_pool.hpp"

namespace backplane::cpu {
namespace {

using Part = sdk::Convolution::Part;

Matrix<const float> reading(Matrix<float> matrix) {
  return {matrix.data, matrix.row_stride, matrix.column_stride};
}
Matrix<const float> transposed(Matrix<float> matrix) {
  return {matrix.data, matrix.column_stride, matrix.row_stride};
}

/// A matrix of totals in f64, to which products are added in short chunks of their sums. In f32
/// the totals would lose digits, since there may be millions of terms.
struct Sums {
  Sums(std::int64_t rows, std::int64_t columns) : totals(rows * columns), part(totals.size()) {}

  /// Adds `a` times `b` to the m by n totals from `start` on, whose rows are `stride` apart.
  void add(std::int64_t start, std::int64_t stride, Matrix<const float> a, Matrix<const float> b,
           std::int64_t m, std::int64_t n, std::int64_t depth) {
    constexpr std::int64_t chunk = 512;
    for (std::int64_t k = 0; k < depth; k += chunk) {
      simd().f32.multiply({part.data(), n, 1}, a.from(0, k), b.from(k, 0), m, n,
                          std::min(chunk, depth - k), 1, 0);
      for (std::int64_t i = 0; i < m; ++i) {
        for (std::int64_t j = 0; j < n; ++j) totals[start + i * stride + j] += part[i * n + j];
      }
    }
  }

  std::vector<double> totals;
  std::vector<float> part;
};

class Direct {
 public:
  Direct(const sdk::Convolution& op, const Layout& weights, const Primitive::Pointers& operands)
      : window_(op.window),
        x_(op.operands[Part::x].shape),
        y_(op.operands[Part::y].shape),
        strides_(weights.strides),
        channels_(weights.shape[1]),
        filters_(weights.shape[0] / window_.groups) {
    for (std::size_t i = 0; i < data_.size(); ++i) data_[i] = reinterpret_cast<float*>(operands[i]);
  }

  /// Rows are counted through the whole batch.
  void output_row(std::int64_t row) const {
    Sums sums(y_[3], y_[1]);
    for (std::int64_t i = 0; data_[Part::bias] != nullptr && i < y_[3] * y_[1]; ++i)
      sums.totals[i] = data_[Part::bias][i % y_[1]];
    float* out = data_[Part::y] + row * y_[3] * y_[1];
    for (std::int64_t r = 0; r < window_.size[0]; ++r) {
      for_each_meeting(row / y_[2], row % y_[2], r, [&](const Meeting& at) {
        sums.add(at.y.data - out, at.y.row_stride, reading(at.x), transposed(at.w), at.pixels,
                 filters_, channels_);
      });
    }
    std::copy(sums.totals.begin(), sums.totals.end(), out);
  }

  void input_gradient_row(std::int64_t row) const {
    Sums sums(x_[3], x_[1]);
    float* out = data_[Part::x] + row * x_[3] * x_[1];
    for (std::int64_t r = 0; r < window_.size[0]; ++r) {
      const std::int64_t top = row % x_[2] + window_.padding[0] - r * window_.dilation[0];
      if (top < 0 || top % window_.stride[0] != 0 || top / window_.stride[0] >= y_[2]) continue;
      for_each_meeting(row / x_[2], top / window_.stride[0], r, [&](const Meeting& at) {
        sums.add(at.x.data - out, at.x.row_stride, reading(at.y), reading(at.w), at.pixels,
                 channels_, filters_);
      });
    }
    std::copy(sums.totals.begin(), sums.totals.end(), out);
  }

  /// The gradient of one tap, for the filters [first, first + count) of a group.
  void weight_gradient(std::int64_t group, std::int64_t r, std::int64_t s, std::int64_t first,
                       std::int64_t count) const {
    Sums sums(channels_, count);
    for (std::int64_t row = 0; row < y_[0] * y_[2]; ++row) {
      const Meeting at = meeting(row / y_[2], row % y_[2], group, r, s);
      if (at.pixels > 0)
        sums.add(0, count, transposed(at.x), reading(at.y.from(0, first)), channels_, count,
                 at.pixels);
    }
    const Matrix<float> out = tap(group, r, s);
    for (std::int64_t i = 0; i < std::ssize(sums.totals); ++i)
      *out.from(first + i % count, i / count).data = static_cast<float>(sums.totals[i]);
  }

  void bias_gradient() const {
    std::vector<double> sums(y_[1]);
    const float* end = data_[Part::y] + y_.product();
    for (const float* pixel = data_[Part::y]; pixel != end; pixel += y_[1]) {
      for (std::size_t k = 0; k < sums.size(); ++k) sums[k] += pixel[k];
    }
    std::copy(sums.begin(), sums.end(), data_[Part::bias]);
  }

 private:
  /// The pixels of one row of `y` at which one tap lies inside `x`, for one group.
  struct Meeting {
    Matrix<float> x, y;  ///< Pixels by channels.
    Matrix<float> w;     ///< Filters by channels.
    std::int64_t pixels;
  };

  Matrix<float> tap(std::int64_t group, std::int64_t r, std::int64_t s) const {
    return {data_[Part::w] + group * filters_ * strides_[0] + r * strides_[2] + s * strides_[3],
            strides_[0], strides_[1]};
  }

  Meeting meeting(std::int64_t image, std::int64_t y_row, std::int64_t group, std::int64_t r,
                  std::int64_t s) const {
    const std::int64_t row =
        y_row * window_.stride[0] - window_.padding[0] + r * window_.dilation[0];
    const std::int64_t stride = window_.stride[1];
    const std::int64_t shift = s * window_.dilation[1] - window_.padding[1];
    const auto first_from = [&](std::int64_t column) {
      return std::min((std::max<std::int64_t>(column - shift, 0) + stride - 1) / stride, y_[3]);
    };
    const std::int64_t first = first_from(0);
    const std::int64_t pixels = first_from(x_[3]) - first;
    if (row < 0 || row >= x_[2] || pixels <= 0) return {};
    const std::int64_t x_pixel = (image * x_[2] + row) * x_[3] + first * stride + shift;
    const std::int64_t y_pixel = (image * y_[2] + y_row) * y_[3] + first;
    return {{data_[Part::x] + x_pixel * x_[1] + group * channels_, stride * x_[1], 1},
            {data_[Part::y] + y_pixel * y_[1] + group * filters_, y_[1], 1},
            tap(group, r, s),
            pixels};
  }

  template <class Visit>
  void for_each_meeting(std::int64_t image, std::int64_t y_row, std::int64_t r,
                        const Visit& visit) const {
    for (std::int64_t s = 0; s < window_.size[1]; ++s) {
      for (std::int64_t group = 0; group < window_.groups; ++group) {
        if (const Meeting at = meeting(image, y_row, group, r, s); at.pixels > 0) visit(at);
      }
    }
  }

  sdk::Window window_;
  Dims x_, y_, strides_;
  std::int64_t channels_, filters_;  ///< Of one group.
  std::array<float*, 4> data_{};
};

}  // namespace

void convolve_directly(const sdk::Convolution& op, const Layout& weights, int threads,
                       const Primitive::Pointers& operands) {
  const Direct direct(op, weights, operands);
  const auto for_each = [&](std::int64_t count, const auto& body) {
    parallel_for(threads, count, op.operands[Part::y].count() * weights.shape[1] / (count + 1),
                 [&](std::int64_t begin, std::int64_t end) {
                   for (std::int64_t i = begin; i < end; ++i) body(i);
                 });
  };
  const Dims& written = op.operands[op.written].shape;
  if (op.written == Part::y)
    return for_each(written[0] * written[2], [&](std::int64_t row) { direct.output_row(row); });
  if (op.written == Part::x) {
    return for_each(written[0] * written[2],
                    [&](std::int64_t row) { direct.input_gradient_row(row); });
  }
  constexpr std::int64_t block = 32;
  const std::int64_t filters = written[0] / op.window.groups;
  const std::int64_t blocks = (filters + block - 1) / block;
  const std::int64_t taps = written[2] * written[3];
  for_each(op.window.groups * taps * blocks, [&](std::int64_t i) {
    const std::int64_t tap = i / blocks % taps;
    const std::int64_t first = i % blocks * block;
    direct.weight_gradient(i / blocks / taps, tap / written[3], tap % written[3], first,
                           std::min(block, filters - first));
  });
  if (op.has_bias) direct.bias_gradient();
}

}  // namespace backplane::cpu
