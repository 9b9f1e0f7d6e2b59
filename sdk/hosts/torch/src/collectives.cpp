/// torch.distributed's ops. They stage their tensors through host memory to the process group's
/// backend for the CPU, such as Gloo, and end before they return.
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "kernel.hpp"

namespace torch_backplane {
namespace {

/// `value` with each tensor replaced.
c10::IValue with_tensors(const c10::IValue& value,
                         const std::function<Tensor(const Tensor&)>& replace) {
  if (value.isTensor()) return replace(value.toTensor());
  if (!value.isList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const c10::IValue& item : value.toListRef()) list.push_back(with_tensors(item, replace));
  return list;
}

void stage_collective(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  std::vector<std::pair<Tensor, Tensor>> staged;  // On the host, and on the device.
  for (c10::IValue& argument : std::span(*stack).last(op.schema().arguments().size())) {
    argument = with_tensors(argument, [&](const Tensor& x) {
      return staged.emplace_back(x.cpu().contiguous(), x).first;
    });
  }
  op.callBoxed(stack);
  const std::span results = std::span(*stack).last(op.schema().returns().size());
  if (results.empty()) return;
  const auto work = results.back().toCustomClass<c10d::Work>();
  work->wait();
  // The schemas do not say which of the tensors are written.
  for (const auto& [host, device] : staged) device.copy_(host);
  if (results.size() == 1) return;
  const auto on_device = [&](const Tensor& x) {
    const auto found =
        std::ranges::find_if(staged, [&](const auto& pair) { return pair.first.is_same(x); });
    return found != staged.end() ? found->second : x;
  };
  results[0] = with_tensors(results[0], on_device);
  const auto done = c10::make_intrusive<c10::ivalue::Future>(results[0].type());
  done->markCompleted(results[0]);
  results[1] = c10d::Work::create_from_future(done);
}

}  // namespace

void define_collectives() {
  // PyTorch has kernels under this key, and warns when they are replaced.
  struct : c10::WarningHandler {
    void process(const c10::Warning& /*warning*/) override {}
  } quiet;
  const c10::WarningUtils::WarningHandlerGuard guard(&quiet);
  auto& library = *new torch::Library(torch::Library::IMPL, "c10d", c10::DispatchKey::PrivateUse1,
                                      __FILE__, __LINE__);
  for (const char* name :
       {"allreduce_", "allreduce_coalesced_", "broadcast_", "allgather_", "_allgather_base_",
        "reduce_", "reduce_scatter_", "_reduce_scatter_base_", "gather_", "scatter_", "alltoall_",
        "alltoall_base_", "barrier", "send", "recv_", "recv_any_source_"})
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<stage_collective>());
}

}  // namespace torch_backplane
