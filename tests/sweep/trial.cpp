#include <algorithm>
#include <cmath>
#include <cstring>

#include "sweep.hpp"

namespace backplane::sweep {
namespace {

/// Calls `visit(index, place)` for each element in row-major order, with its place in the buffer.
template <class Visit>
void for_each_element(const Tensor& tensor, const Visit& visit) {
  std::array<std::int64_t, max_rank> index{};
  auto place = static_cast<std::int64_t>(tensor.offset() / sizeof(float));
  const Dims& shape = tensor.shape();
  const Dims& strides = tensor.strides();
  for (std::int64_t i = 0, count = tensor.count(); i < count; ++i) {
    visit(i, place);
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      place += strides[axis];
      if (++index[axis] < shape[axis]) break;
      place -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
}

}  // namespace

std::int64_t Trial::between(std::int64_t least, std::int64_t most) {
  return least + static_cast<std::int64_t>(random_() % (most - least + 1));
}

std::int64_t Trial::pick(std::initializer_list<std::int64_t> choices) {
  return choices.begin()[between(0, std::ssize(choices) - 1)];
}

std::int64_t Trial::size(std::initializer_list<std::int64_t> usual) {
  const std::int64_t chosen = pick(usual);
  return one_in(3) ? between(1, chosen + 2) : chosen;
}

Values Trial::integers(const Dims& shape, int most) {
  Values values(shape);
  std::uint64_t state = random_();
  for (double& value : values.data) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    value = static_cast<double>((state >> 32) * (2 * most + 1) >> 32) - most;
  }
  return values;
}

Tensor Trial::place(const Dims& shape, const Dims& inner_first, std::int64_t gap,
                    const Values* values, bool is_input) {
  Layout layout{DType::f32, shape, shape};
  std::int64_t step = 1;
  for (const std::int64_t axis : inner_first) {
    layout.strides[axis] = step;
    step = step * shape[axis] + std::exchange(gap, 0);
  }
  const std::uint64_t bytes = (layout.extent() + 63) / 64 * 64;
  const Tensor tensor(stream.allocate(bytes), layout, one_in(4) ? 0 : bytes - layout.extent());
  std::vector<float> memory(bytes / sizeof(float), std::nanf("7"));
  if (values != nullptr) {
    for_each_element(tensor, [&](std::int64_t i, std::int64_t at) {
      memory[at] = static_cast<float>(values->data[i]);
    });
  }
  stream.upload(tensor.buffer(), memory);
  describe((is_input ? " in " : " out ") + to_string(shape) + " by " + to_string(layout.strides));
  placed_.push_back({tensor, std::move(memory), is_input});
  return tensor;
}

Tensor Trial::input(const Values& values, const Dims& inner_first, std::int64_t gap) {
  return place(values.shape, inner_first, gap, &values, true);
}

Tensor Trial::output(const Dims& shape, const Dims& inner_first, std::int64_t gap,
                     const Values* before) {
  return place(shape, inner_first, gap, before, false);
}

Values Trial::result(const Tensor& out) {
  Values values(out.shape());
  for (const auto& [tensor, memory, is_input] : placed_) {
    if (!is_input && tensor.buffer() != out.buffer()) continue;
    std::vector<float> now(memory.size());
    stream.download(now, tensor.buffer());
    if (!is_input) {
      for_each_element(tensor, [&, &before = memory](std::int64_t i, std::int64_t at) {
        values.data[i] = std::exchange(now[at], before[at]);
      });
    }
    if (std::memcmp(now.data(), memory.data(), tensor.buffer().size()) != 0)
      throw std::runtime_error(is_input ? "it changed an input" : "it wrote outside its output");
  }
  return values;
}

Values project(const Values& values, std::size_t axis, const Values& weights) {
  const auto run = std::ssize(weights.data);
  Dims shape = values.shape;
  shape[axis] /= run;
  std::int64_t inner = 1;
  for (std::size_t i = axis + 1; i < shape.size(); ++i) inner *= shape[i];
  Values projected(shape);
  for (std::int64_t line = 0; line < std::ssize(values.data) / inner; ++line) {
    // No weight is 0, which would hide an element.
    const double weight = weights.data[line % run] + 0.5;
    for (std::int64_t i = 0; i < inner; ++i)
      projected.data[line / run * inner + i] += weight * values.data[line * inner + i];
  }
  return projected;
}

void expect_equal(const Values& got, const Values& expected, double tolerance) {
  for (std::size_t i = 0; i < expected.data.size(); ++i) {
    if (std::abs(got.data.at(i) - expected.data[i]) <= tolerance) continue;
    throw std::runtime_error("entry " + std::to_string(i) + " of " + to_string(expected.shape) +
                             " is " + std::to_string(got.data[i]) + ", and not " +
                             std::to_string(expected.data[i]));
  }
}

}  // namespace backplane::sweep
