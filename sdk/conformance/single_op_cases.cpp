// Each op by itself, in one dense f32 call without options, so that a first kernel earns a pass.
#include <backplane/program.h>

#include <backplane/ops.hpp>
#include <deque>

#include "harness.hpp"
#include "reference.hpp"
#include "reference_primitives.hpp"
#include "support.hpp"

namespace backplane::conformance {
namespace {

using Arrays = std::vector<Array>;

/// The result of one of 1.0's ops on the inputs of its `Sample`, whose output has that shape.
Array result_of_sample(OpId id, const Dims& shape, const Arrays& in, const Bench& bench) {
  using namespace reference;
  const bool tf32 = bench.tensor_cores();
  const Window sliding{{3, 3}}, pooling{{2, 2}, {2, 2}};
  switch (id) {
    case OpId::fill: return array_of(DType::f32, shape, {1.5});
    case OpId::copy: return in[0];
    case OpId::gather_rows: return gather_rows(in[0], in[1]);
    case OpId::random_uniform: return Generator(bench.device.seed()).uniform(DType::f32, shape);
    case OpId::random_normal: return Generator(bench.device.seed()).normal(DType::f32, shape);
    case OpId::sum:
    case OpId::mean:
    case OpId::reduce_max:
    case OpId::reduce_min:
    case OpId::argmax: return reduce(id, in[0], {1}, true);
    case OpId::matmul: return matmul(in[0], in[1], {}, tf32);
    case OpId::conv2d: return conv2d(in[0], in[1], sliding, {}, tf32);
    case OpId::conv2d_backward_input:
      return conv2d_backward_input(shape, in[0], in[1], sliding, tf32);
    case OpId::conv2d_backward_weight:
      return conv2d_backward_weight(shape, in[0], in[1], sliding, tf32);
    case OpId::max_pool2d: return max_pool2d(in[0], pooling);
    case OpId::max_pool2d_backward: return max_pool2d_backward(in[0], in[1], pooling);
    case OpId::avg_pool2d: return avg_pool2d(in[0], pooling);
    case OpId::avg_pool2d_backward: return avg_pool2d_backward(shape, in[0], pooling);
    case OpId::softmax: return softmax(in[0], 1);
    case OpId::log_softmax: return log_softmax(in[0], 1);
    case OpId::layer_norm: return layer_norm(in[0], nullptr, nullptr, 1e-5);
    case OpId::softmax_cross_entropy: return cross_entropy(in[0], in[1]);
    default: return elementwise({id}, shape, in.front(), in.back());
  }
}

/// Runs an op's sample on those inputs, and compares.
void expect_sample(Bench& bench, const Sample& sample, const Arrays& inputs,
                   const Array& expected) {
  const ops::detail::Definition& op = ops::detail::definition(sample.name);
  const Tensor out = bench.output(expected.dtype, expected.shape);
  std::deque<Tensor> placed;
  std::vector<const Tensor*> operands;
  for (const Array& input : inputs) operands.push_back(&placed.emplace_back(bench.input(input)));
  auto given = sample.attributes;
  given["axes"] = {-1};
  given["kind"] = {BP_REDUCE_SUM};
  std::vector<ops::detail::Numbers> attributes;
  attributes.reserve(op.attributes.size());
  for (const ops::detail::Parameter& attribute : op.attributes)
    attributes.emplace_back(given[std::string(attribute.name)]);
  const ops::Scalar value = 1.5;
  ops::detail::run(bench.stream, op, std::array{&out}, operands,
                   {&value, sample.name == "fill" ? 1U : 0U}, attributes);
  bench.expect(std::string(sample.name), out, expected);
}

Arrays random_inputs(Bench& bench, const Sample& sample) {
  const double low = sample.name == "log" || sample.name == "sqrt" ? 0.1 : -2;
  Arrays inputs;
  for (const Layout& input : sample.inputs)
    inputs.push_back(is_floating(input.dtype) ? bench.random(input.dtype, input.shape, low, 2)
                                              : bench.integers(input.dtype, input.shape, 0, 7));
  return inputs;
}

void single_reduce(Bench& bench) {
  const Array x = bench.random(DType::f32, {8, 8});
  const Tensor out = bench.output(DType::f32, {8});
  ops::reduce(bench.stream, out, {bench.input(x)}, ops::Reduction::sum, {.axes = {1}});
  bench.expect("reduce", out, reference::fold(ops::Reduction::sum, x, {1}, DType::f32));
}

void single_map(Bench& bench) {
  const Array a = bench.random(DType::f32, {8, 8}), b = bench.random(DType::f32, {8, 8});
  const Tensor out = bench.output(DType::f32, a.shape);
  ops::map(bench.stream, {out}, {bench.input(a), bench.input(b)},
           Program([](const Value& x, const Value& y) { return x - y; }));
  bench.expect("map of a - b", out, reference::elementwise({OpId::sub}, a.shape, a, b));
}

void single_scan(Bench& bench) {
  const Array x = bench.random(DType::f32, {8, 8});
  expect_sample(bench, {"scan", DType::f32}, {x},
                reference::scan(ops::Reduction::sum, x, 1, DType::f32));
}

void single_sort(Bench& bench) {
  const Array x = bench.random(DType::f32, {8, 8});
  expect_sample(bench, {"sort", DType::f32}, {x}, reference::sort(x, 1, false, 8).first);
}

void single_scatter(Bench& bench) {
  const Arrays in = random_inputs(bench, {"scatter", DType::f32});
  const Array old = bench.random(DType::f32, in[1].shape);
  const Tensor out = bench.in_out(old);
  ops::scatter(bench.stream, out, bench.input(in[0]), bench.input(in[1]));
  bench.expect("scatter", out, reference::scatter(old, in[0], in[1], 1, ops::Combine::replace));
}

}  // namespace

// The later named ops have theirs beside their references.
void add_single_op_cases(std::vector<Case>& list) {
  for (std::size_t i = 0; i < op_table.size(); ++i) {
    const auto body = [i](const Opener& open, const bp_backend* /*table*/) {
      Bench bench(open());
      const Sample sample(op_table[i].name, DType::f32);
      const Arrays inputs = random_inputs(bench, sample);
      expect_sample(bench, sample, inputs,
                    result_of_sample(static_cast<OpId>(i), sample.output.shape, inputs, bench));
    };
    list.push_back({"Op." + std::string(op_table[i].name), body});
  }
  add_case(list, "Op.map", single_map);
  add_case(list, "Op.reduce", single_reduce);
  add_case(list, "Op.scan", single_scan);
  add_case(list, "Op.sort", single_sort);
  add_case(list, "Op.scatter", single_scatter);
}

}  // namespace backplane::conformance
