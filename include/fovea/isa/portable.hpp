// Plain loops: the fallback for CPUs with no ISA file, and the definition of every primitive.
// The tests compare each real ISA with it, and run wide tile shapes on it where the CPU lacks them.
#pragma once

#include <cstdint>

#include "fovea/core/half.hpp"
#include "fovea/isa/traits.hpp"
#include "fovea/isa/tuning.hpp"

// The tests keep their 16-lane loops out of line: inlined, they take minutes to compile.
#ifndef FOVEA_PORTABLE_LOOP
#define FOVEA_PORTABLE_LOOP FOVEA_INLINE
#endif

namespace fovea::detail {
inline namespace FOVEA_ABI {

template <int Lanes>
struct Portable : IsaTraits {
  using Tuning = BaseTuning;
  static constexpr const char* name = "portable";
  static constexpr int lanes = Lanes;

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

  static bool any_less(Vec a, Vec b) {
    int count = 0;
    for (int i = 0; i < Lanes; ++i) count += a.lane[i] < b.lane[i] ? 1 : 0;
    return count > 0;
  }

  // a < b ? x : y, and a == b ? x : y. A NaN in a or b chooses y.
  static Vec if_less(Vec a, Vec b, Vec x, Vec y) {
    return each([&](int i) { return a.lane[i] < b.lane[i] ? x.lane[i] : y.lane[i]; });
  }

  static Vec if_equal(Vec a, Vec b, Vec x, Vec y) {
    return each([&](int i) { return a.lane[i] == b.lane[i] ? x.lane[i] : y.lane[i]; });
  }

  // Applies integer operators to the bits of each lane, as uint32. `function` takes `auto`.
  template <class Function, class... Vecs>
  static Vec on_bits(const Function& function, Vecs... x) {
    return each([&](int i) { return bit_cast<float>(function(word(x, i)...)); });
  }

  // The same value, hidden from the optimiser, so that -ffast-math cannot undo a rounding.
  static Vec opaque(Vec x) {
    asm("" : "+m"(x));
    return x;
  }

  // The even or the odd items of a, then of b. In rounds 0 and 1 the items are the lanes of each
  // quad of four lanes, and in later rounds they are whole quads.
  template <int Round>
  static Vec evens(Vec a, Vec b) {
    return deal<Round>(a, b, 0);
  }

  template <int Round>
  static Vec odds(Vec a, Vec b) {
    return deal<Round>(a, b, 1);
  }

  // The rest is for narrow dots, and works on words, which products/dots.hpp describes.
  static Vec dot_i16(Vec a, Vec b, Vec sum) { return dot<std::int16_t, std::int16_t>(a, b, sum); }
  static Vec multiply_i16(Vec a, Vec b) { return dot_i16(a, b, splat(0)); }
  static Vec dot_i8(Vec a, Vec b, Vec sum) { return dot<std::uint8_t, std::int8_t>(a, b, sum); }

  static Vec dot_bf16(Vec a, Vec b, Vec sum) {
    const auto half = [](Vec x, int shift) {
      return on_bits([&](std::uint32_t bits) { return bits >> shift << 16; }, x);
    };
    return fma(half(a, 0), half(b, 0), fma(half(a, 16), half(b, 16), sum));
  }

  static Vec from_integers(Vec x) {
    return each([&](int i) { return static_cast<float>(bit_cast<std::int32_t>(x.lane[i])); });
  }

  // Rounds both to nearest even.
  static Vec join_bf16(Vec low, Vec high) {
    return each([&](int i) {
      return bit_cast<float>(bf16(low.lane[i]).bits | std::uint32_t{bf16(high.lane[i]).bits} << 16);
    });
  }

  // For int16 dots: two bytes to a lane.
  static Vec load_shorts(const std::int8_t* from) {
    return each([&](int i) {
      const std::int16_t shorts[] = {from[2 * i],
                                     from[2 * i + 1]};  // NOLINT(bugprone-signed-char-misuse)
      return bit_cast<float>(shorts);
    });
  }

  // For int8 dots: quad j is the 16 bytes at data + rows[j * step].
  static Vec load_quads(const Index* rows, int step, const char* data) {
    Vec x;
    for (int j = 0; j < Lanes / 4; ++j) copy_bytes(x.lane + 4 * j, data + rows[j * step], 16);
    return x;
  }

  // Likewise: byte j of lane i is data[rows[j * step] + i].
  static Vec load_interleaved(const Index* rows, int step, const char* data) {
    return each([&](int i) {
      const char bytes[] = {data[rows[0] + i], data[rows[step] + i], data[rows[2 * step] + i],
                            data[rows[3 * step] + i]};
      return bit_cast<float>(bytes);
    });
  }

 private:
  static std::uint32_t word(const Vec& x, int i) { return bit_cast<std::uint32_t>(x.lane[i]); }

  template <int Round>
  static Vec deal(Vec a, Vec b, int odd) {
    constexpr int size = Round < 2 ? 1 : 4;
    constexpr int span = Round < 2 ? 4 : Lanes;
    return each([&](int i) {
      const int from = (i % span / size * 2 + odd) * size + i % size;
      return (from < span ? a : b).lane[i / span * span + from % span];
    });
  }

  // Integer sums wrap.
  template <class A, class B>
  static Vec dot(Vec a, Vec b, Vec sum) {
    const auto add = [](std::uint32_t x, std::uint32_t y, std::uint32_t total) {
      for (unsigned shift = 0; shift < 32; shift += 8 * sizeof(A))
        total +=
            static_cast<std::uint32_t>(static_cast<A>(x >> shift) * static_cast<B>(y >> shift));
      return total;
    };
    return on_bits(add, a, b, sum);
  }
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
