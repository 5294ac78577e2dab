// AVX-512F: 32 registers of 16 lanes. simd/isa/portable.hpp defines the primitives.
#pragma once

#if defined(__AVX512F__)

#include <immintrin.h>

#include "fovea/simd/isa/xsimd_base.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

// The zero-masking forms with every lane on compile to the plain instructions. The plain
// intrinsics start from an undefined vector, which GCC 12 warns about in the user's build.
struct Avx512 : XsimdBase<xsimd::avx512f> {
  static constexpr const char* name = "avx512";
  // 24 sums, at 11 loads per 24 FMAs.
  static constexpr int flash_vectors = 3;
  static constexpr int flash_columns = 8;
  static constexpr int decode_sums = 16;

  using XsimdBase::load;
  using XsimdBase::store;

  FOVEA_INLINE static Vec load(const f16* from) {
    return _mm512_maskz_cvtph_ps(all, load_32_bytes(from));
  }

  FOVEA_INLINE static Vec load(const bf16* from) {
    const __m512i wide = _mm512_maskz_cvtepu16_epi32(all, load_32_bytes(from));
    return _mm512_castsi512_ps(_mm512_maskz_slli_epi32(all, wide, 16));
  }

  FOVEA_INLINE static Vec load(const std::int8_t* from) {
    return _mm512_maskz_cvtepi32_ps(all, _mm512_maskz_cvtepi8_epi32(all, load_16_bytes(from)));
  }

  FOVEA_INLINE static Vec load_nibbles(const std::uint8_t* from, bool high) {
    const __m512i bytes = _mm512_maskz_cvtepu8_epi32(all, load_16_bytes(from));
    const __m512 values = _mm512_setr_ps(-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7);
    // The look-up reads only the lowest four bits of each index.
    return _mm512_maskz_permutexvar_ps(all, high ? _mm512_maskz_srli_epi32(all, bytes, 4) : bytes,
                                       values);
  }

  FOVEA_INLINE static Vec splat_half(const f16* from) {
    return _mm512_maskz_cvtph_ps(all, _mm256_set1_epi16(static_cast<short>(from->bits)));
  }

  FOVEA_INLINE static void store(f16* to, __m512 x) {
    _mm256_storeu_si256(reinterpret_cast<__m256i_u*>(to),
                        _mm512_maskz_cvtps_ph(all, x, _MM_FROUND_TO_NEAREST_INT));
  }

  // xsimd 8.1 would multiply, then add.
  FOVEA_INLINE static Vec fma(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }

  FOVEA_INLINE static Vec max(Vec a, Vec b) { return _mm512_maskz_max_ps(all, a, b); }

  FOVEA_INLINE static Vec shift_to_exponent(Vec x) {
    return _mm512_castsi512_ps(_mm512_maskz_slli_epi32(all, _mm512_castps_si512(x), 23));
  }

  FOVEA_INLINE static Vec opaque(__m512 x) {
    asm("" : "+v"(x));
    return x;
  }

  template <int Round>
  FOVEA_INLINE static Vec evens(Vec a, Vec b) {
    return _mm512_permutex2var_ps(
        a, _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30), b);
  }

  template <int Round>
  FOVEA_INLINE static Vec odds(Vec a, Vec b) {
    return _mm512_permutex2var_ps(
        a, _mm512_setr_epi32(1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31), b);
  }

 private:
  static constexpr __mmask16 all = 0xffff;

  FOVEA_INLINE static __m128i load_16_bytes(const void* from) {
    return _mm_loadu_si128(static_cast<const __m128i_u*>(from));
  }

  FOVEA_INLINE static __m256i load_32_bytes(const void* from) {
    return _mm256_loadu_si256(static_cast<const __m256i_u*>(from));
  }
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail

#endif
