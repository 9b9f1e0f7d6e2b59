#include "program/typing.hpp"

#include "core/layouts.hpp"
#include "core/text.hpp"
#include "program/functions.hpp"

namespace backplane::detail {
namespace {

using InputKind = ops::Input::Kind;

bool has_f64(const Trace& trace, const ProgramOperands& operands) {
  const auto makes_f64 = [](const TraceStep& step) {
    return (step.function == "astype" || step.function == "bitcast") &&
           step.number == static_cast<std::int64_t>(DType::f64);
  };
  return std::ranges::count(operands.tensors, DType::f64, &Layout::dtype) > 0 ||
         std::ranges::count(operands.outputs, DType::f64) > 0 ||
         std::ranges::any_of(trace.steps, makes_f64);
}

class Typist {
 public:
  Typist(const Trace& trace, const ProgramOperands& operands)
      : operands_(operands), builder_(has_f64(trace, operands) ? DType::f64 : DType::f32) {
    std::int64_t tensors = 0;
    std::int64_t scalars = 0;
    for (const InputKind kind : operands.kinds) {
      if (kind == InputKind::tensor) {
        const DType dtype = operands.tensors[tensors].dtype;
        terms_.push_back({builder_.emit(BP_OPCODE_INPUT, dtype, {}, tensors++), dtype});
      } else {
        const DType dtype = kind == InputKind::real      ? DType::f64
                            : kind == InputKind::integer ? DType::i64
                                                         : DType::boolean;
        terms_.push_back(builder_.number(BP_OPCODE_SCALAR, dtype, scalars++));
      }
    }
    for (const TraceStep& step : std::span(trace.steps).subspan(terms_.size())) add(step);
    for (std::size_t i = 0; i < operands.outputs.size(); ++i) {
      const Term& result = terms_[trace.results[i]];
      const DType dtype = operands.is_folded
                              ? primitives::accumulator_of(result.dtype, operands.outputs[i])
                              : operands.outputs[i];
      builder_.emit(BP_OPCODE_OUTPUT, dtype, {builder_.cast(result, dtype)},
                    static_cast<std::int64_t>(i));
    }
  }

  primitives::Code code() const { return builder_.finish(); }
  DType dtype_of_step(std::int64_t step) const { return terms_[step].dtype; }

 private:
  void add(const TraceStep& step) {
    Terms arguments;
    for (const std::int64_t argument : step.arguments) arguments.push_back(terms_[argument]);
    const Function& function = find_function(step.function);
    try {
      terms_.push_back(function.takes_table       ? on_table(step, arguments)
                       : function.rule != nullptr ? function.rule(builder_, arguments)
                       : arguments.empty()        ? leaf(step)
                                                  : converted(step, arguments[0]));
    } catch (const Error& error) {
      refuse("the program's ", step.function, ": ", error.what());
    }
  }

  Term index(int opcode, std::int64_t number) {
    return {builder_.emit(opcode, DType::i64, {}, number), DType::i64};
  }

  Term leaf(const TraceStep& step) {
    if (step.function == "position") return index(BP_OPCODE_POSITION, 0);
    if (step.function == "index" || step.function == "size") {
      return index(step.function == "size" ? BP_OPCODE_SIZE : BP_OPCODE_INDEX,
                   static_cast<std::int64_t>(resolve_axis(step.number, operands_.rank)));
    }
    const DType dtype = step.function == "real"     ? DType::f64
                        : step.function == "signed" ? DType::i64
                        : step.function == "bool"   ? DType::boolean
                                                    : DType::u64;
    return builder_.number(BP_OPCODE_CONSTANT, dtype, step.number);
  }

  Term converted(const TraceStep& step, const Term& x) {
    const auto dtype = static_cast<DType>(step.number);
    if (to_string(dtype).empty()) refuse("there is no dtype ", step.number);
    if (step.function == "astype") return builder_.astype(x, dtype);
    if (size_of(x.dtype) != size_of(dtype) || x.dtype == DType::boolean || dtype == DType::boolean)
      refuse("the bits of ", x.dtype, " are not those of ", dtype);
    return {builder_.emit(BP_OPCODE_BITCAST, dtype, {builder_.cast(x, x.dtype)}), dtype};
  }

  Term on_table(const TraceStep& step, const Terms& arguments) {
    if (builder_[arguments[0]].opcode != BP_OPCODE_INPUT)
      refuse("parameter ", step.arguments[0], " is a table, but was given a number");
    const std::int64_t input = builder_[arguments[0]].number;
    const Layout& table = operands_.tensors[input];
    if (step.function == "table_size") {
      return index(
          BP_OPCODE_TABLE_SIZE,
          input * BP_MAX_RANK + static_cast<std::int64_t>(resolve_axis(step.number, table.rank())));
    }
    const bool has_default = step.function == "load_or";
    if (const std::size_t count = arguments.size() - (has_default ? 2 : 1); count != table.rank())
      refuse("a table of the shape ", table.shape, " takes ", table.rank(), " indices, not ",
             count);
    std::vector<std::size_t> values;
    for (const Term& at : std::span(arguments).subspan(1, table.rank())) {
      if (!primitives::is_integer(at.dtype)) refuse("an index is an integer, not ", at.dtype);
      values.push_back(builder_.cast(at, DType::i64));
    }
    if (has_default) values.push_back(builder_.cast(arguments.back(), table.dtype));
    return {
        builder_.emit(has_default ? BP_OPCODE_LOAD_OR : BP_OPCODE_LOAD, table.dtype, values, input),
        table.dtype};
  }

  const ProgramOperands& operands_;
  Builder builder_;
  Terms terms_;  ///< Of each step.
};

}  // namespace

std::vector<ParameterUse> parameter_uses(const Trace& trace) {
  std::vector<ParameterUse> uses(trace.steps.size());
  for (const TraceStep& step : trace.steps) {
    for (std::size_t i = 0; i < step.arguments.size(); ++i) {
      ParameterUse& use = uses[step.arguments[i]];
      (i == 0 && find_function(step.function).takes_table ? use.is_table : use.reads_element) =
          true;
    }
  }
  for (const std::int64_t result : trace.results) uses[result].reads_element = true;
  uses.resize(trace.parameter_count);
  return uses;
}

primitives::Code type_program(const Trace& trace, const ProgramOperands& operands) {
  return Typist(trace, operands).code();
}

std::vector<DType> dtypes_of_results(const Trace& trace, const ProgramOperands& operands) {
  const Typist typist(trace, operands);
  std::vector<DType> dtypes;
  for (const std::int64_t result : trace.results) dtypes.push_back(typist.dtype_of_step(result));
  return dtypes;
}

}  // namespace backplane::detail
