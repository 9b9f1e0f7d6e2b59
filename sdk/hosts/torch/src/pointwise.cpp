#include "pointwise.hpp"

#include <map>

namespace torch_backplane {
namespace {

/// Whether a program has a parameter for it.
bool is_term(const c10::IValue& argument) {
  return argument.isTensor() ? argument.toTensor().defined() : argument.isScalar();
}

/// A number of the kind that the op computes in.
at::Scalar number_for(at::ScalarType dtype, const at::Scalar& number) {
  if (dtype == at::ScalarType::Undefined) return number;
  if (dtype == at::kBool) return number.toBool();
  if (at::isFloatingType(dtype)) return number.toDouble();
  return number.isBoolean() ? at::Scalar(number.toLong()) : number;
}

/// False if the call does not fit it.
bool run_named(NamedOp named, const Tensor& out, Arguments arguments) {
  if (!out.is_floating_point() || std::cmp_greater(out.dim(), bp::max_rank)) return false;
  c10::SmallVector<bp::Tensor, 2> inputs;
  for (const c10::IValue& argument : arguments) {
    if (!argument.isTensor()) {
      if (argument.isScalar() && argument.toScalar().equal(1)) continue;
      return false;
    }
    const Tensor& x = argument.toTensor();
    if (x.is_cpu() || x.dtype() != out.dtype()) return false;
    inputs.push_back(view(apart_from(out, x)));
  }
  named(current_stream(), view(out), inputs.front(), inputs.back());
  return true;
}

class Pointwise {
 public:
  explicit Pointwise(Formula formula) : formula_(formula) {}

  void run(const Outputs& out, Arguments arguments) {
    c10::SmallVector<Operand, 6> operands;
    std::string key(1, static_cast<char>(out.common_dtype));
    for (const c10::IValue& argument : arguments) {
      if (argument.isString()) key += argument.toStringView();
      if (!is_term(argument)) {
        key += '-';
        continue;
      }
      Operand& operand = argument.isTensor() ? operands.emplace_back(argument.toTensor())
                                             : operands.emplace_back(argument.toScalar());
      auto* number = std::get_if<at::Scalar>(&operand.value);
      if (number == nullptr) {
        key += 't';
        continue;
      }
      key += static_cast<char>(
          '0' + (std::ranges::find(Terms::telling, number->toDouble()) - Terms::telling.begin()));
      *number = number_for(out.common_dtype, *number);
    }
    map_elements({out[0]}, operands,
                 program_for(key, arguments, operands.size(), out.common_dtype));
  }

 private:
  const bp::Program& program_for(const std::string& key, Arguments arguments, std::size_t count,
                                 at::ScalarType dtype) {
    const std::lock_guard lock(mutex_);
    bp::Program& program = programs_[key];
    if (!program) {
      program = bp::Program(count, [&](std::span<const Value> values) {
        return std::vector{formula_(Terms(arguments, values, dtype))};
      });
    }
    return program;
  }

  Formula formula_;
  std::mutex mutex_;
  std::map<std::string, bp::Program> programs_;
};

}  // namespace

Terms::Terms(Arguments arguments, std::span<const Value> values, at::ScalarType dtype)
    : is_real(at::isFloatingType(dtype)), arguments_(arguments) {
  auto next = values.begin();
  for (const c10::IValue& argument : arguments) {
    values_.push_back(is_term(argument) ? *next++ : Value());
    // A number is not rounded to f16 or bf16: half(1e-3) * 1e5 is finite.
    const bool is_number = !argument.isTensor() || argument.toTensor().is_cpu();
    if (!is_number && dtype != at::ScalarType::Undefined)
      values_.back() = math::astype(values_.back(), dtype_of(dtype));
  }
}

bool Terms::is(std::size_t i, double number) const {
  return arguments_[i].isScalar() && arguments_[i].toScalar().toDouble() == number;
}

StructuredKernel pointwise_kernel(Formula formula, NamedOp named) {
  return [named, op = std::make_shared<Pointwise>(formula)](const Outputs& out, Arguments given) {
    if (out[0].numel() == 0 || (named != nullptr && run_named(named, out[0], given))) return;
    op->run(out, given);
  };
}

}  // namespace torch_backplane
