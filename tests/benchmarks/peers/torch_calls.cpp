/// The cost of a call, beside libtorch's.
#include <ATen/Parallel.h>
#include <ATen/ops/add.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <benchmark/benchmark.h>
#include <torch/csrc/api/include/torch/version.h>

#include "comparison.hpp"

namespace {
thread_local std::int64_t heap_allocations = 0;
}

// Counts what goes through `new` too.
extern "C" void* __libc_malloc(std::size_t bytes);
extern "C" [[gnu::visibility("default")]] void* malloc(std::size_t bytes) noexcept {
  ++heap_allocations;
  return __libc_malloc(bytes);
}

namespace backplane::bench {
namespace {

Sides add_sides(int in_graph, bool as_program = false) {
  const Stream stream = cpu_stream();
  const Tensor a = random_tensor(stream, {16});
  const Tensor b = random_tensor(stream, {16});
  const Tensor out = stream.empty({16});
  const at::Tensor theirs = at::empty({16});
  const auto add = [=] { ops::add(stream, out, a, b); };
  Sides sides{repeat(add),
              {repeat([z = theirs, x = at::from_blob(data_of(a), {16}),
                       y = at::from_blob(data_of(b), {16})]() mutable { at::add_out(z, x, y); })},
              [=] {
                expect_close(stream.download<float>(out), {theirs.data_ptr<float>(), 16}, 0);
              }};
  if (as_program)
    sides.ours = repeat([=, sum = Program(math::add)] { ops::map(stream, {out}, {a, b}, sum); });
  if (in_graph == 0) return sides;
  const Graph graph = stream.record_graph([&] {
    for (int i = 0; i < in_graph; ++i) add();
  });
  sides.ours = repeat([graph] { graph.replay(); });
  sides.peer_work = 1.0 / in_graph;
  return sides;
}

const bool has_torch_calls = on_start([] {
  at::set_num_threads(threads);
  benchmark::AddCustomContext("pytorch_version", TORCH_VERSION);
  compare("call/add of 16 floats", [] { return add_sides(0); });
  compare("call/map of 16 floats", [] { return add_sides(0, true); });
  report("heap/allocations in 1000 adds", [] {
    const Side add = add_sides(0).ours;
    const std::int64_t at_first = heap_allocations;
    add(1);
    expect(heap_allocations > at_first, "the count misses the allocations of a first call");
    const std::int64_t before = heap_allocations;
    add(1000);
    return static_cast<double>(heap_allocations - before);
  });
  compare("graph/100 adds of 16 floats", [] { return add_sides(100); });
  for (const std::int64_t bytes : {256, 4 << 10, 64 << 10, 1 << 20, 4 << 20, 64 << 20}) {
    compare("allocate/" + std::to_string(bytes) + " bytes", [=] {
      const Stream stream = cpu_stream();
      return Sides{repeat([=] { stream.empty({bytes / 4}); }),
                   {repeat([=] { at::empty({bytes / 4}); })},
                   [=] {
                     expect(stream.device().memory_stats().backend_allocations == 1,
                            "the cache did not serve it");
                   }};
    });
  }
});

}  // namespace
}  // namespace backplane::bench
