/// Attention, and the products that an f32 matrix kernel does not serve, beside PyTorch's.
#include <ATen/ops/dot.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include "torch_tensors.hpp"

namespace backplane::bench {
namespace {

Tensor random_in(const Stream& stream, DType dtype, const Dims& shape) {
  Tensor made = stream.empty(shape, dtype);
  ops::random_uniform(stream, made, {.low = -1});
  return made;
}

/// `theirs` returns its result.
template <class Ours, class Theirs>
Sides with_check(const Tensor& out, Ours ours, Theirs theirs) {
  const double tolerance = size_of(out.dtype()) == 2 ? 2e-2 : 2e-4;
  return {repeat(ours), {repeat(theirs)}, [=]() mutable {
            const at::Tensor got = Shared(out).theirs.to(at::kFloat);
            const at::Tensor expected = theirs().to(at::kFloat).contiguous();
            expect_close(span_of(got), span_of(expected), tolerance);
          }};
}

void add_product(DType dtype, std::int64_t m, std::int64_t k, std::int64_t n, bool is_transposed) {
  const std::string name = "products/" + std::string(to_string(dtype)) + " " + std::to_string(m) +
                           "x" + std::to_string(k) + "x" + std::to_string(n) +
                           (is_transposed ? ", b.T" : "");
  compare(name, [=] {
    const Stream stream = cpu_stream();
    const Shared a(random_in(stream, dtype, {m, k}));
    const Shared b(is_transposed ? random_in(stream, dtype, {n, k}).transpose()
                                 : random_in(stream, dtype, {k, n}));
    const Tensor out = stream.empty({m, n}, dtype);
    return with_check(
        out, [=] { ops::matmul(stream, out, a.ours, b.ours); },
        [=, z = at::empty_like(Shared(out).theirs)]() mutable {
          return at::mm_out(z, a.theirs, b.theirs);
        });
  });
}

void add_dot(DType dtype, std::int64_t length) {
  compare("products/" + std::string(to_string(dtype)) + " dot of " + std::to_string(length), [=] {
    const Stream stream = cpu_stream();
    const Shared a(random_in(stream, dtype, {length})), b(random_in(stream, dtype, {length}));
    const Tensor out = stream.empty({}, dtype);
    return with_check(
        out, [=] { ops::matmul(stream, out, a.ours, b.ours); },
        [=, z = at::empty_like(Shared(out).theirs)]() mutable {
          return at::dot_out(z, a.theirs, b.theirs);
        });
  });
}

struct Heads {
  const char* name;
  std::int64_t count, groups, depth;
  bool is_causal;
};

void add_attention(const Heads& heads, std::int64_t queries, std::int64_t keys) {
  const std::string what = queries == 1 ? " decodes after " : " reads ";
  compare(
      "attention/" + (heads.name + what) + std::to_string(keys),
      [=] {
        const Stream stream = cpu_stream();
        const Shared query(random_in(stream, DType::f32, {1, heads.count, queries, heads.depth}));
        const Shared key(random_in(stream, DType::f32, {1, heads.groups, keys, heads.depth}));
        const Shared value(random_in(stream, DType::f32, key.ours.shape()));
        const Tensor out = stream.empty(query.ours.shape());
        const bool is_causal = heads.is_causal && queries > 1;
        const ops::AttentionOptions options{.causal = is_causal ? ops::Causal::from_start
                                                                : ops::Causal::none};
        return with_check(
            out, [=] { ops::attention(stream, out, query.ours, key.ours, value.ours, options); },
            [=] {
              return at::scaled_dot_product_attention(query.theirs, key.theirs, value.theirs, {}, 0,
                                                      is_causal, {}, heads.groups != heads.count);
            });
      },
      queries > 1024 ? 7 : 15);
}

const bool has_torch_products = on_start([] {
  for (const DType dtype : {DType::bf16, DType::f16}) {
    add_product(dtype, 1, 576, 49152, true);
    add_product(dtype, 1, 768, 3072, true);
    add_product(dtype, 1, 768, 3072, false);
    add_product(dtype, 1, 4096, 4096, true);
  }
  for (const std::int64_t size : {64, 256, 1024}) add_product(DType::f64, size, size, size, false);
  add_product(DType::f64, 1024, 1024, 1024, true);
  for (const bool is_transposed : {false, true})
    add_product(DType::f64, 1, 2048, 2048, is_transposed);
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const std::int64_t length : {1 << 14, 1 << 20, 1 << 24}) add_dot(dtype, length);
  }
  for (const Heads& heads : {Heads{"SmolLM2", 9, 3, 64, true},
                             {"BERT", 12, 12, 64, false},
                             {"Llama 8B", 32, 8, 128, true}}) {
    for (const std::int64_t tokens : {128, 512, 4096}) {
      add_attention(heads, tokens, tokens);
      if (heads.is_causal) add_attention(heads, 1, tokens);
    }
  }
});

}  // namespace
}  // namespace backplane::bench
