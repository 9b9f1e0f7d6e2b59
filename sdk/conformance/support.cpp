#include "support.hpp"

#include <backplane/block_format.hpp>
#include <map>

#include "port.hpp"

namespace backplane::conformance {

using ops::detail::Parameter;

ops::Routing route_of(const Device& device, const Sample& sample, std::int64_t spacing) {
  const auto spread = [&](Layout layout) {
    for (std::size_t axis = 0; axis < layout.rank(); ++axis) layout.strides[axis] *= spacing;
    return layout;
  };
  ops::Layouts inputs;
  for (const Layout& input : sample.inputs) inputs.emplace_back(spread(input));
  ops::CallOptions options;
  for (const auto& [name, values] : sample.attributes) options.attributes[name] = values;
  if (sample.name == "reduce" || sample.name == "scan") options.attributes["kind"] = {0};
  if (sample.reduces) options.attributes["axes"] = {-1};
  return ops::route_of(device, sample.name, {spread(sample.output)}, inputs, options);
}

std::vector<Feature> features_of(const bp_backend& table, const Device& device) {
  const DeviceInfo& info = device.info();
  const auto offers = [&](const char* name) { return device.extension(name) != nullptr; };
  const bp_backend calls = known_part(table);
  return {{"queues", calls.queue_create != nullptr},
          {"timed_fences", calls.fence_elapsed != nullptr},
          {"queue_import", calls.queue_import != nullptr},
          {"memset", calls.memset != nullptr},
          {"pinned_memory", calls.host_allocate != nullptr},
          {"memory_info", calls.memory_info != nullptr},
          {"peer_copy", calls.copy_peer != nullptr},
          {"memory_import", calls.memory_import != nullptr},
          {"ops", calls.prepare != nullptr},
          {"peer_access", calls.peer_enable != nullptr},
          {"modules", offers(BP_MODULES_EXTENSION)},
          {"capture", offers(BP_CAPTURE_EXTENSION)},
          {"parallel_for", offers(BP_PARALLEL_EXTENSION)},
          {"current_device", offers(BP_CURRENT_EXTENSION)},
          {"thread_idle", calls.thread_idle != nullptr},
          {"pointers", info.has_pointers},
          {"host_addressable", info.host_addressable},
          {"split_blocks", info.splits_blocks},
          {"thread_safe", info.thread_safe}};
}

Sample::Sample(std::string_view op, DType dtype) : name(op) {
  const ops::detail::Definition& definition = ops::detail::definition(op);
  for (const Parameter& attribute : definition.attributes) {
    if (attribute.name == "window") attributes = {{"window", {2, 2}}, {"stride", {2, 2}}};
    if (attribute.name == "format")
      attributes["format"] = {static_cast<std::int64_t>(BlockFormat::q8_0)};
    reduces = reduces || attribute.type == Parameter::Type::axes;
  }
  const auto dense = [](DType of, const Dims& shape) {
    return Layout{of, shape, dense_strides(shape)};
  };
  const Layout square = dense(dtype, {8, 8});
  const Layout indices = dense(DType::i32, {8});
  const Layout x = dense(dtype, {2, 8, 4, 4});
  const Layout w = dense(dtype, {8, 8, 3, 3});
  const Layout y = dense(dtype, {2, 8, 2, 2});
  const Layout numbers = dense(dtype, {8, 32});
  const Layout blocks = dense(DType::u8, {8, 34});
  const std::map<std::string_view, std::vector<Layout>> output_and_inputs{
      {"attention", {x, x, x, x}},
      {"quantized_matmul", {square, numbers, blocks}},
      {"dequantize", {numbers, blocks}},
      {"quantize", {blocks, numbers}},
      {"gather_rows", {square, square, indices}},
      {"scatter", {square, dense(DType::i32, {8, 8}), square}},
      {"conv2d", {y, x, w}},
      {"conv2d_backward_input", {x, y, w}},
      {"conv2d_backward_weight", {w, y, x}},
      {"max_pool2d", {y, x}},
      {"avg_pool2d", {y, x}},
      {"max_pool2d_backward", {x, y, x}},
      {"avg_pool2d_backward", {x, y}},
      {"softmax_cross_entropy", {dense(dtype, {8}), square, indices}}};
  if (const auto found = output_and_inputs.find(op); found != output_and_inputs.end()) {
    output = found->second[0];
    inputs.assign(found->second.begin() + 1, found->second.end());
    return;
  }
  const bool writes_positions = definition.outputs[0].type == Parameter::Type::positions;
  output = reduces ? dense(writes_positions ? DType::i64 : dtype, {8, 1}) : square;
  for (const Parameter& input : definition.inputs) {
    if (!input.is(Parameter::optional)) inputs.push_back(square);
  }
}

Routes routes_of(const Device& device, const Sample& sample) {
  const ops::Routing dense = route_of(device, sample, 1);
  const ops::Routing strided = route_of(device, sample, 2);
  return {dense.route, strided.route, dense.reason.empty() ? strided.reason : dense.reason};
}

}  // namespace backplane::conformance
