/// Large element-wise ops and reductions, by the bytes that they read and write, beside memcpy.
#include <omp.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "comparison.hpp"

namespace backplane::bench {
namespace {

constexpr std::int64_t side_length = 4096;
constexpr std::int64_t large_count = 2 * side_length * side_length;

struct Streams {
  Stream stream = cpu_stream();
  Tensor out = random_tensor(stream, {2 * side_length, side_length});
  Tensor a = random_tensor(stream, out.shape());
  Tensor b = random_tensor(stream, out.shape());
  Tensor small = stream.empty({2 * side_length});
};

/// `passes` over that much memory; `expected` gives the first result from the inputs.
void add_streaming(const std::string& name, double passes, bool reduces, void (*op)(const Streams&),
                   double (*expected)(const float* a, const float* b)) {
  compare("bandwidth/" + name, [=] {
    const Streams s;
    const Side copy = repeat([to = data_of(s.out), from = data_of(s.a)] {
#pragma omp parallel for
      for (int i = 0; i < threads; ++i)
        std::memcpy(to + large_count / threads * i, from + large_count / threads * i,
                    large_count / threads * sizeof(float));
    });
    const auto check = [=] {
      op(s);
      const auto wanted = static_cast<float>(expected(data_of(s.a), data_of(s.b)));
      expect_close({data_of(reduces ? s.small : s.out), 1}, {&wanted, 1});
    };
    return Sides{repeat([=] { op(s); }), {copy}, check, 2 / passes};
  });
}

const bool has_bandwidth = on_start([] {
  using In = const float*;
  add_streaming(
      "fill", 1, false, [](const Streams& s) { ops::fill(s.stream, s.out, 3); },
      [](In, In) { return 3.0; });
  add_streaming(
      "copy", 2, false, [](const Streams& s) { ops::copy(s.stream, s.out, s.b); },
      [](In, In b) -> double { return *b; });
  add_streaming(
      "add", 3, false, [](const Streams& s) { ops::add(s.stream, s.out, s.a, s.b); },
      [](In a, In b) -> double { return *a + *b; });
  add_streaming(
      "add a row", 2, false,
      [](const Streams& s) { ops::add(s.stream, s.out, s.a, s.b.slice(0, 0, 1)); },
      [](In a, In b) -> double { return *a + *b; });
  add_streaming(
      "axpby", 3, false,
      [](const Streams& s) {
        ops::axpby(s.stream, s.out, s.a, s.b, {2, 3});
      },
      [](In a, In b) -> double { return 2 * *a + 3 * *b; });
  add_streaming(
      "relu", 2, false, [](const Streams& s) { ops::relu(s.stream, s.out, s.a); },
      [](In a, In) -> double { return std::max(*a, 0.0F); });
  add_streaming(
      "exp", 2, false, [](const Streams& s) { ops::exp(s.stream, s.out, s.a); },
      [](In a, In) -> double { return std::exp(*a); });
  add_streaming(
      "tanh", 2, false, [](const Streams& s) { ops::tanh(s.stream, s.out, s.a); },
      [](In a, In) -> double { return std::tanh(*a); });
  add_streaming(
      "gelu", 2, false, [](const Streams& s) { ops::gelu(s.stream, s.out, s.a); },
      [](In a, In) { return *a * std::erfc(*a / -std::sqrt(2.0)) / 2; });
  add_streaming(
      "sum", 1, true,
      [](const Streams& s) { ops::sum(s.stream, s.small.slice(0, 0, 1).reshape({}), s.a); },
      [](In a, In) { return std::accumulate(a, a + large_count, 0.0); });
  add_streaming(
      "max", 1, true,
      [](const Streams& s) { ops::max(s.stream, s.small.slice(0, 0, 1).reshape({}), s.a); },
      [](In a, In) -> double { return *std::max_element(a, a + large_count); });
  add_streaming(
      "sum of rows", 1, true,
      [](const Streams& s) { ops::sum(s.stream, s.small, s.a, {.axes = {1}}); },
      [](In a, In) { return std::accumulate(a, a + side_length, 0.0); });
  add_streaming(
      "sum of columns", 1, true,
      [](const Streams& s) {
        ops::sum(s.stream, s.small.slice(0, 0, side_length), s.a, {.axes = {0}});
      },
      [](In a, In) {
        double sum = 0;
        for (std::int64_t i = 0; i < large_count; i += side_length) sum += a[i];
        return sum;
      });
});

}  // namespace
}  // namespace backplane::bench
