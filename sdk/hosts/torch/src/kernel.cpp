#include "kernel.hpp"

#include <c10/core/DeviceGuard.h>

#include "fallback.hpp"

namespace torch_backplane {
namespace {

bool has_unknown_dtype(const c10::IValue& argument) {
  if (argument.isTensor())
    return argument.toTensor().defined() && !known_dtype(argument.toTensor().scalar_type());
  return argument.isComplexDouble() ||
         (argument.isList() && std::ranges::any_of(argument.toListRef(), has_unknown_dtype));
}

struct BoxedKernel final : c10::OperatorKernel {
  explicit BoxedKernel(std::function<Results(Arguments)> body) : kernel(std::move(body)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/,
                  torch::jit::Stack* stack) const {
    const c10::FunctionSchema& schema = op.schema();
    const Arguments arguments = torch::jit::last(*stack, schema.arguments().size());
    const c10::DeviceGuard guard({device_type, device_of(schema, arguments)});
    Results results;
    try {
      if (std::ranges::any_of(arguments, has_unknown_dtype)) throw Declined();
      results = guarded([&] { return kernel(arguments); });
    } catch (const Declined&) {
      return fall_back(op, stack);
    }
    torch::jit::drop(*stack, arguments.size());
    for (std::size_t i = 0; i < schema.returns().size(); ++i)
      stack->push_back(std::move(results[i]));
  }

  std::function<Results(Arguments)> kernel;
};

}  // namespace

torch::Library& aten_library() {
  static auto* const library = new torch::Library(
      torch::Library::IMPL, "aten", c10::DispatchKey::PrivateUse1, __FILE__, __LINE__);
  return *library;
}

torch::Library& own_library() {
  static auto* const library = new torch::Library(torch::Library::FRAGMENT, "torch_backplane",
                                                  std::nullopt, __FILE__, __LINE__);
  return *library;
}

void define_boxed(const std::string& name, std::function<Results(Arguments)> kernel) {
  (name.starts_with("torch_backplane::") ? own_library() : aten_library())
      .impl(name.c_str(), torch::dispatch(c10::DispatchKey::PrivateUse1,
                                          torch::CppFunction::makeFromBoxedFunctor(
                                              std::make_unique<BoxedKernel>(std::move(kernel)))));
}

void for_each_tensor(const c10::IValue& argument, const std::function<void(const Tensor&)>& visit) {
  if (argument.isTensor() && argument.toTensor().defined()) visit(argument.toTensor());
  if (!argument.isList()) return;
  for (const c10::IValue& item : argument.toListRef()) for_each_tensor(item, visit);
}

c10::DeviceIndex device_of(const c10::FunctionSchema& op, Arguments arguments) {
  std::optional<c10::Device> found;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const c10::Argument& parameter = op.arguments()[i];
    const auto visit = [&](const Tensor& x) {
      const bool is_written =
          parameter.alias_info() != nullptr && parameter.alias_info()->isWrite();
      if (x.is_cpu() && !is_written &&
          (x.dim() == 0 || (parameter.name() == "indices" && arguments[i].isList())))
        return;
      TORCH_CHECK(!found || x.device() == *found,
                  "Expected all tensors to be on the same device, but found at least two devices, ",
                  *found, " and ", x.device(), "! (in ", op.name(), ")");
      found = x.device();
    };
    for_each_tensor(arguments[i], std::cref(visit));
  }
  TORCH_CHECK(!found || found->type() == device_type, op.name(), ": indices on backplane cannot ",
              "index a tensor on ", *found);
  return found ? found->index() : resolved();
}

}  // namespace torch_backplane
