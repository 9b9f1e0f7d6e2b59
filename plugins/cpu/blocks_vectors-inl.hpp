/// The few vector steps on quantised blocks that Highway 1.0 lacks. blocks.cpp includes it once for
/// each instruction set. A vector has a *lane* of 16 bytes for each of several runs.

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {

inline constexpr int lanes = HWY_TARGET == HWY_AVX3 ? 4 : HWY_TARGET == HWY_AVX2 ? 2 : 1;
inline constexpr int words = 4 * lanes;  ///< Of 32 bits, in a vector.

using Ints [[gnu::vector_size(16 * lanes)]] = std::int32_t;
using Floats [[gnu::vector_size(16 * lanes)]] = float;
using Bytes [[gnu::vector_size(16 * lanes)]] = std::uint8_t;
using Lane [[gnu::vector_size(16)]] = std::uint32_t;

template <class To, class From>
HWY_INLINE To as(const From& from) {
  return __builtin_bit_cast(To, from);
}
template <class V>
HWY_INLINE V load(const void* from) {
  V vector;
  std::memcpy(&vector, from, sizeof(vector));
  return vector;
}
HWY_INLINE Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }

/// The constant vector whose element i is `Element(i)`.
template <class T, auto Element>
HWY_INLINE Ints pattern() {
  static constexpr auto elements = [] {
    std::array<T, sizeof(Ints) / sizeof(T)> all{};
    for (std::size_t i = 0; i < all.size(); ++i) all[i] = static_cast<T>(Element(i));
    return all;
  }();
  return load<Ints>(elements.data());
}

/// Lane l of a vector reads at `First + l % 2 * Odd + l / 2 * Pair` bytes.
template <int First, int Odd, int Pair = 2 * Odd>
struct Places {
  static constexpr int of(std::size_t lane) {
    return First + static_cast<int>(lane % 2) * Odd + static_cast<int>(lane / 2) * Pair;
  }
};

// Each instruction set has:
//   Window       some bytes of a row. A lane that would read past them gets zeros, or lane 0's.
//     bytes()    the 16 at each lane's place
//     half()     the f16 at each lane's place, in all of the lane's words
//   widened      an f16, in all words
//   in_all       one lane, in all
//   shuffled     picks bytes within each lane
//   with_bit     adds 16 to each code whose byte of `flags` has the bit of `bits`
//   add_products adds four products of codes of `Bits` bits with signed bytes to each word of a
//                sum, which is whole after steps 0 to `Steps` - 1

#if HWY_TARGET == HWY_AVX3

inline constexpr bool has_signed_codes = false;

class Window {
 public:
  HWY_INLINE Window(const std::uint8_t* start, int size)
      : first_(_mm512_maskz_loadu_epi8(mask(size), start)),
        second_(_mm512_maskz_loadu_epi8(mask(size - 64), start + 64)) {}

  template <class At>
  HWY_INLINE Ints bytes() const {
    return as<Ints>(picked<At::of(3) + 16>(pattern<std::int16_t, byte_pair<At>>()));
  }
  template <class At>
  HWY_INLINE Floats half() const {
    const __m512i all = picked<At::of(3) + 2>(pattern<std::int16_t, half_place<At>>());
    return _mm512_cvtph_ps(_mm512_castsi512_si256(all));
  }

 private:
  template <class At>
  static constexpr std::size_t byte_pair(std::size_t i) {
    return At::of(i / 8) / 2 + i % 8;
  }
  template <class At>
  static constexpr std::size_t half_place(std::size_t i) {
    return At::of(i / 4 % 4) / 2;
  }
  HWY_INLINE static __mmask64 mask(int size) {
    return size >= 64 ? ~0ULL : size <= 0 ? 0 : (1ULL << size) - 1;
  }
  template <int End>
  HWY_INLINE __m512i picked(Ints places) const {
    if constexpr (End <= 64) return _mm512_permutexvar_epi16(as<__m512i>(places), first_);
    return _mm512_permutex2var_epi16(first_, as<__m512i>(places), second_);
  }

  __m512i first_, second_;
};

HWY_INLINE Floats widened(const std::uint8_t* half) {
  return _mm512_cvtph_ps(_mm256_set1_epi16(load<std::int16_t>(half)));
}
HWY_INLINE Ints in_all(Lane lane) { return as<Ints>(_mm512_broadcast_i32x4(as<__m128i>(lane))); }
HWY_INLINE Ints shuffled(Ints x, Ints places) {
  return as<Ints>(_mm512_shuffle_epi8(as<__m512i>(x), as<__m512i>(places)));
}
HWY_INLINE Ints with_bit(Ints codes, Ints flags, Ints bits) {
  const __mmask64 is_set = _mm512_test_epi8_mask(as<__m512i>(flags), as<__m512i>(bits));
  const auto low = as<__m512i>(codes);
  return as<Ints>(_mm512_mask_add_epi8(low, is_set, low, _mm512_set1_epi8(16)));
}

/// VNNI is no part of Highway's AVX-512 target, so the compiler would refuse the intrinsic.
template <int Bits, int Steps>
HWY_INLINE void add_products(Ints& sum, Ints& /*pairs*/, int /*step*/, Ints codes, Ints x) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(codes), "v"(x));
}

#elif HWY_TARGET == HWY_AVX2

/// Unsigned codes of 8 bits would overflow AVX2's sums of pairs.
inline constexpr bool has_signed_codes = true;

class Window {
 public:
  HWY_INLINE Window(const std::uint8_t* start, int size) : start_(start), size_(size) {}

