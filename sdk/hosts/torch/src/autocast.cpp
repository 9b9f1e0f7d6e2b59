/// Autocast, by the lists that PyTorch keeps for CUDA.
#include <ATen/autocast_mode.h>

#include "kernel.hpp"

namespace torch_backplane {
namespace {

enum class Policy { lower, full, widest };
constexpr c10::DispatchKey autocast_key = c10::DispatchKey::AutocastPrivateUse1;

c10::IValue cast_to(at::ScalarType dtype, const c10::IValue& argument) {
  if (argument.isTensor())
    return at::autocast::cached_cast(dtype, argument.toTensor(), device_type);
  if (!argument.isTensorList()) return argument;
  return at::autocast::cached_cast(dtype, at::TensorList(argument.toTensorVector()), device_type);
}

template <Policy Which>
void cast_and_call(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard guard(autocast_key);
  const std::span arguments = std::span(*stack).last(op.schema().arguments().size());
  at::ScalarType dtype =
      Which == Policy::full ? at::kFloat : at::autocast::get_autocast_dtype(device_type);
  for (std::size_t i = 0; Which == Policy::widest && i < arguments.size(); ++i) {
    for_each_tensor(arguments[i], [&](const Tensor& x) {
      dtype = at::autocast::prioritize(dtype, x, device_type);
    });
  }
  for (c10::IValue& argument : arguments) argument = cast_to(dtype, argument);
  op.callBoxed(stack);
}

template <Policy Which>
void list_op(torch::Library& library, const std::string& name, const std::string& overload = {}) {
  library.impl((overload.empty() ? name : name + "." + overload).c_str(),
               torch::CppFunction::makeFromBoxedFunction<cast_and_call<Which>>());
}

}  // namespace

void define_autocast() {
  (new torch::Library(torch::Library::IMPL, "_", autocast_key, __FILE__, __LINE__))
      ->fallback(torch::CppFunction::makeFallthrough());
  auto& library =
      *new torch::Library(torch::Library::IMPL, "aten", autocast_key, __FILE__, __LINE__);
#define LOWER(name, ...) list_op<Policy::lower>(library, #name, #__VA_ARGS__);
#define FULL(name, ...) list_op<Policy::full>(library, #name, #__VA_ARGS__);
#define WIDEST(name, ...) list_op<Policy::widest>(library, #name, #__VA_ARGS__);
  AT_FORALL_LOWER_PRECISION_FP(LOWER)
  AT_FORALL_FP32(FULL)
  AT_FORALL_FP32_SET_OPT_DTYPE(FULL)
  AT_FORALL_PROMOTE(WIDEST)
#undef LOWER
#undef FULL
#undef WIDEST
}

}  // namespace torch_backplane
