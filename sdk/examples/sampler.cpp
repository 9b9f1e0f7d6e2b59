// Draws tokens from a language model's logits with top-k and top-p, all on the device.
// Usage: backplane-sampler [DEVICE]
#include <backplane/backplane.hpp>
#include <iostream>

namespace bp = backplane;
namespace math = bp::math;
namespace ops = bp::ops;
using bp::Value;

namespace {

/// One token for each row of `logits`: among the `k` likeliest, and of those the fewest that have a
/// chance of `p` together.
bp::Tensor sample(const bp::Stream& stream, const bp::Tensor& logits, std::int64_t k, double p) {
  const std::int64_t rows = logits.shape()[0];
  const bp::Tensor chances = stream.empty({rows, k});
  const bp::Tensor tokens = stream.empty({rows, k}, bp::DType::i64);
  ops::sort(stream, chances, tokens, logits, {.descending = true});
  ops::softmax(stream, chances, chances);
  ops::scan(stream, chances, chances, ops::Reduction::sum);

  // The nucleus ends with the first running sum that reaches p.
  static const bp::Program reaches([](const Value& sum, const Value& least) {
    return math::where(sum >= least || math::index(1) == math::size(1) - 1, sum, 2);
  });
  const bp::Tensor mass = stream.empty({rows, 1});
  ops::reduce(stream, mass, {chances, p}, ops::Reduction::min, {.program = reaches, .axes = {1}});

  // A token's rank is the number of running sums below a random point of that mass.
  static const bp::Program is_below(
      [](const Value& sum, const Value& all, const Value& share) { return sum < share * all; });
  const bp::Tensor shares = stream.empty({rows, 1});
  const bp::Tensor picks = stream.empty({rows}, bp::DType::i64);
  ops::random_uniform(stream, shares);
  ops::reduce(stream, picks, {chances, mass, shares}, ops::Reduction::sum,
              {.program = is_below, .axes = {1}});

  static const bp::Program pick([](const Value& table, const Value& rank) {
    return math::load(table, {math::index(0), rank});
  });
  ops::map(stream, {picks}, {tokens, picks}, pick);
  return picks;
}

}  // namespace

int main(int argc, char** argv) try {
  const bp::Device device = argc > 1 ? bp::open(argv[1]) : bp::open();
  const bp::Stream stream = device.stream();
  device.set_seed(1);
  const bp::Tensor logits = stream.empty({6});
  stream.upload(logits, std::vector<float>{0.1F, 0.4F, 0.02F, 0.25F, 0.03F, 0.2F});
  ops::log(stream, logits, logits);

  constexpr std::int64_t draws = 100'000;
  const bp::Tensor tokens = sample(stream, logits.broadcast({draws, 6}), 4, 0.8);

  const bp::Tensor counts = stream.empty({6}, bp::DType::i64);
  const bp::Tensor one = stream.empty({}, bp::DType::i64);
  ops::fill(stream, counts, 0);
  ops::fill(stream, one, 1);
  ops::scatter(stream, counts, tokens, one, {.combine = ops::Combine::add});
  std::cout << device.id() << ":";
  for (const std::int64_t count : stream.download<std::int64_t>(counts))
    std::cout << ' ' << static_cast<double>(count) / draws;
  std::cout << '\n';
} catch (const bp::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
