/// Runs an op that a device declines on the CPU backend, in the stream's order.
#include "ops/fallback.hpp"

#include "core/layouts.hpp"
#include "core/log.hpp"
#include "ops/plan_cache.hpp"
#include "stream/graph.hpp"
#include "stream/transfer.hpp"

namespace backplane::detail {
namespace {

void warn_of_fallback(std::string_view call, const std::string& reason) {
  log(LogLevel::warning, call, " runs on the CPU, since it was declined (", reason,
      "). Set op_fallback to \"allow\" or \"error\" to change this");
}

/// Copies between an operand and its staged form.
void transfer_operand(StreamState& stream, CopyDirection direction, const Layout& given,
                      const Region& region, const Layout& staged_as, const Region& staged) {
  if (given != staged_as) return copy_by_runs(stream, direction, given, region, staged);
  const bool to_host = direction == CopyDirection::to_host;
  copy(stream, direction, to_host ? staged : region, to_host ? region : staged);
}

/// Another version would repeat what this one has queued, so it cannot decline after that.
void run_whole_or_not_at_all(const Stream& stream, const ops::Implementation& op,
                             const ops::Call& call) {
  const ThreadMode mode(ThreadMode::hosts_op);
  try {
    op(stream, call);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported || !mode.has_submitted()) throw;
    fail(ErrorCode::failed, call.name,
         " had queued a part of its work when it gave up: ", error.what());
  }
}

/// A host's op with operands of its own, for a host task or a graph to keep.
struct OwnedCall {
  explicit OwnedCall(const ops::Call& call)
      : name(call.name),
        tensors(call.outputs.begin(), call.outputs.end()),
        outputs(call.outputs.size()),
        scalars(call.scalars.begin(), call.scalars.end()),
        attributes(call.attributes) {
    tensors.insert(tensors.end(), call.inputs.begin(), call.inputs.end());
  }
  ops::Call view() const {
    return {name, std::span(tensors).first(outputs), std::span(tensors).subspan(outputs), scalars,
            attributes};
  }

  std::string name;
  std::vector<Tensor> tensors;
  std::size_t outputs;
  std::vector<ops::Scalar> scalars;
  ops::Attributes attributes;
};

}  // namespace

Layout staged_layout(const Layout& given, bool is_output) {
  // An output's gaps may hold other data, which must not be written back.
  const bool has_gaps = given.extent() != given.count() * size_of(given.dtype);
  return is_output && has_gaps ? dense_like(given) : given;
}

void run_on_cpu(StreamState& stream, const Plan& plan, const PerOperand<Region>& regions,
                const Scalars& scalars) {
  if (Recording* graph = stream.recording()) {
    return graph->add_reissued(
        regions, [&stream, kept = Ref<Plan>(const_cast<Plan*>(&plan)), regions, scalars] {
          run_on_cpu(stream, *kept, regions, scalars);
        });
  }
  const Signature& op = plan.signature;
  if (OpContext::of(device_of(stream)).count_fallback(spec_of(op.id).name))
    warn_of_fallback(to_string(op), plan.reason);

  std::array<Ref<Block>, max_operands + 1> blocks;
  std::array<Region, max_operands + 1> staged;
  const auto stage = [&](std::size_t i, std::uint64_t bytes) {
    if (bytes > 0) blocks[i] = stream.memory().allocate_staging(bytes);
    staged[i] = {blocks[i].get(), 0, bytes, Use::write};
    return Address{staged[i].host_pointer(), 0};
  };
  const auto transfer = [&](std::size_t i, CopyDirection direction) {
    transfer_operand(stream, direction, op.operands[i]->layout, regions[i], *plan.copies[i],
                     staged[i]);
  };

  Launch launch{.kernel = plan.kernel.get(),
                .scalars = scalars,
                .scratch = stage(max_operands, plan.scratch_bytes),
                .owner = plan.kernel};
  for (std::size_t i = 0; i < max_operands; ++i) {
    if (!plan.copies[i]) continue;
    (i < max_outputs ? launch.outputs[i] : launch.inputs[i - max_outputs]) =
        stage(i, plan.copies[i]->extent());
    if (is_read(op.id, i, scalars)) transfer(i, CopyDirection::to_host);
  }
  stream.submit(
      {Task{[launch] { launch.run(nullptr); }, false}, staged, spec_of(op.id).name, true});
  for (std::size_t i = 0; i < max_outputs; ++i) {
    if (plan.copies[i]) transfer(i, CopyDirection::to_device);
  }
}

