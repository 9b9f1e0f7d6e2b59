#include "program/functions.hpp"

#include <limits>
#include <numbers>

#include "core/text.hpp"

namespace backplane::detail {
namespace {

/// Spells a function in others.
struct Speller {
  Term operator()(std::string_view function, const Terms& arguments) const {
    return find_function(function).rule(builder, arguments);
  }

  Builder& builder;
};

/// `value`, which a formula has given, as the result of a function of terms like `common`.
Term like(const Term& common, const Term& value) {
  return {value.instruction, common.dtype, common.is_number};
}

/// The terms in the dtype that `common` is computed in, so that nothing rounds them further.
Terms widened(Builder& builder, Terms terms, const Term& common) {
  for (Term& term : terms) term = builder.astype(term, primitives::computed_in(common.dtype));
  return terms;
}

template <int Opcode>
Term arithmetic(Builder& builder, const Terms& terms) {
  return builder.compute(Opcode, terms, builder.common(terms));
}

template <int Opcode>
Term not_of_bools(Builder& builder, const Terms& terms) {
  if (builder.common(terms).dtype == DType::boolean)
    refuse("it does not take bool; use logical_xor or logical_not");
  return arithmetic<Opcode>(builder, terms);
}

template <int Opcode>
Term real_function(Builder& builder, const Terms& terms) {
  return builder.compute(Opcode, terms, builder.common_real(terms));
}

template <int Opcode>
Term rounding(Builder& builder, const Terms& terms) {
  return is_floating(terms[0].dtype) ? real_function<Opcode>(builder, terms) : terms[0];
}

template <int Opcode>
Term on_bits(Builder& builder, const Terms& terms) {
  const DType dtype = builder.common(terms).dtype;
  if (is_floating(dtype) || (dtype == DType::boolean && Opcode >= BP_OPCODE_SHIFT_LEFT))
    refuse("it takes integers, not ", dtype, "; use astype or bitcast");
  return arithmetic<Opcode>(builder, terms);
}

template <int Opcode>
Term logical(Builder& builder, const Terms& terms) {
  return builder.compute(Opcode, terms, {0, DType::boolean});
}

/// Beside a float, a number is rounded to its dtype. Beside an integer, a whole number is exact.
template <int Opcode, bool Swaps = false>
Term comparison(Builder& builder, const Terms& given) {
  Terms terms{given[Swaps ? 1 : 0], given[Swaps ? 0 : 1]};
  Term common = builder.common(terms);
  const auto number = std::ranges::find_if(terms, &Term::is_number);
  if (number == terms.end() || common.is_number) return builder.compute(Opcode, terms, common);
  if (is_floating(common.dtype)) {
    *number = builder.astype(*number, common.dtype);
  } else if (common.dtype == DType::u64) {
    // A negative number is below every element.
    const Speller call{builder};
    const bool holds =
        Opcode == BP_OPCODE_NOT_EQUAL || (Opcode != BP_OPCODE_EQUAL && number == terms.begin());
    return call("where", {call("less", {builder.astype(*number, DType::f32), builder.integer(0)}),
                          builder.number(BP_OPCODE_CONSTANT, DType::boolean, holds ? 1 : 0),
                          builder.compute(Opcode, terms, common)});
  } else if (const auto value = builder.constant_of(*number);
             !value || value->value.u64 > INT32_MAX) {
    common.dtype = DType::i64;
  }
  return builder.compute(Opcode, terms, common);
}

/// An f16 or a bf16 that has not been computed keeps its bits.
Term where(Builder& builder, const Terms& terms) {
  DType dtype = builder.common({terms[1], terms[2]}).dtype;
  const DType result = dtype;
  for (const Term& side : {terms[1], terms[2]}) {
    if (is_floating(result) && !side.is_number && builder[side].dtype != result)
      dtype = primitives::computed_in(result);
  }
  return {builder.emit(BP_OPCODE_WHERE, dtype,
                       {builder.cast(terms[0], DType::boolean), builder.cast(terms[1], dtype),
                        builder.cast(terms[2], dtype)}),
          result};
}

Term power(Builder& builder, const Terms& terms) {
  const std::optional<bp_scalar> exponent = builder.constant_of(terms[1]);
  if (exponent && std::bit_cast<double>(primitives::bits_of(*exponent, DType::f64)) == 2)
    return builder.compute(BP_OPCODE_MULTIPLY, {terms[0], terms[0]}, builder.common(terms));
  return arithmetic<BP_OPCODE_POW>(builder, terms);
}

/// Division that rounds down. For floats it starts from C's exact `fmod`, which rounds to 0.
template <bool GivesRemainder>
Term floor_division(Builder& builder, const Terms& terms) {
  const Term common = builder.common(terms);
  if (!is_floating(common.dtype))
    return builder.compute(GivesRemainder ? BP_OPCODE_REMAINDER : BP_OPCODE_FLOOR_DIVIDE, terms,
                           common);
  const Speller call{builder};
  const Terms both = widened(builder, terms, common);
  const Term &a = both[0], &b = both[1];
  const Term zero = builder.integer(0);
  const Term rest = call("fmod", both);
  const Term is_exact = call("equal", {rest, zero});
  const Term went_up = call(
      "logical_and", {call("logical_not", {is_exact}),
                      call("logical_xor", {call("less", {rest, zero}), call("less", {b, zero})})});
  if (GivesRemainder) {
    return like(common, call("where", {is_exact, call("copysign", {zero, b}),
                                       call("where", {went_up, call("add", {rest, b}), rest})}));
  }
  const Term ratio = call("divide", both);
  const Term near = call("subtract", {call("divide", {call("subtract", {a, rest}), b}), went_up});
  const Term below = call("floor", {near});
  const Term whole =
      call("add", {below, call("greater", {call("subtract", {near, below}), builder.real(0.5)})});
  return like(common,
              call("where", {call("equal", {b, zero}), ratio, call("copysign", {whole, ratio})}));
}

Term sign(Builder& builder, const Terms& terms) {
  const Speller call{builder};
  const Term& x = terms[0];
  if (x.dtype == DType::boolean) return x;
  const Term zero = builder.integer(0);
  const Term unit = call("subtract", {builder.astype(call("greater", {x, zero}), x.dtype),
                                      builder.astype(call("less", {x, zero}), x.dtype)});
  return like(x, is_floating(x.dtype) ? call("where", {call("isnan", {x}), x, unit}) : unit);
}

Term sign_bit(Builder& builder, const Terms& terms) {
  const Speller call{builder};
  const Term& x = terms[0];
  if (!is_floating(x.dtype)) return call("less", {x, builder.integer(0)});
  const DType held = x.is_number ? x.dtype : builder[x].dtype;
  const DType bits = size_of(held) == 2 ? DType::i16 : size_of(held) == 4 ? DType::i32 : DType::i64;
  return call("less", {{builder.emit(BP_OPCODE_BITCAST, bits, {builder.cast(x, held)}), bits},
                       builder.integer(0)});
}

/// The neighbour of an f16 or a bf16 is one away in its bits.
Term next_after(Builder& builder, const Terms& terms) {
  const Term common = builder.common_real(terms);
  if (size_of(common.dtype) > 2) return builder.compute(BP_OPCODE_NEXTAFTER, terms, common);
  const Speller call{builder};
  const Term from = builder.astype(terms[0], common.dtype);
  const Term to = builder.astype(terms[1], common.dtype);
  const auto bits = [&](const Term& x) {
    return Term{builder.emit(BP_OPCODE_BITCAST, DType::u16, {x.instruction}), DType::u16};
  };
  const Term zero = builder.integer(0);
  const Term one = builder.integer(1);
  const Term grows = call("equal", {call("less", {from, to}), call("greater", {from, zero})});
  const Term least =
      call("bitwise_or", {call("bitwise_and", {bits(to), builder.integer(0x8000)}), one});
  const Term moved = call("where", {call("equal", {from, zero}), least,
                                    call("where", {grows, call("add", {bits(from), one}),
                                                   call("subtract", {bits(from), one})})});
  const Term next{builder.emit(BP_OPCODE_BITCAST, common.dtype, {moved.instruction}), common.dtype};
  const Term differ = call("logical_or", {call("less", {from, to}), call("less", {to, from})});
  return call("where", {differ, next, call("where", {call("isnan", {from}), from, to})});
}

Term log_add_exp(Builder& builder, const Terms& terms) {
  const Speller call{builder};
  const Term common = builder.common_real(terms);
  const Terms both = widened(builder, terms, common);
  const Term larger = call("maximum", both);
  const Term lesser = call("exp", {call("subtract", {call("minimum", both), larger})});
  // Two equal infinities have no difference.
  const Term gain = call(
      "where", {call("equal", both), builder.real(std::numbers::ln2), call("log1p", {lesser})});
  return like(common, call("add", {larger, gain}));
}

template <int Opcode>
Term beside_infinity(Builder& builder, const Terms& terms) {
  const Term common = builder.common_real(terms);
  return builder.compute(Opcode,
                         {builder.compute(BP_OPCODE_ABS, terms, common),
                          builder.real(std::numeric_limits<double>::infinity())},
                         common);
}

Term inverted(Builder& builder, const Terms& terms) {
  const Term ones = terms[0].dtype == DType::boolean
                        ? builder.number(BP_OPCODE_CONSTANT, DType::boolean, 1)
                        : builder.integer(-1);
  return on_bits<BP_OPCODE_XOR>(builder, {terms[0], ones});
}

constexpr Function function_table[] = {
    {"bool", 0},
    {"signed", 0},
    {"unsigned", 0},
    {"real", 0},
    {"index", 0},
    {"position", 0},
    {"size", 0},
    {"table_size", 1, nullptr, true},
    {"load", Function::variadic, nullptr, true},
    {"load_or", Function::variadic, nullptr, true},
    {"astype", 1},
    {"bitcast", 1},
    {"where", 3, where},

    {"abs", 1, arithmetic<BP_OPCODE_ABS>},
    {"negative", 1, not_of_bools<BP_OPCODE_NEGATIVE>},
    {"positive", 1, [](Builder&, const Terms& x) { return x[0]; }},
    {"sign", 1, sign},
    {"square", 1,
     [](Builder& b, const Terms& x) {
       return Speller{b}("multiply", {x[0], x[0]});
     }},
    {"reciprocal", 1,
     [](Builder& b, const Terms& x) {
       return Speller{b}("divide", {b.integer(1), x[0]});
     }},
    {"add", 2, arithmetic<BP_OPCODE_ADD>},
    {"subtract", 2, not_of_bools<BP_OPCODE_SUBTRACT>},
    {"multiply", 2, arithmetic<BP_OPCODE_MULTIPLY>},
    {"divide", 2, real_function<BP_OPCODE_DIVIDE>},
    {"floor_divide", 2, floor_division<false>},
    {"remainder", 2, floor_division<true>},
    {"pow", 2, power},
    {"minimum", 2, arithmetic<BP_OPCODE_MINIMUM>},
    {"maximum", 2, arithmetic<BP_OPCODE_MAXIMUM>},
    {"clip", 3,
     [](Builder& b, const Terms& x) {
       return Speller{b}("minimum", {Speller{b}("maximum", {x[0], x[1]}), x[2]});
     }},
    {"fma", 3,
     [](Builder& b, const Terms& x) {
       if (is_floating(b.common(x).dtype)) return real_function<BP_OPCODE_FMA>(b, x);
       return Speller{b}("add", {b.compute(BP_OPCODE_MULTIPLY, {x[0], x[1]}, b.common(x)), x[2]});
     }},

    {"floor", 1, rounding<BP_OPCODE_FLOOR>},
    {"ceil", 1, rounding<BP_OPCODE_CEIL>},
    {"trunc", 1, rounding<BP_OPCODE_TRUNC>},
    {"round", 1, rounding<BP_OPCODE_RINT>},

    {"sqrt", 1, real_function<BP_OPCODE_SQRT>},
    {"rsqrt", 1, real_function<BP_OPCODE_RSQRT>},
    {"exp", 1, real_function<BP_OPCODE_EXP>},
    {"expm1", 1, real_function<BP_OPCODE_EXPM1>},
    {"log", 1, real_function<BP_OPCODE_LOG>},
    {"log1p", 1, real_function<BP_OPCODE_LOG1P>},
    {"log2", 1, real_function<BP_OPCODE_LOG2>},
    {"log10", 1, real_function<BP_OPCODE_LOG10>},
    {"sigmoid", 1, real_function<BP_OPCODE_SIGMOID>},
    {"sin", 1, real_function<BP_OPCODE_SIN>},
    {"cos", 1, real_function<BP_OPCODE_COS>},
    {"tan", 1, real_function<BP_OPCODE_TAN>},
    {"asin", 1, real_function<BP_OPCODE_ASIN>},
    {"acos", 1, real_function<BP_OPCODE_ACOS>},
    {"atan", 1, real_function<BP_OPCODE_ATAN>},
    {"sinh", 1, real_function<BP_OPCODE_SINH>},
    {"cosh", 1, real_function<BP_OPCODE_COSH>},
    {"tanh", 1, real_function<BP_OPCODE_TANH>},
    {"asinh", 1, real_function<BP_OPCODE_ASINH>},
    {"acosh", 1, real_function<BP_OPCODE_ACOSH>},
    {"atanh", 1, real_function<BP_OPCODE_ATANH>},
    {"erf", 1, real_function<BP_OPCODE_ERF>},
    {"erfc", 1, real_function<BP_OPCODE_ERFC>},
    {"atan2", 2, real_function<BP_OPCODE_ATAN2>},
    {"hypot", 2, real_function<BP_OPCODE_HYPOT>},
    {"copysign", 2, real_function<BP_OPCODE_COPYSIGN>},
    {"fmod", 2, real_function<BP_OPCODE_FMOD>},
    {"nextafter", 2, next_after},
    {"logaddexp", 2, log_add_exp},

    {"equal", 2, comparison<BP_OPCODE_EQUAL>},
    {"not_equal", 2, comparison<BP_OPCODE_NOT_EQUAL>},
    {"less", 2, comparison<BP_OPCODE_LESS>},
    {"less_equal", 2, comparison<BP_OPCODE_LESS_EQUAL>},
    {"greater", 2, comparison<BP_OPCODE_LESS, true>},
    {"greater_equal", 2, comparison<BP_OPCODE_LESS_EQUAL, true>},
    {"logical_and", 2, logical<BP_OPCODE_AND>},
    {"logical_or", 2, logical<BP_OPCODE_OR>},
    {"logical_xor", 2, logical<BP_OPCODE_XOR>},
    {"logical_not", 1,
     [](Builder& b, const Terms& x) { return inverted(b, {b.astype(x[0], DType::boolean)}); }},
    {"isnan", 1,
     [](Builder& b, const Terms& x) {
       return Speller{b}("not_equal", {x[0], x[0]});
     }},
    {"isinf", 1, beside_infinity<BP_OPCODE_EQUAL>},
    {"isfinite", 1, beside_infinity<BP_OPCODE_LESS>},
    {"signbit", 1, sign_bit},

    {"bitwise_invert", 1, inverted},
    {"bitwise_and", 2, on_bits<BP_OPCODE_AND>},
    {"bitwise_or", 2, on_bits<BP_OPCODE_OR>},
    {"bitwise_xor", 2, on_bits<BP_OPCODE_XOR>},
    {"bitwise_left_shift", 2, on_bits<BP_OPCODE_SHIFT_LEFT>},
    {"bitwise_right_shift", 2, on_bits<BP_OPCODE_SHIFT_RIGHT>},
};

}  // namespace

std::span<const Function> all_functions() { return function_table; }

const Function& find_function(std::string_view name) {
  const auto* found = std::ranges::find(function_table, name, &Function::name);
  if (found == std::end(function_table))
    fail(ErrorCode::unsupported, "this version of Backplane has no function ", quote(name));
  return *found;
}

std::span<const MathFunction> math_functions() {
  static const auto* const listed = [] {
    auto* all = new std::vector<MathFunction>;
    for (const Function& function : function_table) {
      if (function.rule != nullptr) all->push_back({function.name, function.arity});
    }
    return all;
  }();
  return *listed;
}

}  // namespace backplane::detail
