#include <latch>
#include <set>
#include <thread>

#include "toys.hpp"

namespace backplane::test {
namespace {

/// out += scalar * x, for dense tensors, through addresses.
void accumulate_on_cpu(const Stream& stream, const ops::Call& call) {
  if (call.scalars.empty()) throw Error(ErrorCode::invalid_argument, "it needs a factor");
  if (!call.outputs[0].is_dense() || !call.inputs[0].is_dense()) sdk::decline("only dense");
  auto* out = static_cast<float*>(stream.address(call.outputs[0], Use::read_write));
  const auto* x = static_cast<const float*>(stream.address(call.inputs[0], Use::read));
  for (std::int64_t i = 0; i < call.inputs[0].count(); ++i)
    out[i] += call.scalars[0].as<float>() * x[i];
}

TEST(NamedOp, RunsItsOwnBackendsVersionElseDenseCopiesElseItsCpuVersion) {
  Registry registry = toy_registry();
  registry.add_op("app.accumulate", "CPU", accumulate_on_cpu);
  registry.add_op("app.accumulate", "toy", [](const Stream& stream, const ops::Call& call) {
    if (call.scalars[0].as<int>() != 1) sdk::decline("the toy only adds");
    ops::add(stream, call.outputs[0], call.outputs[0], call.inputs[0]);
  });
  for (const auto& [name, fallbacks] : {std::pair{"cpu", 0U}, {"toy", 1U}, {"minimal", 2U}}) {
    const LogCapture log;
    const Stream stream = registry.open(name).stream(1);
    const Tensor all = upload(stream, {1, 2, 3, 4});
    const Tensor x = upload(stream, {10, 20});
    ops::call(stream, "app.accumulate", {all.slice(0, 0, 2)}, {x}, {.scalars = {1}});
    ops::call(stream, "app.accumulate", {all.slice(0, 1, 4, 2)}, {x}, {.scalars = {0.5}});
    EXPECT_THAT(stream.download<float>(all), ElementsAre(11, 27, 3, 14)) << name;
    EXPECT_EQ(stream.device().fallback_count(), fallbacks);
    EXPECT_THAT(log.lines,
                Contains(HasSubstr("app.accumulate runs on the CPU")).Times(fallbacks > 0 ? 1 : 0));
  }
}

TEST(NamedOp, AFallbackIsQueuedReplayedAndFailsOnlyItsOwnStream) {
  Registry registry = toy_registry("op_fallback = 'allow'");
  registry.add_op("app.accumulate", "cpu", accumulate_on_cpu);
  const Device device = registry.open("toy");
  const Stream stream = device.stream();
  const Tensor x = upload(stream, {1});
  const Graph graph =
      stream.record_graph([&] { ops::call(stream, "app.accumulate", {x}, {x}, {.scalars = {2}}); });
  Gate gate(stream);
  graph.replay();
  graph.replay();
  const Stream other = device.stream(1);
  const Tensor y = upload(other, {1});
  ops::call(other, "app.accumulate", {y}, {y});
  EXPECT_ERROR(other.synchronize(), invalid_argument, "it needs a factor");
  gate.open();
  EXPECT_THAT(stream.download<float>(x), ElementsAre(9));
}

TEST(NamedOp, DoesNotFallBackOnceItHasQueuedWork) {
  Registry registry = toy_registry("op_fallback = 'allow'");
  registry.add_op("app.accumulate", "cpu", accumulate_on_cpu);
  registry.add_op("app.accumulate", "toy", [](const Stream& stream, const ops::Call& call) {
    ops::add(stream, call.outputs[0], call.outputs[0], call.inputs[0]);
    stream.address(call.outputs[0], Use::read);
  });
  const Stream stream = registry.open("toy").stream();
  const Tensor x = upload(stream, {1});
  const auto call = [&] { ops::call(stream, "app.accumulate", {x}, {x}, {.scalars = {1}}); };
  EXPECT_ERROR(call(), failed, "a part of its work", "no pointers");
  EXPECT_ERROR(stream.record_graph(call), failed, "a part of its work");
  EXPECT_THAT(stream.download<float>(x), ElementsAre(2));
}

TEST(CrossDevice, LaterWorkOnTheSourcesStreamFollowsTheWholeCopy) {
  const Stream from = open_toy().stream();
  const Stream to = open("cpu").stream(1);
  const Tensor source = upload(from, {1});
  for (int round = 0; round < 50; ++round) {
    const Tensor target = upload(to.device().stream(0), {0});
    to.copy(target.memory(), source.memory());
    from.synchronize();
    EXPECT_THAT(to.device().stream(0).download<float>(target), ElementsAre(1));
  }
}

TEST(HostAllocator, OneThatThrowsCostsNoneOfTheLimit) {
  const Device device = open({.memory_limit = 8 << 20});
  int failures = 3;
  device.set_allocator(
      [&](std::uint64_t bytes) {
        if (failures-- > 0) throw std::runtime_error("not now");
        return std::aligned_alloc(64, bytes);
      },
      std::free);
  for (int i = 0; i < 3; ++i) EXPECT_ERROR(device.stream().allocate(3 << 20), failed, "not now");
  EXPECT_EQ(device.stream().allocate(8 << 20).size(), 8U << 20);
}

TEST(NamedOp, SaysWhyItCannotRun) {
  Registry registry = toy_registry("op_fallback = 'error'");
  registry.add_op("app.accumulate", "cpu", accumulate_on_cpu);
  const Stream stream = registry.open("toy").stream();
  const Tensor x = upload(stream, {1});
  EXPECT_ERROR(ops::call(stream, "app.accumulate", {x}, {x}), unsupported, "op_fallback");
  EXPECT_ERROR(ops::call(stream, "app.other", {x}, {x}), unsupported, "no cpu version");
  EXPECT_ERROR(ops::call(stream, "toy.other", {x}, {x}), unsupported, "it has no op toy.other");
  EXPECT_ERROR(ops::call(stream, "add", {x}, {x}), invalid_argument, "prefix");
  EXPECT_ERROR(ops::call(stream, "app.accumulate", {x}, {upload(open("cpu").stream(), {1})}),
               invalid_argument, "belongs to cpu:0");
  EXPECT_ERROR(registry.add_op("app.accumulate", "cpu", accumulate_on_cpu), invalid_argument,
               "already");
  EXPECT_ERROR(registry.add_op("app.a\nb", "cpu", accumulate_on_cpu), invalid_argument,
               "app.a\\nb");
  EXPECT_ERROR(registry.add_op("app.x", "gpu", accumulate_on_cpu), invalid_argument,
               "name of a backend");
  EXPECT_ERROR(registry.add_op("app.x", "cpu", nullptr), invalid_argument, "empty");
  ops::Query query(stream.device());
  ops::call(query, "app.accumulate", {x}, {x});
  EXPECT_EQ(query.route, ops::Route::refused);
}

/// Has "vendor.total": out[0] = the sum of five dense inputs' first elements, times `scale`.
class Vendor final : public MinimalBackend {
 public:
  using MinimalBackend::MinimalBackend;

