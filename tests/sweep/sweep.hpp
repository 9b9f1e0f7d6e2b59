/// A seeded sweep of products, convolutions and poolings at real sizes, to find the bugs of the
/// libraries behind a plugin. Operands are small integers, so every right result is exact.
#pragma once

#include <backplane/backplane.hpp>
#include <random>
#include <string>
#include <vector>

namespace backplane::sweep {

/// An operand's values on the host, in row-major order.
struct Values {
  explicit Values(const Dims& sizes) : shape(sizes), data(sizes.product()) {}
  double& at(std::int64_t a, std::int64_t b, std::int64_t c, std::int64_t d) {
    return data[((a * shape[1] + b) * shape[2] + c) * shape[3] + d];
  }

  Dims shape;
  std::vector<double> data;
};

/// One call of an op, drawn from a seed. It puts each operand at one end of an allocation of its
/// own, with NaN in every gap.
class Trial {
 public:
  /// No call has more than `most_terms` multiply-adds, and no operand more than `most_elements`.
  Trial(Stream on, std::uint64_t seed, double terms, double elements)
      : stream(std::move(on)), most_terms(terms), most_elements(elements), random_(seed) {}

  std::int64_t between(std::int64_t least, std::int64_t most);
  bool one_in(std::int64_t count) { return between(1, count) == 1; }
  std::int64_t pick(std::initializer_list<std::int64_t> choices);
  /// One of those that models have, or any up to the largest of them.
  std::int64_t size(std::initializer_list<std::int64_t> usual);
  Values integers(const Dims& shape, int most = 2);

  /// The axes lie in memory in the order `inner_first`, with `gap` elements after the innermost.
  Tensor input(const Values& values, const Dims& inner_first, std::int64_t gap = 0);
  /// It starts as `before`, or else as NaN.
  Tensor output(const Dims& shape, const Dims& inner_first, std::int64_t gap = 0,
                const Values* before = nullptr);
  /// Throws if the call has changed an input, or anything round the output.
  Values result(const Tensor& out);

  /// Adds to the text that names the call if it fails or crashes.
  static void describe(const std::string& text);

  const Stream stream;
  const double most_terms, most_elements;

 private:
  struct Placed {
    Tensor tensor;
    std::vector<float> memory;
    bool is_input;
  };
  Tensor place(const Dims& shape, const Dims& inner_first, std::int64_t gap, const Values* values,
               bool is_input);

  std::mt19937_64 random_;
  std::vector<Placed> placed_;
};

/// Adds up each run of `weights.size()` entries along `axis`, with those weights. Projecting a
/// result, and one factor, lets a check cover every element at a fraction of the op's cost.
Values project(const Values& values, std::size_t axis, const Values& weights);
/// Throws unless they are equal.
void expect_equal(const Values& got, const Values& expected, double tolerance = 0);

/// Each is false if it drew a call that is too large, and ran nothing.
bool try_product(Trial& trial);
bool try_convolution(Trial& trial);
/// The commonest window, which a backend may give to Winograd's method if there are many channels.
bool try_three_by_three(Trial& trial);
/// A small convolution with wide padding. Kernels have code of their own for each way in which
/// padding meets their tiles, and real sizes are too slow to try many of those ways.
bool try_border(Trial& trial);
bool try_pooling(Trial& trial);

}  // namespace backplane::sweep
