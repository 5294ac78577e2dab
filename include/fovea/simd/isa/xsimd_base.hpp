// The primitives that xsimd has in the same form in every version from 8.1 on.
#pragma once

#if !__has_include(<xsimd/xsimd.hpp>)
#error \
    "Fovea needs xsimd 8.1 or later: apt install libxsimd-dev, brew install xsimd, or conda install xsimd."
#endif

#include <xsimd/xsimd.hpp>

#include "fovea/core/elements.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

template <class Arch>
struct XsimdBase {
  using Vec = xsimd::batch<float, Arch>;
  static constexpr int lanes = static_cast<int>(Vec::size);

  static constexpr bool has_memory_operands = true;
  static constexpr bool has_i16_dots = false;
  static constexpr bool has_i8_dots = false;
  static constexpr bool has_bf16_dots = false;

  FOVEA_INLINE static Vec splat(float x) { return Vec(x); }
  FOVEA_INLINE static Vec factor(float x) { return splat(x); }
  FOVEA_INLINE static Vec load(const float* from) { return Vec::load_unaligned(from); }
  FOVEA_INLINE static void store(float* to, Vec x) { x.store_unaligned(to); }
  FOVEA_INLINE static Vec fma(Vec a, Vec b, Vec c) { return xsimd::fma(a, b, c); }

  // a < b ? x : y, and a == b ? x : y. A NaN in a or b chooses y.
  FOVEA_INLINE static Vec if_less(Vec a, Vec b, Vec x, Vec y) { return xsimd::select(a < b, x, y); }
  FOVEA_INLINE static Vec if_equal(Vec a, Vec b, Vec x, Vec y) {
    return xsimd::select(a == b, x, y);
  }
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
