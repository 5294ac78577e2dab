// SLEEF's 1-ULP exp and tanh, for Gemm and Gqa, if the build defines FOVEA_USE_SLEEF.
// Each overload names a vector function, so a missing one fails to compile rather than running
// lane by lane.
#pragma once

#include "fovea/isa/math.hpp"
#include "fovea/isa/native.hpp"

#if defined(FOVEA_USE_SLEEF) && (defined(__SSE2__) || defined(__aarch64__))

#include <sleef.h>

namespace fovea::detail {
inline namespace FOVEA_ABI {

#if defined(__AVX512F__)
FOVEA_INLINE __m512 sleef_exp(__m512 x) { return Sleef_expf16_u10(x); }
FOVEA_INLINE __m512 sleef_tanh(__m512 x) { return Sleef_tanhf16_u10(x); }
#elif defined(__AVX2__) && defined(__FMA__)
FOVEA_INLINE __m256 sleef_exp(__m256 x) { return Sleef_expf8_u10(x); }
FOVEA_INLINE __m256 sleef_tanh(__m256 x) { return Sleef_tanhf8_u10(x); }
#elif defined(__SSE2__)
FOVEA_INLINE __m128 sleef_exp(__m128 x) { return Sleef_expf4_u10(x); }
FOVEA_INLINE __m128 sleef_tanh(__m128 x) { return Sleef_tanhf4_u10(x); }
#else
FOVEA_INLINE float32x4_t sleef_exp(float32x4_t x) { return Sleef_expf4_u10(x); }
FOVEA_INLINE float32x4_t sleef_tanh(float32x4_t x) { return Sleef_tanhf4_u10(x); }
#endif

struct SleefMath {
  using Isa = NativeIsa;
  using Vec = Isa::Vec;
  static constexpr const char* name = "sleef";

  FOVEA_INLINE static Vectors<Isa, 1> exp(Vectors<Isa, 1> x) {
    const Vec cutoff = Isa::splat(-69.3F);  // 2^-100, as in InlineMath
    return {{Isa::if_less(x[0], cutoff, Isa::splat(0), sleef_exp(Isa::max(cutoff, x[0])))}};
  }

  FOVEA_INLINE static Vec tanh(Vec x) { return sleef_tanh(x); }
};

using GemmMath = SleefMath;

}  // namespace FOVEA_ABI
}  // namespace fovea::detail

#else

namespace fovea::detail {
inline namespace FOVEA_ABI {

using GemmMath = InlineMath<NativeIsa>;

}  // namespace FOVEA_ABI
}  // namespace fovea::detail

#endif
