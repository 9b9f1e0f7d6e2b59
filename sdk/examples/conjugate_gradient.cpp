// Solves Poisson's equation on a square grid by conjugate gradients, in f64. The matrix is a
// program that loads a point's neighbours, and an iteration is a graph whose numbers stay on the
// device. Usage: backplane-conjugate-gradient [DEVICE]
#include <backplane/backplane.hpp>
#include <iostream>

namespace bp = backplane;
namespace math = bp::math;
namespace ops = bp::ops;
using bp::Value;

namespace {

/// The five-point Laplacian, with 0 beyond the edges.
Value laplacian(const Value& u) {
  const auto at = [&](int down, int right) {
    return math::load(u, {math::index(0) + down, math::index(1) + right}, 0);
  };
  return 4 * u - at(-1, 0) - at(1, 0) - at(0, -1) - at(0, 1);
}

/// Gives the number of iterations.
int solve(const bp::Stream& stream, const bp::Tensor& x, const bp::Tensor& b) {
  const auto make = [&](const bp::Dims& shape) { return stream.empty(shape, bp::DType::f64); };
  const bp::Tensor residual = make(b.shape()), direction = make(b.shape()),
                   product = make(b.shape());
  const bp::Tensor norm = make({}), old_norm = make({}), curvature = make({});
  const auto dot = [&](const bp::Tensor& out, const bp::Tensor& u, const bp::Tensor& v) {
    ops::reduce(stream, out, {u, v}, ops::Reduction::sum, {.program = bp::Program(math::multiply)});
  };
  const bp::Program start([](const Value& given) { return std::tuple(0, given, given); });
  const bp::Program descend(
      [](const Value& u, const Value& r, const Value& d, const Value& ad, const Value& rr,
         const Value& dad) { return std::pair(u + rr / dad * d, r - rr / dad * ad); });
  const bp::Program turn([](const Value& r, const Value& d, const Value& rr, const Value& old) {
    return r + rr / old * d;
  });

  ops::map(stream, {x, residual, direction}, {b}, start);
  dot(norm, residual, residual);
  const bp::Graph iteration = stream.record_graph([&] {
    ops::map(stream, {product}, {direction}, bp::Program(laplacian));
    dot(curvature, direction, product);
    ops::map(stream, {x, residual}, {x, residual, direction, product, norm, curvature}, descend);
    ops::copy(stream, old_norm, norm);
    dot(norm, residual, residual);
    ops::map(stream, {direction}, {residual, direction, norm, old_norm}, turn);
  });
  int iterations = 0;
  const double enough = 1e-26 * stream.download<double>(norm)[0];
  for (; stream.download<double>(norm)[0] > enough; ++iterations) iteration.replay();
  return iterations;
}

}  // namespace

int main(int argc, char** argv) try {
  const bp::Stream stream = (argc > 1 ? bp::open(argv[1]) : bp::open()).stream();
  const auto grid = [&] { return stream.empty({64, 64}, bp::DType::f64); };
  const bp::Tensor wanted = grid(), b = grid(), x = grid();
  ops::random_uniform(stream, wanted, {.seed = 1});
  ops::map(stream, {b}, {wanted}, bp::Program(laplacian));
  const int iterations = solve(stream, x, b);

  const bp::Tensor error = stream.empty({}, bp::DType::f64);
  const bp::Program distance([](const Value& u, const Value& v) { return math::abs(u - v); });
  ops::reduce(stream, error, {x, wanted}, ops::Reduction::max, {.program = distance});
  std::cout << stream.device().id() << ": " << iterations << " iterations, largest error "
            << stream.download<double>(error)[0] << '\n';
} catch (const bp::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