void run_on_cpu(StreamState& stream, const ops::Implementation& cpu_version, const ops::Call& call,
                const std::string& reason) {
  const OwnedCall given(call);
  if (Recording* graph = stream.recording()) {
    return graph->add_reissued({}, [&stream, &cpu_version, given, reason] {
      run_on_cpu(stream, cpu_version, given.view(), reason);
    });
  }
  DeviceState& device = device_of(stream);
  if (OpContext::of(device).count_fallback(call.name)) warn_of_fallback(call.name, reason);
  // Each stream has a CPU stream of its own, so that a failure reaches the right one.
  const auto cpu = Access::handle<Stream>(
      OpContext::of(device).cpu().streams().numbered(stream.identity().ordinal));

  OwnedCall on_cpu = given;
  std::vector<Ref<Block>> blocks;
  std::vector<Region> staged(given.tensors.size());
  const auto transfer = [&](std::size_t i, CopyDirection direction) {
    const Tensor& tensor = given.tensors[i];
    transfer_operand(stream, direction, tensor.layout(), region_of(tensor, Use::read),
                     on_cpu.tensors[i].layout(), staged[i]);
  };
  for (std::size_t i = 0; i < given.tensors.size(); ++i) {
    if (!given.tensors[i]) continue;
    const Layout layout = staged_layout(given.tensors[i].layout(), i < given.outputs);
    const std::uint64_t bytes = layout.extent();
    if (bytes > 0)
      staged[i] = {blocks.emplace_back(stream.memory().allocate_staging(bytes)).get(), 0, bytes,
                   Use::write};
    on_cpu.tensors[i] = {cpu.device().wrap(staged[i].host_pointer(), bytes), layout};
    transfer(i, CopyDirection::to_host);
  }
  const auto compute = [cpu, on_cpu, &cpu_version] {
    try {
      run_or_give_dense_copies(cpu, cpu_version, on_cpu.view());
    } catch (...) {
      cpu.synchronize();  // What it did queue must end before the staged memory is reused.
      throw;
    }
    cpu.synchronize();
  };
  stream.submit({Task{compute, false}, staged, call.name, true});
  for (std::size_t i = 0; i < given.outputs; ++i) {
    if (given.tensors[i]) transfer(i, CopyDirection::to_device);
  }
}

void run_on_dense_copies(const Stream& stream, const ops::Implementation& op,
                         const ops::Call& call) {
  StreamState& on = state_of(stream);
  const auto copy_tensor = [&](const Tensor& dst, const Tensor& src) {
    if (dst)
      run_copy(on, dst.layout(), region_of(dst, Use::write), src.layout(),
               region_of(src, Use::read));
  };
  const bool validates = device_of(on).observer() != nullptr;
  if (validates) on.observer()->host_calls(on, host_call_of(call));
  OwnedCall dense(call);
  for (Tensor& tensor : dense.tensors) {
    if (!tensor) continue;
    const Tensor given = std::exchange(tensor, stream.empty(tensor.shape(), tensor.dtype()));
    if (validates)
      on.observer()->host_calls(on, {"a dense copy", {{tensor, Use::write, "its destination"}}});
    copy_tensor(tensor, given);
  }
  run_whole_or_not_at_all(stream, op, dense.view());
  for (std::size_t i = 0; i < call.outputs.size(); ++i)
    copy_tensor(call.outputs[i], dense.tensors[i]);
}

void run_or_give_dense_copies(const Stream& stream, const ops::Implementation& op,
                              const ops::Call& call) {
  try {
    return run_whole_or_not_at_all(stream, op, call);
  } catch (const Error& error) {
    const auto is_dense = [](const Tensor& tensor) { return !tensor || tensor.is_dense(); };
    if (error.code() != ErrorCode::unsupported ||
        (std::all_of(call.outputs.begin(), call.outputs.end(), is_dense) &&
         std::all_of(call.inputs.begin(), call.inputs.end(), is_dense))) {
      throw;
    }
  }
  run_on_dense_copies(stream, op, call);
}

}  // namespace backplane::detail
