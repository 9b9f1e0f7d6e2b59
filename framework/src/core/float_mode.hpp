#pragma once

#ifdef __x86_64__
#include <xmmintrin.h>
#else
#include <cfenv>
#endif

namespace backplane::detail {

/// Gives the thread a floating-point mode while it lives: by default IEEE 754's, which rounds to
/// nearest, keeps subnormal numbers and traps nothing. A host, or any library that it has loaded,
/// may have set another.
class FloatModeScope {
 public:
  FloatModeScope(const FloatModeScope&) = delete;
  FloatModeScope& operator=(const FloatModeScope&) = delete;

#ifdef __x86_64__
  /// The control bits of MXCSR. Reading them is cheap, and writing them is not.
  using Mode = unsigned;
  static Mode current() { return _mm_getcsr() & 0xffc0U; }

  explicit FloatModeScope(Mode mode = 0x1f80) : before_(current()), changes_(before_ != mode) {
    if (changes_) [[unlikely]]
      _mm_setcsr(mode);
  }
  ~FloatModeScope() {
    if (changes_) [[unlikely]]
      _mm_setcsr(before_);
  }

 private:
  Mode before_;
  bool changes_;
#else
  using Mode = std::fenv_t;
  static Mode current() {
    Mode mode;
    std::fegetenv(&mode);
    return mode;
  }

  FloatModeScope() { std::fesetenv(FE_DFL_ENV); }
  explicit FloatModeScope(const Mode& mode) { std::fesetenv(&mode); }
  ~FloatModeScope() { std::fesetenv(&before_); }

 private:
  Mode before_ = current();
#endif
};

}  // namespace backplane::detail
