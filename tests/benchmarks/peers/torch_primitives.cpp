/// sort, top-k, scan, scatter and a gather beside PyTorch's, on many short rows and on one long
/// one.
#include <ATen/ops/cumsum.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/gather.h>
#include <ATen/ops/sort.h>
#include <ATen/ops/topk.h>

#include "torch_tensors.hpp"

namespace backplane::bench {
namespace {

struct Rows {
  explicit Rows(const Dims& shape)
      : x(random_tensor(s, shape)),
        out(s.empty(shape)),
        order(s.empty(shape, DType::i64)),
        places(s.empty(shape, DType::i64)) {
    ops::random_uniform(s, places.ours, {.high = static_cast<double>(shape.back())});
    ops::fill(s, out.ours, 0);
    values.zero_();
  }

  /// Each side has run as often as it needed to be timed, so the check runs each once more.
  template <class Ours, class Theirs>
  Sides sides(Ours ours, Theirs theirs, double tolerance = 0) const {
    const auto check = [ours, theirs, tolerance, self = *this]() mutable {
      self.out.theirs.zero_();
      self.values.zero_();
      ours();
      const at::Tensor expected = theirs().contiguous();
      const at::Tensor got = self.out.theirs.view({-1}).narrow(0, 0, expected.numel());
      expect_close(span_of(got), span_of(expected), tolerance);
    };
    return {repeat(ours), {repeat(theirs)}, check};
  }

  Stream s = cpu_stream();
  Shared x, out, order, places;
  at::Tensor values = at::empty_like(out.theirs);
  at::Tensor indices = at::empty_like(order.theirs);
};

Sides sort_sides(const Rows& r) {
  return r.sides(
      [r] { ops::sort(r.s, r.out.ours, r.order.ours, r.x.ours); },
      [t = r]() mutable {
        return std::get<0>(at::sort_out(t.values, t.indices, t.x.theirs, std::optional(true), -1));
      });
}

Sides top_k_sides(const Rows& r) {
  const std::int64_t rows = r.x.ours.shape()[0];
  const std::int64_t k = rows == 1 ? 50 : 8;
  const auto start = [&](const Tensor& all) {
    return Tensor(all.buffer(), {rows, k}, all.dtype());
  };
  return r.sides(
      [r, values = start(r.out.ours), indices = start(r.order.ours)] {
        ops::sort(r.s, values, indices, r.x.ours, {.descending = true});
      },
      [r, k, values = r.values.new_empty({rows, k}),
       indices = r.indices.new_empty({rows, k})]() mutable {
        return std::get<0>(at::topk_out(values, indices, r.x.theirs, k));
      });
}

Sides scan_sides(const Rows& r) {
  return r.sides([r] { ops::scan(r.s, r.out.ours, r.x.ours, ops::Reduction::sum); },
                 [t = r]() mutable { return at::cumsum_out(t.values, t.x.theirs, -1); }, 1e-6);
}

Sides scatter_sides(const Rows& r) {
  return r.sides([r] { ops::scatter(r.s, r.out.ours, r.places.ours, r.x.ours); },
                 [r] { return r.values.scatter_(-1, r.places.theirs, r.x.theirs); });
}

Sides scatter_add_sides(const Rows& r) {
  return r.sides(
      [r] {
        ops::scatter(r.s, r.out.ours, r.places.ours, r.x.ours, {.combine = ops::Combine::add});
      },
      [r] { return r.values.scatter_add_(-1, r.places.theirs, r.x.theirs); }, 1e-6);
}

Sides gather_sides(const Rows& r) {
  const Program gather([](const Value& table, const Value& at) {
    return math::load(table, {math::index(0), at});
  });
  return r.sides(
      [r, gather] {
        ops::map(r.s, {r.out.ours}, {r.x.ours, r.places.ours}, gather);
      },
      [t = r]() mutable { return at::gather_out(t.values, t.x.theirs, -1, t.places.theirs); });
}

const bool has_torch_primitives = on_start([] {
  for (const auto& [name, make] : {std::pair{"sort", &sort_sides},
                                   {"top-k", &top_k_sides},
                                   {"scan", &scan_sides},
                                   {"scatter", &scatter_sides},
                                   {"scatter add", &scatter_add_sides},
                                   {"gather", &gather_sides}}) {
    for (const Dims& shape : {Dims{65'536, 16}, Dims{16'384, 64}, Dims{1, 1 << 20}})
      compare(std::string("primitives/") + name + " " + to_string(shape),
              [shape, sides = make] { return sides(Rows(shape)); });
  }
});

}  // namespace
}  // namespace backplane::bench
