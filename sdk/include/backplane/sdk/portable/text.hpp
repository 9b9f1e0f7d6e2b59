/// The pieces that kernel sources are written from.
#pragma once

#include <backplane/primitives/code.hpp>
#include <cmath>
#include <string>

namespace backplane::sdk::portable::detail {

using Names = std::initializer_list<std::pair<std::string_view, std::string>>;

/// `text`, with each `{name}` replaced.
inline std::string filled(std::string text, Names names) {
  for (const auto& [name, value] : names) {
    const std::string mark = "{" + std::string(name) + "}";
    for (std::size_t at = 0; (at = text.find(mark, at)) != std::string::npos; at += value.size())
      text.replace(at, mark.size(), value);
  }
  return text;
}

/// What every source starts with. An f16, a bf16 and a bool are held in integers.
inline constexpr const char* common_source = R"(
typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned int u32;
typedef long i64;
typedef unsigned long u64;
typedef float f32;
typedef u16 f16;
typedef u16 bf16;
typedef u8 b8;
#define AT(type, bytes) ((BP_GLOBAL type*)(bytes))
#define BITS(real, bits) \
  BP_FUNCTION real real##_of(bits x) { union { bits from; real to; } u; u.from = x; return u.to; } \
  BP_FUNCTION bits bits##_of(real x) { union { real from; bits to; } u; u.from = x; return u.to; }
BITS(f32, u32)
BP_FUNCTION f32 widen_bf16(bf16 x) { return f32_of((u32)x << 16); }
BP_FUNCTION bf16 narrow_bf16(f32 x) {
  const u32 bits = u32_of(x);
  return (bf16)((x != x ? bits | 0x400000u : bits + 0x7fffu + (bits >> 16 & 1u)) >> 16);
}
BP_FUNCTION f32 widen_f16(f16 x) {
  const u32 shifted = (u32)(x & 0x7fff) << 13;
  const u32 normal = shifted + (shifted >= 0x0f800000u ? 0x70000000u : 0x38000000u);
  const u32 subnormal = u32_of((f32)(x & 0x3ff) * f32_of(0x33800000u));
  return f32_of((shifted < 0x00800000u ? subnormal : normal) | (u32)(x & 0x8000) << 16);
}
BP_FUNCTION f16 narrow_f16(f32 x) {
  const u32 size = u32_of(x) & 0x7fffffffu;
  u32 bits = (size - 0x38000000u + 0xfffu + (size >> 13 & 1u)) >> 13;
  if (size >= 0x47800000u) bits = size > 0x7f800000u ? 0x7e00u : 0x7c00u;
  // Beside one half, the last bit of an f32 is worth what that of a subnormal f16 is.
  if (size < 0x38800000u) bits = u32_of(f32_of(size) + 0.5f) - 0x3f000000u;
  return (f16)(bits | (u32_of(x) >> 16 & 0x8000u));
}
BP_FUNCTION u64 integer_power(u64 base, u64 exponent) {
  u64 result = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) result *= (exponent & 1) != 0 ? base : 1;
  return result;
}
// As the first report of an sdk::Fault.
BP_FUNCTION void report(BP_GLOBAL u8* fault, i64 origin, i64 index, i64 size) {
  AT(i64, fault)[0] = origin;
  AT(i64, fault)[1] = index;
  AT(i64, fault)[2] = size;
}
)";

inline constexpr const char* f64_source = "typedef double f64;\nBITS(f64, u64)\n";

inline std::string type_of(DType dtype) {
  return dtype == DType::boolean ? "b8" : std::string(to_string(dtype));
}

/// The unsigned integer of the dtype's size.
inline std::string bits_type_of(DType dtype) { return "u" + std::to_string(size_of(dtype) * 8); }

/// The value whose bits are the low ones of an integer.
inline std::string from_bits(DType dtype, const std::string& bits) {
  if (dtype == DType::f32 || dtype == DType::f64)
    return type_of(dtype) + "_of((" + bits_type_of(dtype) + ")" + bits + ")";
  return "(" + type_of(dtype) + ")" + bits;
}

inline std::string to_bits(DType dtype, const std::string& value) {
  const bool is_real = dtype == DType::f32 || dtype == DType::f64;
  return is_real ? bits_type_of(dtype) + "_of(" + value + ")"
                 : "(" + bits_type_of(dtype) + ")" + value;
}

inline std::string constant(DType dtype, std::uint64_t bits) {
  return from_bits(dtype, std::to_string(bits) + "ul");
}

/// An element as it is read from memory, where a bool may be any byte.
inline std::string element(DType dtype, const std::string& bytes, const std::string& offset) {
  const std::string place = "AT(" + type_of(dtype) + ", " + bytes + ")[" + offset + "]";
  return dtype == DType::boolean ? "(b8)(" + place + " != 0)" : place;
}

