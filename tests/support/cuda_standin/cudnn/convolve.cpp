/// Convolution as one matrix product for each image and group, summed in f32.
#include <algorithm>
#include <vector>

#include "core/numeric.hpp"
#include "cudnn/problem.hpp"

namespace cuda_standin {
namespace {

using std::size_t;
using Floats = std::vector<float>;

constexpr std::ptrdiff_t in_padding = -1;

/// Calls `visit(position in packed NCHW order, index in the array)` for each element.
template <class Visit>
void for_each_element(const Array4& array, Visit visit) {
  const auto& [type, sizes, strides] = array;
  size_t position = 0;
  for (size_t n = 0; n < sizes[0]; ++n) {
    for (size_t c = 0; c < sizes[1]; ++c) {
      for (size_t h = 0; h < sizes[2]; ++h) {
        const size_t row = n * strides[0] + c * strides[1] + h * strides[2];
        for (size_t w = 0; w < sizes[3]; ++w) visit(position++, row + w * strides[3]);
      }
    }
  }
}

/// The values in packed NCHW order, or zeros if the array is the output.
Floats gather(const Array4& array, const void* data, bool is_output, bool tf32) {
  Floats values(array.count());
  if (is_output) return values;
  for_each_element(array, [&](size_t position, size_t index) {
    values[position] = static_cast<float>(load(array.type, data, index, tf32));
  });
  return values;
}

void scatter(const Floats& values, const Array4& array, const void* data, const Job& job) {
  for_each_element(array, [&](size_t position, size_t index) {
    blend(array.type, const_cast<void*>(data), index, job.alpha * values[position], job.beta);
  });
}

/// For each tap of a filter (rows) and output pixel (columns), the input element that they meet,
/// counted from the start of the image's group.
std::vector<std::ptrdiff_t> patch_offsets(const Problem& p) {
  const auto source = [&](int axis, size_t output, size_t tap) {
    if (p.window.flipped) tap = p.w.sizes[axis + 2] - 1 - tap;
    const size_t at =
        output * p.window.stride[axis] + tap * p.window.dilation[axis] - p.window.padding[axis];
    return at < p.x.sizes[axis + 2] ? static_cast<std::ptrdiff_t>(at) : in_padding;
  };
  std::vector<std::ptrdiff_t> offsets;
  for (size_t c = 0; c < p.w.sizes[1]; ++c) {
    for (size_t r = 0; r < p.w.sizes[2]; ++r) {
      for (size_t s = 0; s < p.w.sizes[3]; ++s) {
        for (size_t pixel = 0; pixel < p.y.sizes[2] * p.y.sizes[3]; ++pixel) {
          const auto row = source(0, pixel / p.y.sizes[3], r);
          const auto column = source(1, pixel % p.y.sizes[3], s);
          const bool inside = row != in_padding && column != in_padding;
          offsets.push_back(inside ? (c * p.x.sizes[2] + row) * p.x.sizes[3] + column : in_padding);
        }
      }
    }
  }
  return offsets;
}

/// Transposes each of the rows-by-columns matrices in `values`.
template <class T>
std::vector<T> transposed(const std::vector<T>& values, size_t rows, size_t columns) {
  std::vector<T> result(values.size());
  for (size_t first = 0; first < values.size(); first += rows * columns) {
    for (size_t row = 0; row < rows; ++row) {
      for (size_t column = 0; column < columns; ++column) {
        result[first + column * rows + row] = values[first + row * columns + column];
      }
    }
  }
  return result;
}

}  // namespace

void convolve(const Problem& p, const Job& job) {
  Floats x = gather(p.x, job.x, job.pass == Pass::backward_data, job.tf32);
  Floats w = gather(p.w, job.w, job.pass == Pass::backward_filter, job.tf32);
  Floats y = gather(p.y, job.y, job.pass == Pass::forward, job.tf32);

  const size_t groups = p.window.groups;
  const size_t slices = p.x.sizes[0] * groups;
  const size_t filters = p.w.sizes[0] / groups;
  const size_t taps = p.w.count() / p.w.sizes[0];
  const size_t pixels = p.y.sizes[2] * p.y.sizes[3];
  auto offsets = patch_offsets(p);
  if (job.pass == Pass::backward_data) w = transposed(w, filters, taps);
  if (job.pass == Pass::backward_filter) offsets = transposed(offsets, taps, pixels);

  Floats patches(offsets.size());
  for (size_t slice = 0; slice < slices; ++slice) {
    float* input = x.data() + slice * (x.size() / slices);
    float* output = y.data() + slice * filters * pixels;
    float* weights = w.data() + slice % groups * filters * taps;
    if (job.pass == Pass::backward_data) {
      std::fill(patches.begin(), patches.end(), 0.f);
      multiply_add(taps, pixels, filters, weights, output, patches.data(), job.sum_backwards);
      for (size_t i = 0; i < offsets.size(); ++i) {
        if (offsets[i] != in_padding) input[offsets[i]] += patches[i];
      }
      continue;
    }
    std::transform(offsets.begin(), offsets.end(), patches.begin(),
                   [&](auto offset) { return offset == in_padding ? 0.f : input[offset]; });
    if (job.pass == Pass::forward) {
      multiply_add(filters, pixels, taps, weights, patches.data(), output, job.sum_backwards);
    } else {
      multiply_add(filters, taps, pixels, output, patches.data(), weights, job.sum_backwards);
    }
  }

  switch (job.pass) {
    case Pass::forward: return scatter(y, p.y, job.y, job);
    case Pass::backward_data: return scatter(x, p.x, job.x, job);
    case Pass::backward_filter: return scatter(w, p.w, job.w, job);
  }
}

}  // namespace cuda_standin
