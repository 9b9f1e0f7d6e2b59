/// Registers kernels with PyTorch's dispatcher.
///
/// Each takes its arguments *boxed*, as a list of `IValue`s, so that one piece of code checks the
/// devices, translates errors, and hands what a kernel cannot do to the fallback.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "operands.hpp"

namespace torch_backplane {

using Arguments = c10::ArrayRef<c10::IValue>;
using Results = c10::SmallVector<c10::IValue, 3>;

/// The registrations of ATen's ops for this device.
torch::Library& aten_library();
/// The declarations of `torch.ops.torch_backplane`, which the Python package calls.
torch::Library& own_library();
/// `name` is as in "add.Tensor". While the
/// kernel runs, its tensors' device is the current one.
void define_boxed(const std::string& name, std::function<Results(Arguments)> kernel);

/// The one device of a call's tensors. Tensors of rank 0, and indices, may be on the CPU.
c10::DeviceIndex device_of(const c10::FunctionSchema& op, Arguments arguments);
/// Calls `visit` on each tensor in an argument.
void for_each_tensor(const c10::IValue& argument, const std::function<void(const Tensor&)>& visit);

/// Holds what an `OptionalScalarRef` only points to.
struct OptionalNumber {
  operator at::OptionalScalarRef() const {
    return number ? at::OptionalScalarRef(*number) : at::OptionalScalarRef();
  }

  std::optional<at::Scalar> number;
};

/// An argument, as something that converts to the parameter type `T`.
template <class T>
decltype(auto) unboxed(const c10::IValue& value) {
  if constexpr (std::is_same_v<T, Tensor> || std::is_same_v<T, at::OptionalTensorRef>) {
    static const Tensor undefined;
    if constexpr (std::is_same_v<T, Tensor>) {
      return static_cast<const Tensor&>(value.isNone() ? undefined : value.toTensor());
    } else {
      return value.isNone() || !value.toTensor().defined() ? T() : T(value.toTensor());
    }
  } else if constexpr (std::is_same_v<T, at::IntArrayRef>) {
    return value.isNone() ? at::DimVector() : value.toDimVector();
  } else if constexpr (std::is_same_v<T, at::OptionalIntArrayRef>) {
    return value.to<c10::OptionalArray<std::int64_t>>();
  } else if constexpr (std::is_same_v<T, at::OptionalScalarRef>) {
    return OptionalNumber{value.toOptional<at::Scalar>()};
  } else if constexpr (std::is_same_v<T, at::TensorList> || std::is_same_v<T, at::ITensorListRef>) {
    return value.toTensorVector();
  } else {
    return value.to<T>();
  }
}

/// Calls a function with the first few of the arguments: as many as it has parameters for.
template <class Result, class... Parameters, class Function>
decltype(auto) call_unboxed(const Function& function, Arguments arguments) {
  return [&]<std::size_t... I>(std::index_sequence<I...>)->Result {
    return function(unboxed<std::decay_t<Parameters>>(arguments[I])...);
  }
  (std::index_sequence_for<Parameters...>());
}

/// A kernel that returns nothing has written to its first argument, which is the op's result.
template <class Result, class... Parameters>
void define(const std::string& name, Result (*kernel)(Parameters...)) {
  define_boxed(name, [kernel](Arguments arguments) -> Results {
    if constexpr (std::is_void_v<Result>) {
      call_unboxed<void, Parameters...>(kernel, arguments);
      return {arguments[0]};
    } else if constexpr (c10::guts::is_instantiation_of<std::tuple, Result>::value) {
      return std::apply([](auto&&... each) { return Results{std::move(each)...}; },
                        call_unboxed<Result, Parameters...>(kernel, arguments));
    } else {
      return {call_unboxed<Result, Parameters...>(kernel, arguments)};
    }
  });
}

// Each file of kernels has one of these.
void define_views();
void define_copies();
void define_pointwise_ops();
void define_reductions();
void define_indexing();
void define_products();
void define_convolution();
void define_norms();
void define_attention();
void define_random();
void define_optimizers();
void define_autocast();
void define_collectives();

}  // namespace torch_backplane
