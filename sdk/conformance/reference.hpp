/// The ops as naive loops in double precision. Each result carries the error that a backend is
/// allowed, in multiples of `step_error`. A null pointer leaves an optional operand out.
#pragma once

#include <array>
#include <backplane/op_table.hpp>
#include <cstdint>

#include "array.hpp"

namespace backplane::conformance::reference {

/// A number, and how far from it a backend may be.
struct Bounded {
  double value = 0;
  double error = 0;
};

/// The steps of error in a transcendental function: 5 units in the last place.
inline constexpr double function_steps = 10;

/// The steps of error in a sum of products, in any order, relative to the sum of their magnitudes:
/// the worst case for a short sum, and for a long one the probabilistic bound, which grows as the
/// root of its length.
double sum_steps(double terms);

/// A sum that knows its error.
struct Sum {
  void add(double term);
  double error(double step) const { return sum_steps(terms) * step * magnitude; }

  double value = 0;
  double magnitude = 0;
  double terms = 0;
};

// ---- Data ----

Array cast(const Array& x, DType dtype);
Array gather_rows(const Array& x, const Array& indices);

/// One block of Philox4x32-10.
std::array<std::uint32_t, 4> philox(std::array<std::uint32_t, 4> counter,
                                    std::array<std::uint32_t, 2> key);

/// A device's random sequence. Each draw takes the next blocks.
class Generator {
 public:
  explicit Generator(std::uint64_t seed) : seed_(seed) {}

  Array uniform(DType dtype, const Dims& shape, double low = 0, double high = 1);
  Array normal(DType dtype, const Dims& shape, double mean = 0, double stddev = 1);

 private:
  /// The fractions of as many whole blocks as `count` elements need.
  std::vector<double> fractions(DType dtype, std::size_t count);

  std::uint64_t seed_;
  std::uint64_t block_ = 0;
};

// ---- Element-wise ----

/// An element-wise op with its options.
struct Function {
  OpId id;
  double alpha = 1;
  double beta = 1;
  bool approximate = false;
};

/// One element. A unary op ignores `b`.
Bounded evaluate(const Function& function, double a, double b, double step);
Array elementwise(const Function& function, const Dims& shape, const Array& a, const Array& b);

// ---- Reductions and rows ----

/// The result keeps the reduced axes, with size 1, if `keep_axes`.
Array reduce(OpId id, const Array& x, const Dims& axes, bool keep_axes);
Array softmax(const Array& x, int axis);
Array log_softmax(const Array& x, int axis);
Array layer_norm(const Array& x, const Array* weight, const Array* bias, double epsilon);
Array cross_entropy(const Array& logits, const Array& labels);
Array cross_entropy_gradient(const Array& logits, const Array& labels, double scale);

// ---- Products and images ----

/// What follows a product: activation(alpha * product + beta * old + bias).
struct Epilogue {
  double alpha = 1;
  double beta = 0;
  const Array* old = nullptr;
  const Array* bias = nullptr;  ///< Broadcast to the output; [K] for a convolution.
  Activation activation = Activation::none;
};

Dims matmul_shape(const Dims& a, const Dims& b);
/// With `tf32`, here and below, an f32 product may keep only 11 bits of each factor.
Array matmul(const Array& a, const Array& b, const Epilogue& epilogue, bool tf32);

/// How a window slides over an image. Each pair is height and width.
struct Window {
  std::array<std::int64_t, 2> size{1, 1};
  std::array<std::int64_t, 2> stride{1, 1};
  std::array<std::int64_t, 2> padding{0, 0};
  std::array<std::int64_t, 2> dilation{1, 1};

  /// The shape that results from an image of shape `x`.
  Dims output_shape(const Dims& x, std::int64_t channels) const;
};

/// The number of groups follows from the shapes, in all three.
Array conv2d(const Array& x, const Array& w, const Window& window, const Epilogue& epilogue,
             bool tf32);
Array conv2d_backward_input(const Dims& x, const Array& dy, const Array& w, const Window& window,
                            bool tf32);
Array conv2d_backward_weight(const Dims& w, const Array& dy, const Array& x, const Window& window,
                             bool tf32);

Array max_pool2d(const Array& x, const Window& window);
Array max_pool2d_backward(const Array& dy, const Array& x, const Window& window);
Array avg_pool2d(const Array& x, const Window& window);
Array avg_pool2d_backward(const Dims& x, const Array& dy, const Window& window);

}  // namespace backplane::conformance::reference
