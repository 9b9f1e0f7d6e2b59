/// Size arithmetic that throws `invalid_argument` in place of overflowing.
#pragma once

#include "core/text.hpp"

namespace backplane::detail {

[[noreturn]] inline void refuse_overflow() { refuse("a size does not fit in 64 bits"); }

template <class T>
T checked_add(T a, std::type_identity_t<T> b) {
  T result;
  if (__builtin_add_overflow(a, b, &result)) refuse_overflow();
  return result;
}

template <class T>
T checked_mul(T a, std::type_identity_t<T> b) {
  T result;
  if (__builtin_mul_overflow(a, b, &result)) refuse_overflow();
  return result;
}

/// `unit` is a power of two.
inline std::uint64_t round_up(std::uint64_t value, std::uint64_t unit) {
  return checked_add(value, unit - 1) & ~(unit - 1);
}

}  // namespace backplane::detail
