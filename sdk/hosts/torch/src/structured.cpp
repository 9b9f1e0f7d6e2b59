#include "structured.hpp"

#include <ATen/native/Resize.h>

#include <map>

#include "views.hpp"

namespace torch_backplane {
namespace {

/// The schemas of ATen's ops of that name, such as "aten::add".
std::vector<c10::FunctionSchema> overloads_of(const std::string& name) {
  static const auto all = [] {
    std::multimap<std::string, c10::OperatorName> names;
    for (const c10::OperatorName& op : c10::Dispatcher::singleton().getAllOpNames())
      names.emplace(op.name, op);
    return names;
  }();
  std::vector<c10::FunctionSchema> schemas;
  for (auto [next, end] = all.equal_range(name); next != end; ++next) {
    if (const auto op = c10::Dispatcher::singleton().findSchema(next->second))
      schemas.push_back(op->schema());
  }
  return schemas;
}

/// Whether `other` has the functional form's arguments, and `more` outputs after them.
bool is_form_of(const c10::FunctionSchema& functional, const c10::FunctionSchema& other,
                std::size_t more) {
  const auto& wanted = functional.arguments();
  return other.arguments().size() == wanted.size() + more &&
         (more == 0 || other.arguments()[wanted.size()].is_out()) &&
         std::equal(wanted.begin(), wanted.end(), other.arguments().begin(),
                    [](const auto& a, const auto& b) { return *a.type() == *b.type(); });
}

}  // namespace

Outputs::Outputs(Form form, Arguments given) : form_(form) {
  for (std::size_t i = 0; i < given.size(); ++i) tensors_[i] = given[i].toTensor();
}

void Outputs::set(std::int64_t i, at::IntArrayRef sizes, at::IntArrayRef strides,
                  const at::TensorOptions& options) {
  Tensor& out = tensors_[i];
  if (form_ == Form::functional) {
    dtype_of(options.dtype().toScalarType());
    out = strides.empty()
              ? empty(sizes, options.dtype().toScalarType(), options.memory_format_opt())
              : empty_strided(sizes, strides, options.dtype().toScalarType());
    return;
  }
  TORCH_CHECK(options.dtype() == out.dtype(), "Expected out tensor to have dtype ", options.dtype(),
              ", but got ", out.dtype(), " instead");
  if (form_ == Form::in_place) {
    TORCH_CHECK(sizes == out.sizes(), "Bad in-place call: input tensor size ", out.sizes(),
                " and output tensor size ", sizes, " should match");
  } else if (at::native::resize_output(out, sizes) && !strides.empty()) {
    out.as_strided_(sizes, strides);
  }
}

void define_forms(const std::string& name, void (*shape)(Outputs&, Arguments),
                  const StructuredKernel& kernel) {
  const std::string base = "aten::" + name.substr(0, name.find('.'));
  const std::string overload = name.substr(std::min(name.find('.'), name.size() - 1) + 1);
  const c10::FunctionSchema functional =
      c10::Dispatcher::singleton().findSchemaOrThrow(base.c_str(), overload.c_str()).schema();
  const std::size_t count = functional.returns().size();
  const std::size_t inputs = functional.arguments().size();

  const auto add = [&](const c10::FunctionSchema& schema, Outputs::Form form) {
    define_boxed(c10::toString(schema.operator_name()), [=](Arguments arguments) {
      Outputs outputs(
          form, form == Outputs::Form::in_place ? arguments.slice(0, 1) : arguments.slice(inputs));
      shape(outputs, arguments);
      kernel(outputs, arguments.slice(0, inputs));
      Results results;
      for (std::size_t i = 0; i < count; ++i) results.emplace_back(outputs[static_cast<int>(i)]);
      return results;
    });
  };
  add(functional, Outputs::Form::functional);
  for (const c10::FunctionSchema& other : overloads_of(base)) {
    if (is_form_of(functional, other, count)) add(other, Outputs::Form::out);
  }
  for (const c10::FunctionSchema& other : overloads_of(base + "_")) {
    if (is_form_of(functional, other, 0)) add(other, Outputs::Form::in_place);
  }
}

}  // namespace torch_backplane
