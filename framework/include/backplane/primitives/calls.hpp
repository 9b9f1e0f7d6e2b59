/// A call of each primitive of program.h, read from a `bp_op`. Each throws `unsupported` for an
/// operand, an attribute or a scalar that this version does not know.
#pragma once

#include <backplane/primitives/code.hpp>
#include <optional>
#include <utility>

namespace backplane::primitives {

namespace detail {

[[noreturn]] inline void decline(const std::string& reason) {
  throw Error(ErrorCode::unsupported, reason);
}

/// Nothing for an operand that is left out.
inline std::optional<Layout> layout_of(const bp_operand* const* operands, std::size_t count,
                                       std::size_t index) {
  if (index >= count || operands[index] == nullptr) return std::nullopt;
  const bp_operand& raw = *operands[index];
  const auto dtype = static_cast<DType>(raw.dtype.code << 8 | raw.dtype.bits);
  if (to_string(dtype).empty() || raw.dtype.lanes != 1) decline("it does not know that dtype");
  if (raw.rank > BP_MAX_RANK) decline("it does not take a rank above 8");
  const auto rank = static_cast<std::size_t>(raw.rank);
  return Layout{dtype, Dims(std::span(raw.shape, rank)), Dims(std::span(raw.strides, rank))};
}

/// The parts of a `bp_op`, which has no more of them than its reader expects.
class Reader {
 public:
  Reader(const bp_op& op, std::size_t outputs, std::size_t inputs, std::size_t scalars,
         std::initializer_list<std::string_view> attributes)
      : op_(op) {
    if (op.output_count > outputs || op.input_count > inputs || op.scalar_count > scalars)
      decline("it does not take so many operands or scalars");
    for (const bp_attribute* given : std::span(op.attributes, op.attribute_count)) {
      if (std::ranges::find(attributes, given->name) == attributes.end())
        decline(std::string("it does not take the attribute ") + given->name);
    }
  }

  Layout output(std::size_t i) const { return needed(layout_of(op_.outputs, op_.output_count, i)); }
  Layout input(std::size_t i) const { return needed(layout_of(op_.inputs, op_.input_count, i)); }

  std::span<const std::int64_t> numbers(std::string_view name) const {
    for (const bp_attribute* given : std::span(op_.attributes, op_.attribute_count)) {
      if (name == given->name) return {given->values, given->value_count};
    }
    return {};
  }
  /// An attribute with one number, from 0 to `last`.
  int choice(std::string_view name, int last) const {
    const auto values = numbers(name);
    if (values.empty()) return 0;
    if (values.size() > 1 || values[0] < 0 || values[0] > last)
      decline("it does not know that value of " + std::string(name));
    return static_cast<int>(values[0]);
  }
  std::string origin() const {
    const auto letters = numbers("origin");
    return letters.empty() ? op_.name : std::string(letters.begin(), letters.end());
  }

 private:
  static Layout needed(const std::optional<Layout>& operand) {
    if (!operand) decline("it needs an operand that is left out");
    return *operand;
  }

  const bp_op& op_;
};

}  // namespace detail

/// What `map` and `reduce` share.
struct ProgramCall : Surroundings {
  /// Whether an instruction's value moves through memory, or counts up, along the axes of `shape`.
  static bool is_walked(const Instruction& instruction) {
    return instruction.opcode == BP_OPCODE_INPUT || instruction.opcode == BP_OPCODE_INDEX ||
           instruction.opcode == BP_OPCODE_POSITION;
  }
  /// How far it moves along each axis.
  Dims strides_of(const Instruction& walked) const {
    if (walked.opcode == BP_OPCODE_INPUT) return inputs[walked.number].strides;
    Dims strides = dense_strides(shape);
    for (std::size_t axis = 0; walked.opcode == BP_OPCODE_INDEX && axis < shape.size(); ++axis)
      strides[axis] = std::cmp_equal(axis, walked.number) ? 1 : 0;
    return strides;
  }
  /// The value of a `BP_OPCODE_SIZE` or a `BP_OPCODE_TABLE_SIZE`.
  std::int64_t size_in(const Instruction& size) const {
    if (size.opcode == BP_OPCODE_SIZE) return shape[size.number];
    return inputs[size.number / BP_MAX_RANK].shape[size.number % BP_MAX_RANK];
  }

