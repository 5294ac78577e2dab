// Plain loops: the fallback for CPUs with no ISA file, and the definition of every primitive.
// The tests compare each real ISA with it, and run wide tile shapes on it where the CPU lacks them.
#pragma once

#include <cstdint>

#include "fovea/core/elements.hpp"

// The tests keep their 16-lane loops out of line: inlined, they take minutes to compile.
#ifndef FOVEA_PORTABLE_LOOP
#define FOVEA_PORTABLE_LOOP FOVEA_INLINE
#endif

namespace fovea::detail {
inline namespace FOVEA_ABI {

template <int Lanes>
struct Portable {
  static constexpr const char* name = "portable";
  static constexpr int lanes = Lanes;

  // Flash multiplies `flash_vectors` vectors of rows by `flash_columns` broadcast values.
  static constexpr int flash_vectors = 2;
  static constexpr int flash_columns = 4;
  static constexpr int dot_columns = 4;  // the same, with narrow dots
  // Independent sums in Decode: a power of two, from `lanes` to 16.
  static constexpr int decode_sums = Lanes < 8 ? 8 : Lanes;

  // Whether an FMA can take an operand straight from memory.
  static constexpr bool has_memory_operands = false;
  // Whether each kind of dot is faster than FMAs. An ISA defines only those that are.
  static constexpr bool has_i16_dots = false;
  static constexpr bool has_i8_dots = false;
  static constexpr bool has_bf16_dots = false;
  static constexpr float max_i8_weight = 255;

  struct Vec {
    float lane[static_cast<unsigned>(Lanes)];

    friend Vec operator+(Vec a, Vec b) {
      return each([&](int i) { return a.lane[i] + b.lane[i]; });
    }
    friend Vec operator-(Vec a, Vec b) {
      return each([&](int i) { return a.lane[i] - b.lane[i]; });
    }
    friend Vec operator*(Vec a, Vec b) {
      return each([&](int i) { return a.lane[i] * b.lane[i]; });
    }
    friend Vec operator/(Vec a, Vec b) {
      return each([&](int i) { return a.lane[i] / b.lane[i]; });
    }
  };

  template <class Lane>
  FOVEA_PORTABLE_LOOP static Vec each(const Lane& lane) {
    Vec x;
    for (int i = 0; i < Lanes; ++i) x.lane[i] = lane(i);
    return x;
  }

  static Vec splat(float x) {
    return each([&](int) { return x; });
  }

  // One value for all lanes, in the form that fma takes best as its second operand.
  static Vec factor(float x) { return splat(x); }

  // From float, f16, bf16 or int8, at any alignment.
  template <class T>
  static Vec load(const T* from) {
    return each([&](int i) { return static_cast<float>(from[i]); });
  }

  // The low or high nibble of each byte, minus 8.
  static Vec load_nibbles(const std::uint8_t* from, bool high) {
    return each([&](int i) { return static_cast<float>((from[i] >> (high ? 4 : 0) & 15) - 8); });
  }

  static Vec splat_half(const f16* from) { return splat(static_cast<float>(*from)); }

  // To float or f16, rounding to nearest even.
  template <class T>
  static void store(T* to, Vec x) {
    for (int i = 0; i < Lanes; ++i) to[i] = T(x.lane[i]);
  }

  // a * b + c, fused where the CPU can.
  static Vec fma(Vec a, Vec b, Vec c) {
#if defined(__FP_FAST_FMAF) || defined(__FMA__) || defined(__aarch64__)
    return each([&](int i) { return __builtin_fmaf(a.lane[i], b.lane[i], c.lane[i]); });
#else
    return opaque(opaque(a) * b + c);
#endif
  }

  // A NaN in b stays NaN. A NaN in a gives either operand.
  static Vec max(Vec a, Vec b) { return if_less(b, a, a, b); }

  static Vec if_less(Vec a, Vec b, Vec x, Vec y) {
    return each([&](int i) { return a.lane[i] < b.lane[i] ? x.lane[i] : y.lane[i]; });
  }

  static Vec if_equal(Vec a, Vec b, Vec x, Vec y) {
    return each([&](int i) { return a.lane[i] == b.lane[i] ? x.lane[i] : y.lane[i]; });
  }

  // Moves the lowest 9 bits of each float into its sign and exponent.
  static Vec shift_to_exponent(Vec x) {
    return each([&](int i) { return bit_cast<float>(bit_cast<std::uint32_t>(x.lane[i]) << 23); });
  }

  // The same value, hidden from the optimiser, so that -ffast-math cannot undo a rounding.
  static Vec opaque(Vec x) {
    asm("" : "+m"(x));
    return x;
  }

  // The even and the odd lanes of a, then of b. An ISA may pick other halves in each round, as
  // long as log2(lanes) rounds make a transpose: see simd/shuffles.hpp.
  template <int Round>
  static Vec evens(Vec a, Vec b) {
    return each([&](int i) { return (2 * i < Lanes ? a : b).lane[2 * i % Lanes]; });
  }

  template <int Round>
  static Vec odds(Vec a, Vec b) {
    return each([&](int i) { return (2 * i < Lanes ? a : b).lane[2 * i % Lanes + 1]; });
  }

  // The rest works on words, which simd/dots.hpp describes. Integer sums wrap.
  static Vec dot_i16(Vec a, Vec b, Vec sum = splat(0)) {
    return dot<std::int16_t, std::int16_t>(a, b, sum);
  }

  // For an ISA with int16 dots: one vector of a block's codes, in order, as int16.
  template <class Block>
  static Vec widen_codes(const Block& block, int part) {
    return each([&](int i) {
      const int first = 2 * (part * Lanes + i);
      return bit_cast<float>(static_cast<std::uint32_t>(code(block, first) & 0xffff) |
                             static_cast<std::uint32_t>(code(block, first + 1)) << 16);
    });
  }

  // For an ISA with int8 dots: 32 words, each with one feature of four keys. Codes take the sign of
  // their scale, and then stop at 127.
  template <class Block>
  static void interleave_codes(const Block* const (&keys)[4], float* to) {
    std::int8_t bytes[4 * quant_block];
    for (int i = 0; i < 4 * quant_block; ++i) {
      const int x = code(*keys[i % 4], i / 4);
      bytes[i] = static_cast<std::int8_t>(keys[i % 4]->d.bits >> 15 == 0 ? x : min(-x, 127));
    }
    copy_bytes(to, bytes, sizeof bytes);
  }

  // Also for those: the lowest byte of each of 16 lanes.
  static void store_low_bytes(float* to, const Vec (&x)[static_cast<unsigned>(16 / Lanes)]) {
    std::uint8_t bytes[16];
    for (int i = 0; i < 16; ++i)
      bytes[i] = static_cast<std::uint8_t>(word(x[i / Lanes], i % Lanes));
    copy_bytes(to, bytes, sizeof bytes);
  }

  // The bytes of `a` are 0 to max_i8_weight, and those of `b` are signed.
  static Vec dot_i8(Vec a, Vec b, Vec sum) { return dot<std::uint8_t, std::int8_t>(a, b, sum); }

  static Vec dot_bf16(Vec a, Vec b, Vec sum) {
    const auto half = [](Vec x, int shift) {
      return each([&](int i) { return bit_cast<float>(word(x, i) >> shift << 16); });
    };
    return fma(half(a, 0), half(b, 0), fma(half(a, 16), half(b, 16), sum));
  }

  static Vec from_integers(Vec x) {
    return each([&](int i) { return static_cast<float>(bit_cast<std::int32_t>(x.lane[i])); });
  }

  // The lowest `Bits` bits of `low`, with the bits of `high` above them.
  template <int Bits>
  static Vec join(Vec low, Vec high) {
    return each([&](int i) {
      return bit_cast<float>((word(low, i) & ((1U << Bits) - 1)) | word(high, i) << Bits);
    });
  }

  // Rounds both to nearest even.
  static Vec join_bf16(Vec low, Vec high) {
    return each([&](int i) {
      return bit_cast<float>(bf16(low.lane[i]).bits | std::uint32_t{bf16(high.lane[i]).bits} << 16);
    });
  }

 private:
  static int code(const q8_0& block, int i) { return block.qs[i]; }
  static int code(const q4_0& block, int i) { return (block.qs[i % 16] >> i / 16 * 4 & 15) - 8; }
  static std::uint32_t word(const Vec& x, int i) { return bit_cast<std::uint32_t>(x.lane[i]); }

  template <class A, class B>
  static Vec dot(Vec a, Vec b, Vec sum) {
    return each([&](int i) {
      std::uint32_t total = word(sum, i);
      for (unsigned shift = 0; shift < 32; shift += 8 * sizeof(A)) {
        total += static_cast<std::uint32_t>(static_cast<A>(word(a, i) >> shift) *
                                            static_cast<B>(word(b, i) >> shift));
      }
      return bit_cast<float>(total);
    });
  }
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
