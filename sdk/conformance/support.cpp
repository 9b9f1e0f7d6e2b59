#include "support.hpp"

#include "port.hpp"

namespace backplane::conformance {
namespace {

bool is_reduction(OpId id) { return id >= OpId::sum && id <= OpId::argmax; }

ops::Query ask(const Device& device, const Sample& sample, std::int64_t spacing) {
  const auto place = [&](Layout layout) {
    for (std::size_t axis = 0; axis < layout.rank(); ++axis) layout.strides[axis] *= spacing;
    return Tensor(device.stream().allocate(layout.extent()), layout);
  };
  const Tensor out = place(sample.output);
  Tensor in[2];
  for (std::size_t i = 0; i < sample.inputs.size(); ++i) in[i] = place(sample.inputs[i]);

  ops::Query query(device);
  const Dims last_axis{-1};
  const auto run = [&](std::initializer_list<ops::Scalar> scalars,
                       std::initializer_list<std::int64_t> attributes) {
    ops::detail::run(query, sample.id, {&out}, {&in[0], &in[1]}, scalars, attributes,
                     is_reduction(sample.id) ? &last_axis : nullptr);
  };
  const auto& scalars = spec_of(sample.id).scalars;
  if (sample.pools) {
    run({}, {2, 2, 2, 2});
  } else if (scalars[0].empty()) {
    run({}, {});
  } else if (scalars[1].empty()) {
    run({1}, {});
  } else {
    run({0, 1}, {});
  }
  return query;
}

}  // namespace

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

std::span<const DType> dtypes_of(OpId id) {
  if (id <= OpId::random_normal) return all_dtypes;
  if (id >= OpId::conv2d && id <= OpId::avg_pool2d_backward) return image_dtypes;
  return float_dtypes;
}

Sample::Sample(OpId op, DType dtype)
    : id(op), pools(op >= OpId::max_pool2d && op <= OpId::avg_pool2d_backward) {
  const auto dense = [](DType of, const Dims& shape) {
    return Layout{of, shape, dense_strides(shape)};
  };
  const Layout square = dense(dtype, {8, 8});
  const Layout indices = dense(DType::i32, {8});
  const Layout x = dense(dtype, {2, 8, 4, 4});
  const Layout w = dense(dtype, {8, 8, 3, 3});
  const Layout y = dense(dtype, {2, 8, 2, 2});
  const auto set = [&](const Layout& out, std::vector<Layout> in) {
    output = out;
    inputs = std::move(in);
  };
  switch (id) {
    case OpId::gather_rows: set(square, {square, indices}); return;
    case OpId::conv2d: set(y, {x, w}); return;
    case OpId::conv2d_backward_input: set(x, {y, w}); return;
    case OpId::conv2d_backward_weight: set(w, {y, x}); return;
    case OpId::max_pool2d:
    case OpId::avg_pool2d: set(y, {x}); return;
    case OpId::max_pool2d_backward: set(x, {y, x}); return;
    case OpId::avg_pool2d_backward: set(x, {y}); return;
    case OpId::softmax_cross_entropy: set(dense(dtype, {8}), {square, indices}); return;
    default: break;
  }
  output = is_reduction(id) ? dense(id == OpId::argmax ? DType::i64 : dtype, {8, 1}) : square;
  for (const std::string_view name : spec_of(id).inputs) {
    if (!name.empty() && !name.ends_with('?')) inputs.push_back(square);
  }
}

Routes routes_of(const Device& device, const Sample& sample) {
  const ops::Query dense = ask(device, sample, 1);
  const ops::Query strided = ask(device, sample, 2);
  return {dense.route, strided.route, dense.reason.empty() ? strided.reason : dense.reason};
}

}  // namespace backplane::conformance