  template <class At>
  HWY_INLINE Ints bytes() const {
    return as<Ints>(_mm256_set_m128i(load<__m128i>(second<At>()), load<__m128i>(first<At>())));
  }
  template <class At>
  HWY_INLINE Floats half() const {
    return _mm256_cvtph_ps(_mm_blend_epi32(_mm_set1_epi16(load<std::int16_t>(first<At>())),
                                           _mm_set1_epi16(load<std::int16_t>(second<At>())), 12));
  }

 private:
  template <class At>
  HWY_INLINE const std::uint8_t* first() const {
    return start_ + At::of(0);
  }
  template <class At>
  HWY_INLINE const std::uint8_t* second() const {
    return start_ + (At::of(1) < size_ ? At::of(1) : At::of(0));
  }

  const std::uint8_t* start_;
  int size_;
};

HWY_INLINE Floats widened(const std::uint8_t* half) {
  return _mm256_cvtph_ps(_mm_set1_epi16(load<std::int16_t>(half)));
}
HWY_INLINE Ints in_all(Lane lane) {
  return as<Ints>(_mm256_broadcastsi128_si256(as<__m128i>(lane)));
}
HWY_INLINE Ints shuffled(Ints x, Ints places) {
  return as<Ints>(_mm256_shuffle_epi8(as<__m256i>(x), as<__m256i>(places)));
}

/// Products stay in `pairs`, in 16 bits, for as long as they cannot overflow.
template <int Bits, int Steps>
HWY_INLINE void add_products(Ints& sum, Ints& pairs, int step, Ints codes, Ints x) {
  constexpr int together = std::clamp(128 >> Bits, 1, Steps);
  auto left = as<__m256i>(codes);
  auto right = as<__m256i>(x);
  if constexpr (Bits == 8) {
    right = _mm256_sign_epi8(right, left);
    left = _mm256_abs_epi8(left);
  }
  __m256i products = _mm256_maddubs_epi16(left, right);
  if (step % together != 0) products = _mm256_add_epi16(products, as<__m256i>(pairs));
  // The empty statements keep the compiler from computing all products first, and spilling them.
  asm("" : "+x"(products));
  pairs = as<Ints>(products);
  if ((step + 1) % together != 0) return;
  sum += as<Ints>(_mm256_madd_epi16(products, _mm256_set1_epi16(1)));
  asm("" : "+x"(sum));
}

#else

inline constexpr bool has_signed_codes = false;

HWY_INLINE Floats widened(const std::uint8_t* half) {
  return static_cast<float>(load<Half>(half)) - Floats{};
}

class Window {
 public:
  HWY_INLINE Window(const std::uint8_t* start, int /*size*/) : start_(start) {}

  template <class At>
  HWY_INLINE Ints bytes() const {
    return load<Ints>(start_ + At::of(0));
  }
  template <class At>
  HWY_INLINE Floats half() const {
    return widened(start_ + At::of(0));
  }

 private:
  const std::uint8_t* start_;
};

HWY_INLINE Ints in_all(Lane lane) { return as<Ints>(lane); }
HWY_INLINE Ints shuffled(Ints x, Ints places) {
  Bytes result{};
  for (int i = 0; i < 16; ++i) result[i] = as<Bytes>(x)[as<Bytes>(places)[i] % 16];
  return as<Ints>(result);
}

template <int Bits, int Steps>
HWY_INLINE void add_products(Ints& sum, Ints& /*pairs*/, int /*step*/, Ints codes, Ints x) {
  using Pairs [[gnu::vector_size(16)]] = std::int16_t;
  const auto left = as<Pairs>(codes);
  const auto right = as<Pairs>(x);
  for (const Pairs products : {(left & 255) * (right << 8 >> 8), (left >> 8 & 255) * (right >> 8)})
    sum += (as<Ints>(products) << 16 >> 16) + (as<Ints>(products) >> 16);
}

#endif

#if HWY_TARGET != HWY_AVX3
HWY_INLINE Ints with_bit(Ints codes, Ints flags, Ints bits) {
  return codes | (as<Ints>(as<Bytes>(flags & bits) == as<Bytes>(bits)) & 0x10101010);
}
#endif

template <int Step, std::size_t... I>
HWY_INLINE void swap_squares(Ints& a, Ints& b, std::index_sequence<I...> /*words*/) {
  const Ints upper = __builtin_shufflevector(a, b, ((I & Step) != 0 ? I - Step + words : I)...);
  b = __builtin_shufflevector(a, b, ((I & Step) != 0 ? I + words : I + Step)...);
  a = upper;
}

/// Transposes a square of words.
template <int Step = 1>
HWY_INLINE void transpose(Ints (&rows)[words]) {
#pragma GCC unroll 16
  for (int i = 0; i < words; ++i) {
    if ((i & Step) == 0)
      swap_squares<Step>(rows[i], rows[i | Step], std::make_index_sequence<words>());
  }
  if constexpr (2 * Step < words) transpose<2 * Step>(rows);
}

template <int Step = words / 2, std::size_t... I>
HWY_INLINE float sum_of(Floats x, std::index_sequence<I...> all) {
  if constexpr (Step == 0) {
    return x[0];
  } else {
    return sum_of<Step / 2>(x + __builtin_shufflevector(x, x, (I ^ Step)...), all);
  }
}
HWY_INLINE float sum_of(Floats x) { return sum_of(x, std::make_index_sequence<words>()); }

}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
