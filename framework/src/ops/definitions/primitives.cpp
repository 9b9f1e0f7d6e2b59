/// The primitives, but for matmul. program.h says what a backend gets.
#include "ops/definitions/families.hpp"
#include "program/typing.hpp"

namespace backplane::detail {
namespace {

/// The attributes of `map`, and then the further ones of `reduce`.
namespace with_program {
enum { program, parameters, origin, kind, axes, shape };
}

/// Checks a call that has a program. The attribute has it as it was traced, and gets it typed.
class ProgramCheck {
 public:
  explicit ProgramCheck(Checker& call) : call_(call), trace_(words_of(call)) {
    for (const std::int64_t kind : call.attribute(with_program::parameters))
      kinds_.push_back(static_cast<ops::Input::Kind>(kind));
    const std::size_t tensors = call.operand_count() - call.output_count();
    if (kinds_.empty()) kinds_.resize(tensors);
    if (call.operand_count() > BP_MAX_PROGRAM_TENSORS ||
        kinds_.size() - tensors > BP_MAX_PROGRAM_SCALARS)
      refuse("a program is limited to 32 tensors, outputs included, and 32 scalars");
    if (kinds_.size() != trace_.parameter_count)
      refuse("the program takes ", trace_.parameter_count, " inputs, but was given ",
             kinds_.size());
    if (trace_.results.size() != call.output_count())
      refuse("the program has ", trace_.results.size(), " results, for ", call.output_count(),
             " outputs");
    call.set_scalar_count(kinds_.size() - tensors);
    const std::vector<ParameterUse> all = parameter_uses(trace_);
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (kinds_[i] == ops::Input::Kind::tensor) uses_.push_back(all[i]);
    }
  }

  /// What the inputs that are not only tables broadcast to.
  Dims common_shape() {
    Dims shape;
    for (std::size_t i = 0; i < uses_.size(); ++i) {
      if (uses_[i].reads_element || !uses_[i].is_table)
        shape = broadcast_shapes(shape, call_[call_.output_count() + i].shape);
    }
    return shape;
  }

  /// What the program's results are by themselves, when it runs over that shape.
  std::vector<DType> result_dtypes(const Dims& shape) {
    ProgramOperands operands{kinds_, {}, shape.size(), {}, false};
    for (std::size_t i = call_.output_count(); i < call_.operand_count(); ++i)
      operands.tensors.push_back(call_[i]);
    return dtypes_of_results(trace_, operands);
  }

  void run_over(const Dims& shape, bool is_folded) {
    ProgramOperands operands{kinds_, {}, shape.size(), {}, is_folded};
    for (std::size_t i = 0; i < call_.output_count(); ++i)
      operands.outputs.push_back(call_[i].dtype);
    for (std::size_t i = call_.output_count(); i < call_.operand_count(); ++i) {
      const ParameterUse use = uses_[i - call_.output_count()];
      use.is_table ? call_.make_table(i) : call_.broadcast(i, shape);
      if (use.reads_element && call_[i].shape != shape) {
        refuse("the program both loads from ", call_.name(i),
               " and takes its element, so it must have the shape ", shape,
               "; or else pass it twice");
      }
      operands.tensors.push_back(call_[i]);
    }
    call_.attribute(with_program::program) = primitives::words_of(type_program(trace_, operands));
  }

 private:
  /// Without a program, the one input is the result.
  static std::span<const std::int64_t> words_of(Checker& call) {
    static const auto* const identity = new Program([](const Value& x) { return x; });
    const std::vector<std::int64_t>& given = call.attribute(with_program::program);
    return given.empty() ? TraceAccess::words_of(*identity) : given;
  }

  Checker& call_;
  Trace trace_;
  std::vector<ops::Input::Kind> kinds_;  ///< Of each parameter.
  std::vector<ParameterUse> uses_;       ///< Of each input tensor.
};

/// The dtype of a fold whose output is left out. As in NumPy, sums of integers have 64 bits.
DType dtype_of_fold(std::int64_t kind, DType element) {
  if (kind >= BP_REDUCE_ARGMIN) return DType::i64;
  return kind >= BP_REDUCE_MIN || is_floating(element)
             ? element
             : primitives::accumulator_of(element, element);
}

void check_map(Checker& call) {
  ProgramCheck program(call);
  const Dims common = program.common_shape();
  if (!call.has(0)) {
    std::size_t output = 0;
    for (const DType dtype : program.result_dtypes(common)) {
      call.propose_dtype(dtype);
      call.propose_shape(output++, common);
    }
  }
  for (std::size_t i = 1; i < call.output_count(); ++i) call.expect_shape(i, call[0].shape);
  program.run_over(call[0].shape, false);
}

void check_reduce(Checker& call) {
  using namespace with_program;
  ProgramCheck folded(call);
  const Dims sizes =
      call.attribute(shape).empty() ? folded.common_shape() : Dims(call.attribute(shape));
  dense_bytes(sizes, DType::u8);
  call.attribute(shape).assign(sizes.begin(), sizes.end());
  const std::int64_t which = call.attribute(kind)[0];
  if (!call.has(0)) call.propose_dtype(dtype_of_fold(which, folded.result_dtypes(sizes)[0]));
  call.fold_axes(sizes, Dims(call.attribute(axes)), which >= BP_REDUCE_MIN);
  if (which >= BP_REDUCE_ARGMIN && call[0].dtype != DType::i64) refuse("out must be i64");
  folded.run_over(sizes, true);
}

void check_scan(Checker& call) {
  enum { out, x };
  call.propose_dtype(dtype_of_fold(call.attribute(0)[0], call[x].dtype));
  call.expect_shape(out, call[x].shape);
  call.move_to_end(call.attribute(1)[0]);
}

void check_sort(Checker& call) {
  enum { values, indices, x };
  if (!call.has(values) && !call.has(indices)) refuse("it needs values or indices to write");
  const std::size_t first = call.has(values) ? values : indices;
  call.expect_shape(indices, call[first].shape);
  call.expect_rank(first, call[x].rank());
  call.move_to_end(call.attribute(0)[0]);
  Dims shape = call[x].shape;
  shape[shape.size() - 1] = std::min(shape.back(), call[first].shape.back());
  if (call[first].shape != shape)
    refuse(call.name(first), " must have the shape of x, or be shorter along the axis alone");
}

void check_scatter(Checker& call) {
  enum { out, indices, values };
  enum { axes, combine, unique, drop };
  call.expect_some_axis(out);
  Dims shape = call[out].shape;
  const std::size_t axis = resolve_axis(call.attribute(axes)[0], shape.size());
  const Dims given = broadcast_shapes(call[indices].shape, call[values].shape);
  const std::size_t from_end = shape.size() - axis;
  shape[axis] = from_end <= given.size() ? given[given.size() - from_end] : 1;
  call.broadcast(indices, shape);
  call.broadcast(values, shape);
  if (call[out].count() == 0 && shape.product() > 0 && call.attribute(drop)[0] == 0)
    refuse("out is empty along the axis, so every index is out of range");
  call.move_to_end(call.attribute(axes)[0]);
}

}  // namespace

