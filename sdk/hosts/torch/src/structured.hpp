/// PyTorch's *structured* ops each have a class whose `meta` checks a call and works out its
/// outputs. With that, one kernel serves an op's functional, in-place and `out=` forms.
#pragma once

#include <structured_metas.hpp>

#include "kernel.hpp"

namespace torch_backplane {

/// The outputs of one call.
class Outputs {
 public:
  enum class Form { functional, in_place, out };

  Outputs(Form form, Arguments given);

  const Tensor& operator[](std::int64_t i) const { return tensors_[i]; }
  /// Allocates, resizes or checks one.
  void set(std::int64_t i, at::IntArrayRef sizes, at::IntArrayRef strides,
           const at::TensorOptions& options);

  /// What an element-wise op casts its inputs to, if anything.
  at::ScalarType common_dtype = at::ScalarType::Undefined;

 private:
  Form form_;
  std::array<Tensor, 3> tensors_;
};

using StructuredKernel = std::function<void(const Outputs&, Arguments)>;
/// `name` is that of the functional form.
void define_forms(const std::string& name, void (*shape)(Outputs&, Arguments),
                  const StructuredKernel& kernel);

/// Up to PyTorch 2.10 or so, these two functions also take the names of the axes.
template <class Meta, class Setter = decltype(&at::impl::MetaBase::set_output_strided)>
class Shaper;

template <class Meta, class... Names>
class Shaper<Meta, void (at::impl::MetaBase::*)(std::int64_t, at::IntArrayRef, at::IntArrayRef,
                                                at::TensorOptions, Names...)>
    final : public Meta {
 public:
  static void shape(Outputs& outputs, Arguments arguments) {
    Shaper(outputs).run(&Meta::meta, arguments);
  }

 private:
  static constexpr bool is_elementwise = std::is_base_of_v<at::TensorIteratorBase, Meta>;

  explicit Shaper(Outputs& outputs) : outputs_(outputs) {}

  template <class Result, class Base, class... Parameters>
  void run(Result (Base::*meta)(Parameters...), Arguments arguments) {
    call_unboxed<void, Parameters...>([&](auto&&... each) { (this->*meta)(each...); }, arguments);
    if constexpr (is_elementwise) outputs_.common_dtype = this->common_dtype_;
  }

  const Tensor& maybe_get_output(std::int64_t i) override { return outputs_[i]; }
  /// Backplane writes to any strides.
  void set_output_strided(std::int64_t i, at::IntArrayRef sizes, at::IntArrayRef strides,
                          at::TensorOptions options, Names... names) override {
    set_output_raw_strided(i, sizes, strides, options, names...);
  }
  void set_output_raw_strided(std::int64_t i, at::IntArrayRef sizes, at::IntArrayRef strides,
                              at::TensorOptions options, [[maybe_unused]] Names... names) override {
    outputs_.set(i, sizes, strides, options);
    if constexpr (is_elementwise)
      Meta::set_output_raw_strided(i, sizes, strides, options, names...);
  }

  Outputs& outputs_;
};

template <class Meta, class... Parameters>
void define_structured(const std::string& name, void (*kernel)(const Outputs&, Parameters...)) {
  define_forms(name, Shaper<Meta>::shape, [kernel](const Outputs& out, Arguments arguments) {
    call_unboxed<void, Parameters...>([&](auto&&... each) { kernel(out, each...); }, arguments);
  });
}

}  // namespace torch_backplane