  std::unique_ptr<Kernel> prepare(sdk::Op& op) override {
    struct Total final : Kernel {
      void launch(bp_queue, const bp_launch& launch) override {
        const auto at = [&](Address address) {
          return reinterpret_cast<float*>(owner->resolve(address, 4));
        };
        float sum = 0;
        for (int i = 0; i < 5; ++i) sum += *at(launch.inputs[i]);
        *at(launch.outputs[0]) = sum * scale;
      }
      Vendor* owner = nullptr;
      float scale = 1;
    };
    if (op.name() != "vendor.total" || !op.output().is_dense()) return nullptr;
    for (std::size_t i = 0; i < 5; ++i) op.input(i);
    auto kernel = std::make_unique<Total>();
    kernel->owner = this;
    kernel->scale = op.own_attribute("scale").value_or(std::vector<std::int64_t>{1}).at(0);
    ++prepared;
    return kernel;
  }
  static inline int prepared = 0;
};

TEST(NamedOp, AVendorsOpIsCachedByItsAttributesAndDeclinesWhatItDidNotRead) {
  Registry registry = toy_registry("op_fallback = 'allow'");
  const Stream stream = registry.open(registry.add(sdk::backend_table<Vendor>("vendor"))).stream();
  const Tensor out = upload(stream, {0, 7, 7});
  const std::vector<Tensor> inputs(5, upload(stream, {2}));
  for (const int scale : {1, 3, 3, 1}) {
    ops::call(stream, "vendor.total", {out}, inputs, {.attributes = {{"scale", {scale}}}});
    EXPECT_EQ(stream.download<float>(out)[0], 10 * scale);
  }
  EXPECT_EQ(Vendor::prepared, 2);
  ops::call(stream, "vendor.total", {out.slice(0, 0, 3, 2)}, inputs,
            {.attributes = {{"scale", {2}}}});
  EXPECT_THAT(stream.download<float>(out), ElementsAre(20, 7, 7));
  EXPECT_ERROR(ops::call(stream, "vendor.total", {out}, inputs, {.attributes = {{"shift", {1}}}}),
               unsupported, "attribute shift");
  EXPECT_ERROR(ops::call(stream, "vendor.total", {out}, inputs, {.scalars = {1}}), unsupported,
               "1 scalars");
  EXPECT_ERROR(ops::call(stream, "vendor.total", {out, out.slice(0, 1, 2)}, inputs),
               invalid_argument, "overlaps");
}

TEST(ParallelFor, UsesThePluginsThreadsAndNeverHangsOnABodyThatCallsBack) {
  const Stream stream = open({.backend = "cpu", .options = {{"threads", "2"}}}).stream();
  std::mutex mutex;
  std::set<std::thread::id> threads;
  std::latch both(2);  // Or the caller would take the part that a helper is slow to start.
  stream.parallel_for(2, {}, [&](auto, auto, auto) {
    both.arrive_and_wait();
    const std::lock_guard lock(mutex);
    threads.insert(std::this_thread::get_id());
  });
  stream.synchronize();
  EXPECT_EQ(threads.size(), 2U);

  const Tensor x = stream.empty({1 << 20});
  const Stream other = open("cpu").stream();
  const Tensor y = other.empty({1 << 20});
  for (const auto& call : std::vector<std::function<void()>>{[&] { stream.synchronize(); },
                                                             [&] { ops::fill(other, y, 1); }}) {
    stream.parallel_for(2, {writes(x)}, [&](auto, auto, auto) { call(); });
    EXPECT_ERROR(stream.synchronize(), invalid_argument, "cannot queue work or wait");
  }
  EXPECT_ERROR(stream.parallel_for(-1, {}, [](auto...) {}), invalid_argument, "negative");
  EXPECT_ERROR(stream.parallel_for(1, {reads(y)}, [](auto...) {}), invalid_argument,
               "another open");
  EXPECT_ERROR(open_toy().stream().parallel_for(1, {}, [](auto...) {}), unsupported,
               "load a module");
  EXPECT_ERROR(stream.device().load_module(CodeFormat::cuda_source, "x"), unsupported,
               "no modules");
}

TEST(CrossDevice, LargeCopiesAreOrderedAgainstBothStreamsInBoundedMemory) {
  const Registry registry = toy_registry("op_fallback = 'allow'\nbackend.toy.devices = 2");
  constexpr std::size_t bytes = (200 << 20) + 3;
  const Stream from = registry.open("toy:0").stream(1);
  const Stream to = registry.open("toy:1").stream(1);
  const Buffer source = from.allocate(bytes);
  const Buffer target = to.allocate(bytes);
  from.memset(source, 1);
  to.memset(target, 9);
  to.copy(target, source);
  from.memset(source, 2);
  EXPECT_LE(toy_counts().pinned_mib, 160);
  std::vector<std::uint8_t> result(bytes);
  to.download(result, target);
  EXPECT_TRUE(result == std::vector<std::uint8_t>(bytes, 1));
}

}  // namespace
}  // namespace backplane::test