/// Casts as the op `copy` does. `x` is a name, since it may be written several times.
inline std::string cast_of(DType to, DType from, const std::string& x) {
  if (to == from) return x;
  if (from == DType::f16 || from == DType::bf16)
    return cast_of(to, DType::f32, "widen_" + type_of(from) + "(" + x + ")");
  if (to == DType::f16 || to == DType::bf16) return "narrow_" + type_of(to) + "((f32)" + x + ")";
  if (to == DType::boolean) return "(b8)(" + x + " != 0)";
  if (is_floating(to) || !is_floating(from)) return "(" + type_of(to) + ")" + x;
  const bool is_signed = primitives::is_signed_integer(to);
  const int bits = static_cast<int>(size_of(to)) * 8 - (is_signed ? 1 : 0);
  const std::uint64_t most = ~std::uint64_t{0} >> (64 - bits);
  const auto real = [&](double value) {
    return constant(from, primitives::bits_of({BP_SCALAR_F64, {.f64 = value}}, from));
  };
  return filled(
      "({T})({x} >= {limit} ? {most} : {x} > {floor} ? ({T}){x} : {x} == {x} ? {least} : 0)",
      {{"T", type_of(to)},
       {"x", x},
       {"limit", real(std::ldexp(1.0, bits))},
       {"floor", real(is_signed ? -std::ldexp(1.0, bits) : 0)},
       {"most", constant(to, most)},
       {"least", constant(to, is_signed ? ~most : 0)}});
}

/// An arithmetic instruction on `{a}`, `{b}` and `{c}` of type `{T}`, whose bits are of type `{U}`.
inline std::string formula_of(int opcode, DType dtype) {
  const bool is_real = is_floating(dtype);
  const bool is_signed = primitives::is_signed_integer(dtype);
  switch (opcode) {
    case BP_OPCODE_EQUAL: return "{a} == {b}";
    case BP_OPCODE_NOT_EQUAL: return "{a} != {b}";
    case BP_OPCODE_LESS: return "{a} < {b}";
    case BP_OPCODE_LESS_EQUAL: return "{a} <= {b}";
    case BP_OPCODE_NEGATIVE: return is_real ? "-{a}" : "0 - ({U}){a}";
    case BP_OPCODE_ABS:
      return is_real ? "fabs({a})" : is_signed ? "{a} < 0 ? 0 - ({U}){a} : ({U}){a}" : "{a}";
    case BP_OPCODE_ADD: return is_real ? "{a} + {b}" : "({U}){a} + ({U}){b}";
    case BP_OPCODE_SUBTRACT: return is_real ? "{a} - {b}" : "({U}){a} - ({U}){b}";
    case BP_OPCODE_MULTIPLY: return is_real ? "{a} * {b}" : "({U}){a} * ({U}){b}";
    case BP_OPCODE_MINIMUM:
      return is_real ? "{a} < {b} || {a} != {a} ? {a} : {b}" : "{a} < {b} ? {a} : {b}";
    case BP_OPCODE_MAXIMUM:
      return is_real ? "{a} > {b} || {a} != {a} ? {a} : {b}" : "{a} > {b} ? {a} : {b}";
    case BP_OPCODE_POW:
      if (is_real) break;
      return is_signed ? "{b} < 0 && {a} != 1 && {a} != -1 ? 0 : integer_power({a}, {b})"
                       : "integer_power({a}, {b})";
    case BP_OPCODE_AND: return "{a} & {b}";
    case BP_OPCODE_OR: return "{a} | {b}";
    case BP_OPCODE_XOR: return "{a} ^ {b}";
    case BP_OPCODE_FLOOR_DIVIDE:
      return is_signed ? "{b} == 0 ? 0 : {b} == -1 ? ({T})(0 - ({U}){a}) : {a} / {b} - ({a} % {b} "
                         "!= 0 && ({a} ^ {b}) < 0)"
                       : "{b} == 0 ? 0 : {a} / {b}";
    case BP_OPCODE_REMAINDER:
      return is_signed ? "{b} == 0 || {b} == -1 ? 0 : {a} % {b} + ({a} % {b} != 0 && ({a} ^ {b}) < "
                         "0 ? {b} : 0)"
                       : "{b} == 0 ? 0 : {a} % {b}";
    case BP_OPCODE_SHIFT_LEFT: return "({U}){b} < 8 * sizeof({T}) ? ({U}){a} << {b} : 0";
    case BP_OPCODE_SHIFT_RIGHT:
      return "({U}){b} < 8 * sizeof({T}) ? {a} >> {b} : {a} >> (8 * sizeof({T}) - 1) >> 1";
    case BP_OPCODE_DIVIDE: return "{a} / {b}";
    case BP_OPCODE_SIGMOID: return "1 / (1 + exp(-{a}))";
    default: break;
  }
  const primitives::Arithmetic& function = *primitives::arithmetic_of(opcode);
  return std::string(function.name) + (function.arity == 1   ? "({a})"
                                       : function.arity == 2 ? "({a}, {b})"
                                                             : "({a}, {b}, {c})");
}

/// The arguments are names.
inline std::string arithmetic(int opcode, DType dtype, const std::string& a, const std::string& b,
                              const std::string& c = {}) {
  const DType result = primitives::arithmetic_of(opcode)->compares ? DType::boolean : dtype;
  return filled("(" + type_of(result) + ")(" + formula_of(opcode, dtype) + ")",
                {{"T", type_of(dtype)}, {"U", bits_type_of(dtype)}, {"a", a}, {"b", b}, {"c", c}});
}

}  // namespace backplane::sdk::portable::detail
