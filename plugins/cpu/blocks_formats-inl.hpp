/// Decodes each format's blocks into runs. blocks.cpp includes it once for each instruction set.

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {

/// A run in each lane. A number is scale * (code - zero point) + minimum.
struct Runs {
  Ints halves[2];  ///< The first 16 codes, and the last.
  Floats scale;
  Floats second;  ///< The minimum, or the scale of the last 16, if the format has either.
};

template <BlockFormat Format>
struct Decoder {
  using enum BlockFormat;
  static constexpr int block_bytes = block_size(Format).elements;
  static constexpr int block_runs = block_size(Format).numbers / run_length;
  static constexpr int bits = Format == q8_0                                       ? 8
                              : Format == q6_k                                     ? 6
                              : Format == q5_0 || Format == q5_1 || Format == q5_k ? 5
                                                                                   : 4;
  static constexpr bool has_two_scales = Format == q6_k;
  static constexpr bool has_minimum =
      Format == q4_1 || Format == q5_1 || Format == q4_k || Format == q5_k;
  static constexpr bool is_signed = bits == 8 && has_signed_codes;
  static constexpr int zero_point = has_minimum || is_signed ? 0 : 1 << (bits - 1);

  /// `count` runs, from run `first` of the block on, or from as many small blocks.
  HWY_INLINE static Runs decode(const std::uint8_t* block, int first, int count) {
    if constexpr (Format == q8_0) {
      return of_bytes(block, count);
    } else if constexpr (block_runs == 1) {
      return of_small_blocks(block, count);
    } else if constexpr (Format == q6_k) {
      return of_q6_k(block, first);
    } else {
      return of_large_block(block, first);
    }
  }

  /// Calls `visit(runs, base, i, count)` for the `count` runs from `base + i` on, along a row.
  /// `base` is a multiple of 4, and `i` is a constant.
  template <class Visit>
  HWY_INLINE static void along(const std::uint8_t* row, std::int64_t runs, const Visit& visit) {
    constexpr int step = std::max(block_runs, 4);
    std::int64_t done = 0;
    for (; done + step <= runs; done += step, row += step / block_runs * block_bytes) {
#pragma GCC unroll 8
      for (int i = 0; i < step; i += lanes)
        visit(decode(row + i / block_runs * block_bytes, i % block_runs, lanes), done, i, lanes);
    }
    if constexpr (block_runs == 1) {
#pragma GCC unroll 4
      for (int i = 0; i < step; i += lanes) {
        const int count = std::min(static_cast<int>(runs - done) - i, lanes);
        if (count > 0) visit(decode(row + i * block_bytes, 0, count), done, i, count);
      }
    }
  }

 private:
  static constexpr std::int32_t nibbles = 0x0f0f0f0f;
  template <int First>
  using InEach = Places<First, block_bytes>;

  static constexpr std::size_t lane_of_word(std::size_t word) { return word / 4; }
  static constexpr std::size_t lane_of_byte(std::size_t byte) { return byte / 16; }
  static constexpr std::size_t byte_of_flag(std::size_t byte) { return byte % 16 / 8; }
  static constexpr std::size_t bit_of_flag(std::size_t byte) { return 1U << byte % 8; }

  /// Byte `first + Step * lane` of `all`, which is signed, in all of each lane's words.
  template <int Step>
  HWY_INLINE static Floats spread(Lane all, int first) {
    const Ints places = pattern<std::uint8_t, lane_of_byte>() * Step + first * 0x01010101;
    return to_floats(shuffled(in_all(all), places) >> 24);
  }

  HWY_INLINE static Runs of_bytes(const std::uint8_t* blocks, int count) {
    const Window front(blocks, count * block_bytes);
    const Window back(blocks + 16, count * block_bytes - 16);
    const auto flip = static_cast<std::int32_t>(is_signed ? 0 : 0x80808080);
    const Ints low = front.bytes<InEach<2>>() ^ flip;
    const Ints high = back.bytes<InEach<2>>() ^ flip;
    return {{low, high}, front.half<InEach<0>>(), Floats{}};
  }

  /// A scale, maybe a minimum, maybe each code's fifth bit, and then two codes to a byte.
  HWY_INLINE static Runs of_small_blocks(const std::uint8_t* blocks, int count) {
    const Window window(blocks, count * block_bytes);
    const Ints packed = window.bytes<InEach<block_bytes - 16>>();
    Runs runs{{packed & nibbles, packed >> 4 & nibbles}, window.half<InEach<0>>(), {}};
    if constexpr (has_minimum) runs.second = window.half<InEach<2>>();
    if constexpr (bits == 5) {
      const Ints flags = window.bytes<InEach<block_bytes - 20>>();
      for (const int half : {0, 1}) {
        const Ints places = pattern<std::uint8_t, byte_of_flag>() + half * 0x02020202;
        runs.halves[half] = with_bit(runs.halves[half], shuffled(flags, places),
                                     pattern<std::uint8_t, bit_of_flag>());
      }
    }
    return runs;
  }

  /// Two f16 multiply each run's scale and minimum, which have six bits. Two runs share 32 bytes.
  HWY_INLINE static Runs of_large_block(const std::uint8_t* block, int first) {
    const auto scales = load<std::uint32_t>(block + 4);
    const auto minimums = load<std::uint32_t>(block + 8);
    const auto later = load<std::uint32_t>(block + 12);
    const Lane factors{scales & 0x3f3f3f3f, (later & nibbles) | (scales >> 2 & 0x30303030),
                       minimums & 0x3f3f3f3f,
                       (later >> 4 & nibbles) | (minimums >> 2 & 0x30303030)};
    const Ints run = pattern<std::int32_t, lane_of_word>() + first;
    const Window codes(block + block_bytes - 128 + first / 2 * 32, 64);
    Runs runs{{codes.bytes<Places<0, 0, 32>>() >> (run & 1) * 4 & nibbles,
               codes.bytes<Places<16, 0, 32>>() >> (run & 1) * 4 & nibbles},
              widened(block) * spread<1>(factors, first),
              -widened(block + 2) * spread<1>(factors, 8 + first)};
    if constexpr (bits == 5) {
      for (const int half : {0, 1}) {
        runs.halves[half] = with_bit(runs.halves[half], in_all(load<Lane>(block + 16 + 16 * half)),
                                     (0x01010101 - Ints{}) << run);
      }
    }
    return runs;
  }

  /// The low four bits, the high two, a signed scale for each 16 codes, and an f16.
  HWY_INLINE static Runs of_q6_k(const std::uint8_t* block, int first) {
    const Ints run = (pattern<std::int32_t, lane_of_word>() + first) & 3;
    const Window low(block + first / 4 * 64 + first % 2 * 32, 64);
    const auto scales = load<Lane>(block + 192);
    Runs runs{{low.bytes<Places<0, 32, 0>>(), low.bytes<Places<16, 32, 0>>()},
              widened(block + 208) * spread<2>(scales, 2 * first),
              widened(block + 208) * spread<2>(scales, 2 * first + 1)};
    for (const int half : {0, 1}) {
      const Ints high = in_all(load<Lane>(block + 128 + first / 4 * 32 + 16 * half));
      runs.halves[half] =
          (runs.halves[half] >> (run & 2) * 2 & nibbles) | (high >> run * 2 & 0x03030303) << 4;
    }
    return runs;
  }
};

}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
