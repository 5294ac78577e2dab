// The narrow dot products. A word is one lane that holds `group` narrow values, and a dot adds the
// products of two words' values to one 32-bit sum. Words and integer sums travel as the bits of
// floats, so that panels, broadcasts and shuffles serve them unchanged.
#pragma once

#include "fovea/simd/rows.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

// The lowest bits of the result are round(x * factor), in two's complement.
template <class Isa>
FOVEA_INLINE VecOf<Isa> code_bits(VecOf<Isa> x, VecOf<Isa> factor) {
  return Isa::fma(x, factor, Isa::splat(0x1.8p23F));
}

// The largest size of some values, lane by lane, that they may be divided by.
template <class Isa>
class Magnitude {
 public:
  FOVEA_INLINE void add(VecOf<Isa> x) {
    size_ = Isa::max(size_, Isa::max(zero_ - x, x));
    poison_ = Isa::fma(x, zero_, poison_);
  }

  // NaN if a value was not finite.
  FOVEA_INLINE VecOf<Isa> by_lane() const { return size_ + poison_; }
  FOVEA_INLINE float overall() const {
    return max_of_lanes<Isa>(size_) + sum_of_lanes<Isa>(poison_);
  }

  static constexpr float least = 1e-30F;

 private:
  VecOf<Isa> zero_ = Isa::opaque(Isa::splat(0));
  VecOf<Isa> size_ = Isa::splat(least);
  VecOf<Isa> poison_ = Isa::splat(0);
};

template <class Isa>
struct Bf16Dot {
  using Vec = VecOf<Isa>;
  static constexpr int group = 2;
  static constexpr bool is_integer = false;

  FOVEA_INLINE static Vec factor(float word) { return Isa::splat(word); }
  FOVEA_INLINE static Vec fma(Vec a, Vec b, Vec sum) { return Isa::dot_bf16(a, b, sum); }
  FOVEA_INLINE static Vec to_floats(Vec sum) { return sum; }
  FOVEA_INLINE static Vec join(const Vectors<Isa, group>& x) { return Isa::join_bf16(x[0], x[1]); }
};

// Integer dots take the results of code_bits. Codes stay within a limit, for sums of `depth`
// products: `lane_limit` in the first operand, and `limit` in the second.
template <class Isa>
struct Int16Dot {
  using Vec = VecOf<Isa>;
  static constexpr int group = 2;
  static constexpr bool is_integer = true;

  // Leaves room for a rounding mode that rounds a code up.
  static float limit(Index depth) {
    return static_cast<float>(
        min(static_cast<Index>(__builtin_sqrt(0x1p31 / static_cast<double>(depth))), 32767) - 2);
  }
  static float lane_limit(Index depth) { return limit(depth); }

  FOVEA_INLINE static Vec factor(float word) { return Isa::splat(word); }
  FOVEA_INLINE static Vec fma(Vec a, Vec b, Vec sum) { return Isa::dot_i16(a, b, sum); }
  FOVEA_INLINE static Vec to_floats(Vec sum) { return Isa::from_integers(sum); }
  FOVEA_INLINE static Vec join(const Vectors<Isa, group>& x) {
    return Isa::template join<16>(x[0], x[1]);
  }
};

// The first operand is never negative, so this serves only the weights.
template <class Isa>
struct Int8Dot {
  using Vec = VecOf<Isa>;
  static constexpr int group = 4;
  static constexpr bool is_integer = true;

  static float limit(Index /*depth*/) { return 126.99F; }
  static float lane_limit(Index /*depth*/) { return Isa::max_i8_weight - 0.01F; }

  FOVEA_INLINE static Vec factor(float word) { return Isa::splat(word); }
  FOVEA_INLINE static Vec fma(Vec a, Vec b, Vec sum) { return Isa::dot_i8(a, b, sum); }
  FOVEA_INLINE static Vec to_floats(Vec sum) { return Isa::from_integers(sum); }
  FOVEA_INLINE static Vec join(const Vectors<Isa, group>& x) {
    return Isa::template join<16>(Isa::template join<8>(x[0], x[1]),
                                  Isa::template join<8>(x[2], x[3]));
  }
};

// The word of value(0) * factor(0), value(1) * factor(1) and so on. bf16 needs no factors.
template <class Isa, class Dot, class Value, class Factor>
FOVEA_INLINE VecOf<Isa> make_word(const Value& value, const Factor& factor) {
  Vectors<Isa, Dot::group> x;
  FOVEA_UNROLL
  for (int j = 0; j < Dot::group; ++j)
    x[j] = Dot::is_integer ? code_bits<Isa>(value(j), factor(j)) : value(j);
  return Dot::join(x);
}

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
