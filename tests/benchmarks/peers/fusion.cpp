/// Programs beside loops that are fused by hand, on the same memory and as many threads.
#include "comparison.hpp"
#include "fused_loops.hpp"

namespace backplane::bench {
namespace {

/// Five tensors. A case writes the first, and may write the next two.
struct Operands {
  Operands(std::int64_t elements, int thread_count)
      : count(elements), shares(thread_count), s(cpu_stream(thread_count)) {
    for (std::size_t i = 0; i < t.size(); ++i) data[i] = data_of(t[i] = s.empty({count}));
    start_again();
  }

  void start_again() const {
    for (std::size_t i = 0; i < t.size(); ++i)
      ops::random_uniform(s, t[i], {.low = i == 2 ? 0.5 : -1, .seed = i});
  }

  /// `fused(first, count)` does a share.
  template <class Ours, class Fused>
  Sides sides(const Ours& ours, Fused fused) const {
    const auto theirs = [fused, each = count / shares, team = shares] {
#pragma omp parallel for num_threads(team) if (team > 1)
      for (int share = 0; share < team; ++share) fused(share * each, each);
    };
    const auto check = [ours, theirs, self = *this] {
      self.start_again();
      ours();
      const std::vector<float> got = self.s.download<float>(self.t[0]);
      self.start_again();
      theirs();
      expect_close(got, self.s.download<float>(self.t[0]), 1e-6);
    };
    return {repeat(ours), {repeat(theirs)}, check};
  }

  std::int64_t count;
  int shares;
  Stream s;
  std::array<Tensor, 5> t;
  std::array<float*, 5> data{};
};

Sides adamw_sides(const Operands& o) {
  constexpr AdamW n{0.999F, 0.9F, 0.99F, 1e-3F, 1.1F, 1e-8F};
  const Program adamw([](const Value& w, Value m, Value v, const Value& g, const Value& decay,
                         const Value& beta1, const Value& beta2, const Value& step,
                         const Value& correction, const Value& epsilon) {
    m = beta1 * m + (1 - beta1) * g;
    v = beta2 * v + (1 - beta2) * g * g;
    return std::tuple(w * decay - step * (m / (math::sqrt(v) * correction + epsilon)), m, v);
  });
  return o.sides(
      [=] {
        ops::map(o.s, {o.t[0], o.t[1], o.t[2]},
                 {o.t[0], o.t[1], o.t[2], o.t[3], n.decay, n.beta1, n.beta2, n.step, n.correction,
                  n.epsilon},
                 adamw);
      },
      [n, d = o.data](std::int64_t at, std::int64_t count) {
        fused_adamw(d[0] + at, d[1] + at, d[2] + at, d[3] + at, n, count);
      });
}

Sides swiglu_sides(const Operands& o) {
  const Program swiglu([](const Value& a, const Value& b) { return a * math::sigmoid(a) * b; });
  return o.sides(
      [=] {
        ops::map(o.s, {o.t[0]}, {o.t[1], o.t[2]}, swiglu);
      },
      [d = o.data](std::int64_t at, std::int64_t count) {
        fused_swiglu(d[0] + at, d[1] + at, d[2] + at, count);
      });
}

Sides weighted_sum_sides(const Operands& o) {
  static constexpr float w[] = {0.1F, 0.2F, 0.3F, 0.4F};
  const Program sum(8, [](std::span<const Value> in) {
    return std::vector{in[4] * in[0] + in[5] * in[1] + in[6] * in[2] + in[7] * in[3]};
  });
  return o.sides(
      [=] {
        ops::map(o.s, {o.t[0]}, {o.t[1], o.t[2], o.t[3], o.t[4], w[0], w[1], w[2], w[3]}, sum);
      },
      [d = o.data](std::int64_t at, std::int64_t count) {
        const float* const terms[] = {d[1] + at, d[2] + at, d[3] + at, d[4] + at};
        fused_weighted_sum(d[0] + at, terms, w, count);
      });
}

const bool has_fusion = on_start([] {
  for (const auto& [name, make] : {std::pair{"AdamW", &adamw_sides},
                                   {"SwiGLU", &swiglu_sides},
                                   {"weighted sum", &weighted_sum_sides}}) {
    for (const int kibi : {64, 8192}) {
      for (const int team : {1, threads}) {
        compare(std::string("fused/") + name + ", " + std::to_string(kibi) + " Ki, threads " +
                    std::to_string(team),
                [=, sides = make] { return sides(Operands(kibi << 10, team)); });
      }
    }
  }
});

}  // namespace
}  // namespace backplane::bench
