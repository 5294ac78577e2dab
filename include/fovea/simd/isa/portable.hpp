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
  // Independent sums in Decode: a power of two, from `lanes` to 16.
  static constexpr int decode_sums = Lanes < 8 ? 8 : Lanes;

  // Whether an FMA can take an operand straight from memory.
  static constexpr bool has_memory_operands = false;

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
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
