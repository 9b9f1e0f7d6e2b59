#include "program/builder.hpp"

#include "core/text.hpp"

namespace backplane::detail {
namespace {

/// Bool, then integers, then floats.
int kind_rank(DType dtype) { return dtype == DType::boolean ? 0 : is_floating(dtype) ? 2 : 1; }

DType promoted(DType a, DType b) {
  if (a == b) return a;
  if (kind_rank(a) != kind_rank(b)) return kind_rank(a) > kind_rank(b) ? a : b;
  if (size_of(a) < size_of(b)) std::swap(a, b);
  if (is_floating(a)) return size_of(a) == 2 ? DType::f32 : a;
  using primitives::is_signed_integer;
  if (is_signed_integer(a) == is_signed_integer(b)) return a;
  const DType without_sign = is_signed_integer(a) ? b : a;
  if (size_of(without_sign) < size_of(a)) return a;
  if (without_sign == DType::u64)
    refuse("no dtype holds both ", a, " and ", b, "; cast one with astype");
  return size_of(a) == 1 ? DType::i16 : size_of(a) == 2 ? DType::i32 : DType::i64;
}

}  // namespace

void refuse_long_program() { refuse("a program is limited to 4096 instructions"); }

std::size_t Builder::emit(int opcode, DType dtype, std::vector<std::size_t> arguments,
                          std::int64_t number) {
  const auto [place, is_new] = known_.try_emplace({opcode, dtype, number, arguments}, code_.size());
  if (is_new) code_.push_back({opcode, dtype, number, std::move(arguments)});
  return place->second;
}

Term Builder::number(int opcode, DType dtype, std::int64_t number) {
  const std::size_t instruction = emit(opcode, dtype, {}, number);
  if (dtype == DType::boolean) return {instruction, dtype};
  return {instruction, is_floating(dtype) ? real_ : DType::i64, true};
}

Term Builder::real(double value) {
  return number(BP_OPCODE_CONSTANT, DType::f64, std::bit_cast<std::int64_t>(value));
}

Term Builder::integer(std::int64_t value) { return number(BP_OPCODE_CONSTANT, DType::i64, value); }

std::optional<bp_scalar> Builder::constant_of(const Term& term) const {
  const primitives::Instruction& source = (*this)[term];
  if (!term.is_number || source.opcode != BP_OPCODE_CONSTANT) return std::nullopt;
  if (source.dtype == DType::f64)
    return {{BP_SCALAR_F64, {.f64 = std::bit_cast<double>(source.number)}}};
  if (source.dtype == DType::i64) return {{BP_SCALAR_I64, {.i64 = source.number}}};
  return {{BP_SCALAR_U64, {.u64 = static_cast<std::uint64_t>(source.number)}}};
}

/// A number goes straight to each dtype that it is used in, so no device needs f64 for it.
std::size_t Builder::cast(const Term& term, DType dtype) {
  const primitives::Instruction& source = (*this)[term];
  if (source.dtype == dtype) return term.instruction;
  if (const std::optional<bp_scalar> value = constant_of(term))
    return emit(BP_OPCODE_CONSTANT, dtype, {},
                static_cast<std::int64_t>(primitives::bits_of(*value, dtype)));
  if (term.is_number && source.opcode == BP_OPCODE_SCALAR)
    return emit(BP_OPCODE_SCALAR, dtype, {}, source.number);
  return emit(BP_OPCODE_CAST, dtype, {term.instruction});
}

Term Builder::common(const Terms& terms) const {
  std::optional<DType> of_tensors;
  DType of_numbers = DType::boolean;
  for (const Term& term : terms) {
    if (term.is_number) {
      of_numbers = promoted(of_numbers, term.dtype);
    } else {
      of_tensors = promoted(of_tensors.value_or(term.dtype), term.dtype);
    }
  }
  if (!of_tensors) return {0, of_numbers, true};
  if (kind_rank(of_numbers) <= kind_rank(*of_tensors)) return {0, *of_tensors};
  return {0, is_floating(of_numbers) ? DType::f32 : DType::i64};
}

Term Builder::common_real(const Terms& terms) const {
  Term result = common(terms);
  if (!is_floating(result.dtype)) result.dtype = result.is_number ? real_ : DType::f32;
  return result;
}

Term Builder::compute(int opcode, const Terms& terms, Term result) {
  const primitives::Arithmetic& rule = *primitives::arithmetic_of(opcode);
  const DType dtype =
      rule.takes(result.dtype) ? result.dtype : primitives::computed_in(result.dtype);
  std::vector<std::size_t> arguments;
  for (const Term& term : terms) arguments.push_back(cast(term, dtype));
  result.instruction = emit(opcode, rule.compares ? DType::boolean : dtype, std::move(arguments));
  if (rule.compares) return {result.instruction, DType::boolean};
  // A narrow integer wraps at once, and a narrow float is rounded only at the end.
  if (!is_floating(result.dtype)) result.instruction = cast(result, result.dtype);
  return result;
}

primitives::Code Builder::finish() const {
  std::vector<bool> is_needed(code_.size());
  for (std::size_t i = code_.size(); i-- > 0;) {
    if (code_[i].opcode != BP_OPCODE_OUTPUT && !is_needed[i]) continue;
    is_needed[i] = true;
    for (const std::size_t argument : code_[i].arguments) is_needed[argument] = true;
  }
  primitives::Code kept;
  std::vector<std::size_t> places(code_.size());
  for (std::size_t i = 0; i < code_.size(); ++i) {
    if (!is_needed[i]) continue;
    places[i] = kept.size();
    for (std::size_t& argument : kept.emplace_back(code_[i]).arguments) argument = places[argument];
  }
  if (kept.size() > BP_MAX_INSTRUCTIONS) refuse_long_program();
  return kept;
}

}  // namespace backplane::detail
