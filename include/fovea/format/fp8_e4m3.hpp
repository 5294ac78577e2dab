// 8-bit floats, perhaps with scales in a view of their own.
#pragma once

#include "fovea/format/quantize.hpp"

namespace fovea {
namespace detail::FOVEA_ABI {

// Turns codes whose sign has been extended into the bits of value / 256 as an f16.
template <class Integers>
FOVEA_INLINE void fp8_to_half(Integers& x) {
  x *= 128;
  x ^= (x + 0x80) & 0x4000;  // clears that copy of the sign, or sets it if a carry shows a NaN
}

}  // namespace detail::FOVEA_ABI

/// An 8-bit float, PyTorch's `float8_e4m3fn`. It has no infinity, and all ones is NaN.
struct FOVEA_MAY_ALIAS fp8_e4m3 {
  std::uint8_t bits;  ///< A sign, 4 bits of exponent and 3 of fraction.

  /// Uninitialised, as a `float` is.
  fp8_e4m3() = default;
  /// Rounds to nearest even. A finite value stops at 448 in size, and an infinity becomes NaN.
  FOVEA_INLINE explicit fp8_e4m3(float value)
      : bits(encode(detail::bit_cast<std::uint32_t>(value))) {}

  /// The exact value.
  FOVEA_INLINE explicit operator float() const {
    int code = bits - (bits & 0x80) * 2;
    detail::fp8_to_half(code);
    f16 half;
    half.bits = static_cast<std::uint16_t>(code);
    return 256 * static_cast<float>(half);
  }

 private:
  FOVEA_INLINE static std::uint8_t encode(std::uint32_t wide) {
    const std::uint32_t rest = wide & 0x7fffffffU;
    std::uint32_t narrow = 0;
    if (rest >= 0x43e00000U) {  // 448 and above
      narrow = rest < 0x7f800000U ? 0x7e : 0x7f;
    } else if (rest >= 0x3c800000U) {  // normal
      narrow = detail::shift_to_even(rest - 0x3c000000U, 20);
    } else if (rest >= 0x3a800000U) {  // subnormal
      narrow = detail::shift_to_even((rest & 0x7fffffU) | 0x800000U, 141 - (rest >> 23));
    }
    return static_cast<std::uint8_t>(((wide >> 24) & 0x80U) | narrow);
  }
};

}  // namespace fovea

namespace fovea::detail::FOVEA_ABI {

template <>
struct Format<DType::fp8_e4m3> : FormatBase<DType::fp8_e4m3, fp8_e4m3> {
  static constexpr const char* name = "fp8_e4m3";
  static constexpr Limit limit{448, 464};  // of the codes
  static constexpr unsigned roles = as_cache;
  static constexpr bool token_scales = true;
  static constexpr DType read_as = DType::f16;
  static constexpr float unit = 256;

  template <class Isa>
  FOVEA_INLINE static void widen(const fp8_e4m3* from, Index count, f16* to) {
    constexpr int step = 2 * Isa::lanes;
    Index i = 0;
    for (; i + step <= count; i += step) widen_step<Isa, step>(from + i, to + i);
    if (step > max_lanes && i < count) widen_step<Isa, max_lanes>(from + i, to + i);
  }

  // With a scale, 448 stands for the largest size.
  template <class Isa>
  static Scaling encode(const float* x, Index count, fp8_e4m3* to, Sides sides) {
    float scale = 1;
    if (sides.scale) {
      const Extremes range = extremes_of<Isa>(x, padded(count));
      scale = range.finite ? divide(range.size(), 448) : not_a_number;
      if (range.finite && !__builtin_isnormal(scale)) scale = 1;  // every code is 0
    }
    const Divisor divisor(scale);
    for (Index i = 0; i < count; ++i) to[i] = fp8_e4m3(divisor.of(x[i]));
    return {scale, 0};
  }

 private:
  template <class Isa, int Count>
  FOVEA_INLINE static void widen_step(const fp8_e4m3* from, f16* to) {
    typename Packed<std::int16_t, Count>::Type halves;
    if constexpr (Isa::has_i16_dots && Count == 2 * Isa::lanes) {  // GCC would convert by halves
      const auto shorts = Isa::load_shorts(reinterpret_cast<const std::int8_t*>(from));
      copy_bytes(&halves, lanes_of<Isa>(shorts).at, sizeof halves);
    } else {
      typename Packed<std::int8_t, Count>::Type codes;
      copy_bytes(&codes, from, Count);
      halves = __builtin_convertvector(codes, decltype(halves));
    }
    fp8_to_half(halves);
    copy_bytes(to, &halves, sizeof halves);
  }
};

}  // namespace fovea::detail::FOVEA_ABI
