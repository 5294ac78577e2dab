// AVX2 with FMA: 16 registers of 8 lanes. simd/isa/portable.hpp defines the primitives.
#pragma once

#if defined(__AVX2__) && defined(__FMA__)

#include <immintrin.h>

#include "fovea/simd/isa/sse2.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

struct Avx2 : XsimdBase<xsimd::fma3<xsimd::avx2>> {
  static constexpr const char* name = "avx2";
  // 12 sums, 3 vectors and 1 broadcast fill the registers, at 7 loads per 12 FMAs.
  static constexpr int flash_vectors = 3;
  static constexpr int flash_columns = 4;
  static constexpr int decode_sums = 8;

  using XsimdBase::load;
  using XsimdBase::store;

#if defined(__F16C__)
  FOVEA_INLINE static Vec load(const f16* from) { return _mm256_cvtph_ps(load_16_bytes(from)); }

  FOVEA_INLINE static Vec splat_half(const f16* from) {
    return _mm256_cvtph_ps(_mm_set1_epi16(static_cast<short>(from->bits)));
  }

  FOVEA_INLINE static void store(f16* to, __m256 x) {
    _mm_storeu_si128(reinterpret_cast<__m128i_u*>(to),
                     _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
  }
#else  // -mavx2 -mfma alone
  FOVEA_INLINE static Vec load(const f16* from) {
    return _mm256_set_m128(Sse2::load(from + 4), Sse2::load(from));
  }

  FOVEA_INLINE static Vec splat_half(const f16* from) { return splat(static_cast<float>(*from)); }

  FOVEA_INLINE static void store(f16* to, __m256 x) {
    Sse2::store(to, _mm256_castps256_ps128(x));
    Sse2::store(to + 4, _mm256_extractf128_ps(x, 1));
  }
#endif

  FOVEA_INLINE static Vec load(const bf16* from) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load_16_bytes(from)), 16));
  }

  FOVEA_INLINE static Vec load(const std::int8_t* from) {
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(load_8_bytes(from)));
  }

  FOVEA_INLINE static Vec load_nibbles(const std::uint8_t* from, bool high) {
    const __m256i bytes = _mm256_cvtepu8_epi32(load_8_bytes(from));
    const __m256i nibbles =
        high ? _mm256_srli_epi32(bytes, 4) : _mm256_and_si256(bytes, _mm256_set1_epi32(15));
    return _mm256_cvtepi32_ps(_mm256_sub_epi32(nibbles, _mm256_set1_epi32(8)));
  }

  FOVEA_INLINE static Vec max(Vec a, Vec b) { return _mm256_max_ps(a, b); }

  FOVEA_INLINE static Vec shift_to_exponent(Vec x) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(x), 23));
  }

  FOVEA_INLINE static Vec opaque(__m256 x) {
    asm("" : "+x"(x));
    return x;
  }

  // Two cheap rounds inside each 128-bit half, then one across the halves.
  template <int Round>
  FOVEA_INLINE static Vec evens(__m256 a, __m256 b) {
    return Round < 2 ? _mm256_shuffle_ps(a, b, 0x88) : _mm256_permute2f128_ps(a, b, 0x20);
  }

  template <int Round>
  FOVEA_INLINE static Vec odds(__m256 a, __m256 b) {
    return Round < 2 ? _mm256_shuffle_ps(a, b, 0xdd) : _mm256_permute2f128_ps(a, b, 0x31);
  }

 private:
  FOVEA_INLINE static __m128i load_8_bytes(const void* from) {
    return _mm_loadl_epi64(static_cast<const __m128i_u*>(from));
  }

  FOVEA_INLINE static __m128i load_16_bytes(const void* from) {
    return _mm_loadu_si128(static_cast<const __m128i_u*>(from));
  }
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail

#endif