  Code code;
  std::vector<Layout> outputs;
  std::vector<int> aliases;  ///< Of each input: the output that is the very same view, else -1.
  std::string origin;        ///< The op that an error names.

 protected:
  void read(const bp_op& op, const detail::Reader& reader) {
    for (std::size_t i = 0; i < op.output_count; ++i) outputs.push_back(reader.output(i));
    for (std::size_t i = 0; i < op.input_count; ++i) {
      inputs.push_back(reader.input(i));
      aliases.push_back(op.inputs[i]->aliases);
    }
    scalar_count = op.scalar_count;
    output_count = op.output_count;
    origin = reader.origin();
    code = read_code(reader.numbers("program"), *this);
  }
};

struct MapCall : ProgramCall {
  explicit MapCall(const bp_op& op) {
    const detail::Reader reader(op, BP_MAX_PROGRAM_TENSORS, BP_MAX_PROGRAM_TENSORS,
                                BP_MAX_PROGRAM_SCALARS, {"program", "origin"});
    shape = reader.output(0).shape;
    read(op, reader);
    for (const Instruction& write : code) {
      if (write.opcode == BP_OPCODE_OUTPUT && write.dtype != outputs[write.number].dtype)
        throw Error(ErrorCode::invalid_argument, "the program writes an output in another dtype");
    }
  }
};

struct ReduceCall : ProgramCall {
  explicit ReduceCall(const bp_op& op) {
    const detail::Reader reader(op, 1, BP_MAX_PROGRAM_TENSORS, BP_MAX_PROGRAM_SCALARS,
                                {"program", "origin", "kind", "shape"});
    shape = Dims(reader.numbers("shape"));
    kind = reader.choice("kind", BP_REDUCE_ARGMAX);
    const Layout out = reader.output(0);
    read(op, reader);
    accumulator = std::ranges::find(code, BP_OPCODE_OUTPUT, &Instruction::opcode)->dtype;
    if (accumulator != accumulator_of(accumulator, accumulator))
      detail::decline("it does not fold that dtype");
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      (out.shape[axis] == shape[axis] ? kept : folded).push_back(static_cast<std::int64_t>(axis));
  }

  bool gives_position() const { return kind == BP_REDUCE_ARGMIN || kind == BP_REDUCE_ARGMAX; }

  int kind;  ///< A `BP_REDUCE_*`.
  DType accumulator;
  Dims kept, folded;  ///< Axes.
};

struct ScanCall {
  explicit ScanCall(const bp_op& op) {
    const detail::Reader reader(op, 1, 1, 0, {"kind"});
    out = reader.output(0);
    x = reader.input(0);
    kind = reader.choice("kind", BP_REDUCE_MAX);
  }

  Layout out, x;
  int kind;  ///< A `BP_REDUCE_*`.
};

struct SortCall {
  explicit SortCall(const bp_op& op) {
    const detail::Reader reader(op, 2, 1, 0, {"descending"});
    values = detail::layout_of(op.outputs, op.output_count, 0);
    indices = detail::layout_of(op.outputs, op.output_count, 1);
    x = reader.input(0);
    kept = reader.output(values ? 0 : 1).shape.back();
    descending = reader.choice("descending", 1) != 0;
  }

  std::optional<Layout> values, indices;
  Layout x;
  std::int64_t kept;  ///< The length of the outputs' rows.
  bool descending;
};

struct ScatterCall {
  explicit ScatterCall(const bp_op& op) {
    const detail::Reader reader(op, 1, 2, 0, {"combine", "unique", "drop", "origin"});
    out = reader.output(0);
    indices = reader.input(0);
    values = reader.input(1);
    combine = reader.choice("combine", BP_COMBINE_MAX);
    unique = reader.choice("unique", 1) != 0;
    drop = reader.choice("drop", 1) != 0;
    origin = reader.origin();
  }

  Layout out, indices, values;
  int combine;  ///< A `BP_COMBINE_*`.
  bool unique, drop;
  std::string origin;  ///< The op that an error names.
};

/// What a primitive throws for an index that is out of range.
inline Error out_of_range(std::string_view origin, std::int64_t index, std::int64_t size) {
  return {ErrorCode::invalid_argument,
          std::string(origin) + ": the index " + std::to_string(index) +
              " is out of range for a size of " + std::to_string(size)};
}

}  // namespace backplane::primitives
