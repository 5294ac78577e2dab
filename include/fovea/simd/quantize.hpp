// Floats to the quantized formats, with the same bytes on every ISA and under every flag.
// A NaN or an infinity makes the scale NaN, so that it is not silently lost.
#pragma once

#include <cstdint>

#include "fovea/core/tensor.hpp"
#include "fovea/simd/rows.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

// A true division, which -ffast-math cannot turn into a product with a reciprocal.
FOVEA_INLINE float divide(float a, float b) {
  const volatile auto divisor = static_cast<double>(b);
  return static_cast<float>(static_cast<double>(a) / divisor);
}

// The range of the values and 0. `count` is a multiple of the vector length.
struct Extremes {
  float low, high;
  bool finite;

  FOVEA_INLINE float size() const { return -low > high ? -low : high; }
};

template <class Isa>
Extremes extremes_of(const float* x, Index count) {
  const VecOf<Isa> zero = Isa::splat(0);
  VecOf<Isa> high = zero;
  VecOf<Isa> below = zero;
  for (Index i = 0; i < count; i += Isa::lanes) {
    high = Isa::max(Isa::load(x + i), high);
    below = Isa::max(zero - Isa::load(x + i), below);
  }
  return {-max_of_lanes<Isa>(below), max_of_lanes<Isa>(high), all_finite<Isa>(x, count, 1, 0)};
}

// codes = clamp(round(x * factor) + offset), with ties to even. `codes` has room for whole vectors.
template <class Isa>
void round_to_codes(const float* x, Index count, float factor, float offset, std::int8_t* codes) {
  const VecOf<Isa> rounder = Isa::splat(0x1.8p23F);
  for (Index i = 0; i < count; i += Isa::lanes) {
    const VecOf<Isa> product = Isa::opaque(Isa::load(x + i) * Isa::splat(factor));
    const VecOf<Isa> code = Isa::opaque(product + rounder) - Isa::splat(0x1.8p23F - offset);
    const VecOf<Isa> top = Isa::splat(127);
    float bounded[max_lanes];
    Isa::store(bounded, Isa::max(Isa::splat(-128), Isa::if_less(code, top, code, top)));
    for (int j = 0; j < Isa::lanes; ++j) codes[i + j] = static_cast<std::int8_t>(bounded[j]);
  }
}

inline constexpr float not_a_number = __builtin_nanf("");

// As ggml's AVX code: it multiplies by 127 / max, not by 1 / d.
template <class Isa>
void quantize_block(const float* x, q8_0& block) {
  const Extremes range = extremes_of<Isa>(x, quant_block);
  const float size = range.size();
  block.d = f16(range.finite ? __builtin_fabsf(divide(size, 127)) : not_a_number);
  round_to_codes<Isa>(x, quant_block, size != 0 ? divide(127, size) : 0, 0, block.qs);
}

// As ggml: the first value of the largest size maps to -8, and the product is rounded before 8.5
// is added.
template <class Isa>
void quantize_block(const float* x, q4_0& block) {
  const Extremes range = extremes_of<Isa>(x, quant_block);
  const float size = range.size();
  Index first = 0;
  while (first + 1 < quant_block && __builtin_fabsf(x[first]) != size) ++first;
  const float d = divide(x[first], -8);
  block.d = f16(range.finite ? d : not_a_number);
  if (size == 0 && range.finite) block.d.bits = 0x8000;  // ggml's 0 / -8
  const VecOf<Isa> factor = Isa::splat(d != 0 ? divide(1, d) : 0);
  const VecOf<Isa> top = Isa::splat(15);
  float codes[quant_block];
  for (Index i = 0; i < quant_block; i += Isa::lanes) {
    const VecOf<Isa> code = Isa::opaque(Isa::load(x + i) * factor) + Isa::splat(8.5F);
    Isa::store(codes + i, Isa::max(Isa::splat(0), Isa::if_less(code, top, code, top)));
  }
  for (Index i = 0; i < 16; ++i) {
    block.qs[i] = static_cast<std::uint8_t>(static_cast<int>(codes[i]) |
                                            static_cast<int>(codes[i + 16]) << 4);
  }
}

// With a zero point, the 255 steps span the values and 0, as in ExecuTorch. Without one, 127 steps
// span the largest size. `x` is padded with zeros to whole vectors.
template <class Isa>
Scaling quantize_row(const float* x, Index count, bool has_zero_point, std::int8_t* codes) {
  const Extremes range = extremes_of<Isa>(x, padded(count));
  const volatile double steps = has_zero_point ? 255 : 127;
  const double span = has_zero_point
                          ? static_cast<double>(range.high) - static_cast<double>(range.low)
                          : static_cast<double>(range.size());
  Scaling scaling{static_cast<float>(span / steps), 0};
  if (!range.finite) {
    scaling.scale = not_a_number;
  } else if (!__builtin_isnormal(scaling.scale)) {
    scaling.scale = 1;  // every code is 0
  } else if (has_zero_point) {
    scaling.zero_point = __builtin_rintf(-128 - divide(range.low, scaling.scale));
  }
  round_to_codes<Isa>(x, count, divide(1, scaling.scale), scaling.zero_point, codes);
  return scaling;
}

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
