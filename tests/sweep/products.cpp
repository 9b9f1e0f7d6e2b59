#include "sweep.hpp"

namespace backplane::sweep {

bool try_product(Trial& trial) {
  const std::int64_t batch = trial.one_in(4) ? trial.between(2, 12) : 1;
  const auto side = [&] { return trial.size({1, 3, 8, 16, 64, 128, 384, 768, 1024, 3072, 50257}); };
  const std::int64_t m = side();
  const std::int64_t n = side();
  const std::int64_t k = side();
  if (static_cast<double>(batch * m * n * k) > trial.most_terms ||
      static_cast<double>(batch * std::max({m * n, m * k, k * n})) > trial.most_elements)
    return false;
  const auto alpha = static_cast<double>(trial.pick({1, 1, 1, 2, -1}));
  const auto beta = static_cast<double>(trial.pick({0, 0, 0, 1, -2}));
  const bool is_constant = trial.one_in(4);
  Trial::describe("matmul with alpha " + std::to_string(alpha) + ", beta " + std::to_string(beta) +
                  (is_constant ? " and a constant," : ","));

  Values a = trial.integers({1, batch, m, k});
  const Values b = trial.integers({1, trial.one_in(2) ? 1 : batch, k, n});
  const Values before = trial.integers({1, batch, m, n});
  const auto order = [&] { return trial.one_in(3) ? Dims{2, 3, 1, 0} : Dims{3, 2, 1, 0}; };
  const auto gap = [&] { return trial.pick({0, 0, 0, 1, 16}); };
  const auto input = [&](const Values& values) {
    const Dims axes = order();
    return trial.input(values, axes, gap());
  };
  const Tensor left = input(a);
  const Tensor right = input(b);
  const Dims axes = order();
  const Tensor out = trial.output(before.shape, axes, gap(), beta != 0 ? &before : nullptr);
  ops::matmul(trial.stream, out, left, is_constant ? trial.stream.constant(right) : right,
              {.alpha = alpha, .beta = beta});

  const Values weights = trial.integers({n}, 30);
  Values column = project(b, 3, weights);
  Values expected = project(before, 3, weights);
  for (std::int64_t i = 0; i < batch; ++i) {
    for (std::int64_t row = 0; row < m; ++row) {
      double& sum = expected.at(0, i, row, 0);
      sum *= beta;
      for (std::int64_t j = 0; j < k; ++j)
        sum += alpha * a.at(0, i, row, j) * column.at(0, i % b.shape[1], j, 0);
    }
  }
  expect_equal(project(trial.result(out), 3, weights), expected);
  return true;
}

}  // namespace backplane::sweep
