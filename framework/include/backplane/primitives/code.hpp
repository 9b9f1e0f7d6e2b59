/// A typed program in C++: the instructions of program.h, read from their numbers and checked.
#pragma once

#include <backplane/program.h>

#include <backplane/layout.hpp>
#include <backplane/primitives/dtypes.hpp>
#include <span>
#include <vector>

namespace backplane::primitives {

struct Instruction {
  int opcode;  ///< A `BP_OPCODE_*`.
  DType dtype;
  std::int64_t number = 0;
  std::vector<std::size_t> arguments{};
};

using Code = std::vector<Instruction>;

/// An opcode whose arguments all have one dtype.
struct Arithmetic {
  enum Takes { numbers, bits, integers, reals };

  bool takes(DType dtype) const {
    if (dtype == DType::boolean) return domain == bits;
    return computed_in(dtype) == dtype &&
           (domain == numbers || is_floating(dtype) == (domain == reals));
  }

  int opcode;
  std::string_view name;  ///< If it takes only reals, that of the function in C.
  std::size_t arity;
  Takes domain = reals;
  bool compares = false;
};

inline constexpr Arithmetic arithmetic_opcodes[] = {
    {BP_OPCODE_EQUAL, "equal", 2, Arithmetic::numbers, true},
    {BP_OPCODE_NOT_EQUAL, "not_equal", 2, Arithmetic::numbers, true},
    {BP_OPCODE_LESS, "less", 2, Arithmetic::numbers, true},
    {BP_OPCODE_LESS_EQUAL, "less_equal", 2, Arithmetic::numbers, true},
    {BP_OPCODE_NEGATIVE, "negative", 1, Arithmetic::numbers},
    {BP_OPCODE_ABS, "abs", 1, Arithmetic::numbers},
    {BP_OPCODE_ADD, "add", 2, Arithmetic::numbers},
    {BP_OPCODE_SUBTRACT, "subtract", 2, Arithmetic::numbers},
    {BP_OPCODE_MULTIPLY, "multiply", 2, Arithmetic::numbers},
    {BP_OPCODE_MINIMUM, "minimum", 2, Arithmetic::numbers},
    {BP_OPCODE_MAXIMUM, "maximum", 2, Arithmetic::numbers},
    {BP_OPCODE_POW, "pow", 2, Arithmetic::numbers},
    {BP_OPCODE_AND, "and", 2, Arithmetic::bits},
    {BP_OPCODE_OR, "or", 2, Arithmetic::bits},
    {BP_OPCODE_XOR, "xor", 2, Arithmetic::bits},
    {BP_OPCODE_FLOOR_DIVIDE, "floor_divide", 2, Arithmetic::integers},
    {BP_OPCODE_REMAINDER, "remainder", 2, Arithmetic::integers},
    {BP_OPCODE_SHIFT_LEFT, "shift_left", 2, Arithmetic::integers},
    {BP_OPCODE_SHIFT_RIGHT, "shift_right", 2, Arithmetic::integers},
    {BP_OPCODE_DIVIDE, "divide", 2},
    {BP_OPCODE_FMA, "fma", 3},
    {BP_OPCODE_FMOD, "fmod", 2},
    {BP_OPCODE_COPYSIGN, "copysign", 2},
    {BP_OPCODE_NEXTAFTER, "nextafter", 2},
    {BP_OPCODE_HYPOT, "hypot", 2},
    {BP_OPCODE_ATAN2, "atan2", 2},
    {BP_OPCODE_FLOOR, "floor", 1},
    {BP_OPCODE_CEIL, "ceil", 1},
    {BP_OPCODE_TRUNC, "trunc", 1},
    {BP_OPCODE_RINT, "rint", 1},
    {BP_OPCODE_SQRT, "sqrt", 1},
    {BP_OPCODE_RSQRT, "rsqrt", 1},
    {BP_OPCODE_EXP, "exp", 1},
    {BP_OPCODE_EXPM1, "expm1", 1},
    {BP_OPCODE_LOG, "log", 1},
    {BP_OPCODE_LOG1P, "log1p", 1},
    {BP_OPCODE_LOG2, "log2", 1},
    {BP_OPCODE_LOG10, "log10", 1},
    {BP_OPCODE_SIGMOID, "sigmoid", 1},
    {BP_OPCODE_SIN, "sin", 1},
    {BP_OPCODE_COS, "cos", 1},
    {BP_OPCODE_TAN, "tan", 1},
    {BP_OPCODE_ASIN, "asin", 1},
    {BP_OPCODE_ACOS, "acos", 1},
    {BP_OPCODE_ATAN, "atan", 1},
    {BP_OPCODE_SINH, "sinh", 1},
    {BP_OPCODE_COSH, "cosh", 1},
    {BP_OPCODE_TANH, "tanh", 1},
    {BP_OPCODE_ASINH, "asinh", 1},
    {BP_OPCODE_ACOSH, "acosh", 1},
    {BP_OPCODE_ATANH, "atanh", 1},
    {BP_OPCODE_ERF, "erf", 1},
    {BP_OPCODE_ERFC, "erfc", 1},
};

/// Null for any other opcode.
inline const Arithmetic* arithmetic_of(std::int64_t opcode) {
  const auto* found = std::ranges::find(arithmetic_opcodes, opcode, &Arithmetic::opcode);
  return found != std::end(arithmetic_opcodes) ? found : nullptr;
}

/// All that a program may refer to.
struct Surroundings {
  Dims shape;  ///< It runs at each element of this.
  std::vector<Layout> inputs;
  std::size_t scalar_count = 0;
  std::size_t output_count = 0;
};

namespace detail {

/// Whether the last instruction of `code` is well typed, and refers only to what there is.
inline bool ends_soundly(const Code& code, const Surroundings& around) {
  const auto& [opcode, dtype, number, arguments] = code.back();
  const std::size_t count = arguments.size();
  const auto argument = [&](std::size_t i) { return code[code.back().arguments[i]].dtype; };
  const auto is_below = [](std::int64_t value, std::size_t limit) {
    return static_cast<std::uint64_t>(value) < limit;
  };
  const Layout* input = is_below(number, around.inputs.size()) ? &around.inputs[number] : nullptr;
  const bool gives_index = count == 0 && dtype == DType::i64;
  switch (opcode) {
    case BP_OPCODE_INPUT:
      return count == 0 && input != nullptr && input->dtype == dtype &&
             input->shape == around.shape;
    case BP_OPCODE_SCALAR: return count == 0 && is_below(number, around.scalar_count);
    case BP_OPCODE_CONSTANT: return count == 0 && (dtype != DType::boolean || is_below(number, 2));
    case BP_OPCODE_LOAD:
    case BP_OPCODE_LOAD_OR:
      if (input == nullptr || input->dtype != dtype ||
          count != input->rank() + (opcode == BP_OPCODE_LOAD_OR ? 1 : 0))
        return false;
      for (std::size_t i = 0; i < count; ++i) {
        if (argument(i) != (i < input->rank() ? DType::i64 : dtype)) return false;
      }
      return true;
    case BP_OPCODE_OUTPUT:
      return count == 1 && argument(0) == dtype && is_below(number, around.output_count);
    case BP_OPCODE_WHERE:
      return count == 3 && argument(0) == DType::boolean && argument(1) == dtype &&
             argument(2) == dtype;
    case BP_OPCODE_CAST: return count == 1;
    case BP_OPCODE_BITCAST:
      return count == 1 && size_of(argument(0)) == size_of(dtype) && dtype != DType::boolean &&
             argument(0) != DType::boolean;
    case BP_OPCODE_INDEX:
    case BP_OPCODE_SIZE: return gives_index && is_below(number, around.shape.size());
    case BP_OPCODE_POSITION: return gives_index;
    case BP_OPCODE_TABLE_SIZE:
      return gives_index && is_below(number, around.inputs.size() * max_rank) &&
             is_below(number % BP_MAX_RANK, around.inputs[number / BP_MAX_RANK].rank());
    default: break;
  }
  const Arithmetic& rule = *arithmetic_of(opcode);
  if (count != rule.arity || !rule.takes(argument(0))) return false;
  for (std::size_t i = 1; i < count; ++i) {
    if (argument(i) != argument(0)) return false;
  }
  return dtype == (rule.compares ? DType::boolean : argument(0));
}

}  // namespace detail

/// Reads and checks the attribute `program`. It throws `unsupported` for an opcode or a dtype that
/// this version does not know, and `invalid_argument` for anything else that is wrong. Code that it
/// returns writes each output once, and can touch no memory but its operands'.
inline Code read_code(std::span<const std::int64_t> words, const Surroundings& around) {
  Code code;
  const auto refuse = [&](const char* problem, ErrorCode error = ErrorCode::invalid_argument) {
    throw Error(error, std::string("the program ") + problem + ", after " +
                           std::to_string(code.size()) + " instructions");
  };
  std::vector<int> writes(around.output_count);
  while (!words.empty()) {
    if (code.size() == BP_MAX_INSTRUCTIONS) refuse("is too long");
    if (words.size() < 4 || static_cast<std::uint64_t>(words[3]) > words.size() - 4)
      refuse("is cut short");
    if ((words[0] < 0 || words[0] > BP_OPCODE_TABLE_SIZE) && arithmetic_of(words[0]) == nullptr)
      refuse("has an unknown opcode", ErrorCode::unsupported);
    const auto dtype = static_cast<DType>(words[1]);
    if (static_cast<std::int64_t>(dtype) != words[1] || to_string(dtype).empty())
      refuse("has an unknown dtype", ErrorCode::unsupported);
    Instruction& next = code.emplace_back(Instruction{static_cast<int>(words[0]), dtype, words[2]});
    for (const std::uint64_t argument : words.subspan(4, words[3])) {
      if (argument >= code.size() - 1 || code[argument].opcode == BP_OPCODE_OUTPUT)
        refuse("uses a value that it has not computed");
      next.arguments.push_back(argument);
    }
    if (!detail::ends_soundly(code, around)) refuse("is ill typed");
    if (next.opcode == BP_OPCODE_OUTPUT) ++writes[next.number];
    words = words.subspan(4 + next.arguments.size());
  }
  if (std::ranges::count(writes, 1) != std::ssize(writes))
    refuse("does not write each output once");
  return code;
}

/// The numbers that `read_code` reads.
inline std::vector<std::int64_t> words_of(const Code& code) {
  std::vector<std::int64_t> words;
  for (const auto& [opcode, dtype, number, arguments] : code) {
    for (const std::int64_t word :
         {std::int64_t{opcode}, static_cast<std::int64_t>(dtype), number, std::ssize(arguments)})
      words.push_back(word);
    for (const std::size_t argument : arguments)
      words.push_back(static_cast<std::int64_t>(argument));
  }
  return words;
}

}  // namespace backplane::primitives