void add_primitive_ops(Family& all) {
  static constexpr std::array<std::string_view, 6> kinds{"sum", "prod",   "min",
                                                         "max", "argmin", "argmax"};
  static constexpr std::array<std::string_view, 5> combines{"replace", "add", "mul", "min", "max"};
  const auto kind_among = [](std::span<const std::string_view> choices) {
    return Parameter{"kind", Type::choice, Parameter::required, std::nullopt, 0, choices};
  };
  const Parameter origin{"origin", Type::list, Parameter::supplied};
  const Parameter axis = attribute("axis", Type::axis, -1);
  const Parameter scalars{"number", Type::number, Parameter::repeated};
  constexpr std::string_view contract = "<backplane/program.h> says what a backend gets.";
  std::vector<Parameter> attributes{
      {"program", Type::list, Parameter::supplied},
      {"parameters", Type::list, Parameter::supplied | Parameter::untold},
      origin};
  all.push_back({{.name = "map",
                  .doc = "Runs a program at each element.",
                  .contract = contract,
                  .dtypes = any_dtype,
                  .outputs = {{"output", Type::any_tensor, Parameter::repeated}},
                  .inputs = {{"input", Type::any_tensor,
                              Parameter::repeated | Parameter::may_alias | Parameter::broadcasts}},
                  .scalars = {scalars},
                  .attributes = attributes},
                 {.check = check_map}});
  attributes.insert(
      attributes.end(),
      {kind_among(kinds), {"axes", Type::axes}, {"shape", Type::list, 0, std::nullopt, -1}});
  all.push_back(
      {{.name = "reduce",
        .doc = "The sum, prod, min, max, argmin or argmax of a program's result over the axes.",
        .contract = contract,
        .dtypes = any_dtype,
        .outputs = {{"out", Type::any_tensor}},
        .inputs = {{"input", Type::any_tensor, Parameter::repeated | Parameter::broadcasts}},
        .scalars = {scalars},
        .attributes = attributes},
       {.check = check_reduce}});
  all.push_back({{.name = "scan",
                  .doc = "The running sum, prod, min or max along the axis.",
                  .contract = contract,
                  .dtypes = any_dtype,
                  .outputs = {{"out", Type::any_tensor}},
                  .inputs = {tensor("x", Parameter::may_alias)},
                  .attributes = {kind_among(std::span(kinds).first(4)), axis}},
                 {.check = check_scan}});
  all.push_back({{.name = "sort",
                  .doc = "A stable sort along the axis. Shorter outputs get the first elements.",
                  .contract = contract,
                  .dtypes = any_dtype,
                  .outputs = {tensor("values", Parameter::optional),
                              {"indices", Type::positions, Parameter::optional}},
                  .inputs = {tensor("x")},
                  .attributes = {axis, attribute("descending", Type::flag, 0)}},
                 {.check = check_sort}});
  all.push_back(
      {{.name = "scatter",
        .doc = "Writes or combines each of the values into out, at its index along the axis.",
        .contract = contract,
        .dtypes = any_dtype,
        .outputs = {tensor("out", Parameter::read_and_written | Parameter::read_in_part)},
        .inputs = {{"indices", Type::indices, Parameter::broadcasts},
                   {"values", Type::any_tensor, Parameter::broadcasts}},
        .attributes = {axis,
                       {"combine", Type::choice, 0, 0, 0, combines},
                       attribute("unique", Type::flag, 0),
                       attribute("drop", Type::flag, 0),
                       origin}},
       {.check = check_scatter, .only_keeps_output = [](const Signature& op) {
          return op.attributes[1][0] == BP_COMBINE_REPLACE;
        }}});
}

}  // namespace backplane::detail
