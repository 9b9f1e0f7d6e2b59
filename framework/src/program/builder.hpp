/// Writes a typed program, and knows how dtypes are promoted.
#pragma once

#include <backplane/primitives/code.hpp>
#include <map>

namespace backplane::detail {

/// A value while its program is typed.
struct Term {
  std::size_t instruction = 0;
  /// As the host sees it. An f16 or a bf16 that has been computed is still held in f32.
  DType dtype = DType::f32;
  /// It is a number, or a function of numbers alone, and so takes the dtype of what it meets.
  bool is_number = false;
};

using Terms = std::vector<Term>;

[[noreturn]] void refuse_long_program();

class Builder {
 public:
  /// `real` is what real numbers are computed in, where no tensor says.
  explicit Builder(DType real) : real_(real) {}

  /// An instruction that is there already is used again.
  std::size_t emit(int opcode, DType dtype, std::vector<std::size_t> arguments = {},
                   std::int64_t number = 0);
  const primitives::Instruction& operator[](const Term& term) const {
    return code_[term.instruction];
  }

  Term real(double value);
  Term integer(std::int64_t value);
  /// A constant or a launch scalar, which `dtype` holds exactly.
  Term number(int opcode, DType dtype, std::int64_t number);
  /// The value of a constant number.
  std::optional<bp_scalar> constant_of(const Term& term) const;

  /// The instruction that has the term's value in `dtype`.
  std::size_t cast(const Term& term, DType dtype);
  /// The term in `dtype`, rounded to it.
  Term astype(const Term& term, DType dtype) { return {cast(term, dtype), dtype}; }

  /// What the terms are promoted to. Its instruction is not set.
  Term common(const Terms& terms) const;
  /// The same, but at least f32 for integers.
  Term common_real(const Terms& terms) const;
  /// An arithmetic instruction on the terms, whose result is like `result`.
  Term compute(int opcode, const Terms& terms, Term result);

  /// The instructions that the outputs need. Throws if they are too many.
  primitives::Code finish() const;

 private:
  DType real_;
  primitives::Code code_;
  std::map<std::tuple<int, DType, std::int64_t, std::vector<std::size_t>>, std::size_t> known_;
};

}  // namespace backplane::detail
