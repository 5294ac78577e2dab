// AVX2 with FMA: 16 registers of 8 lanes. simd/isa/portable.hpp defines the primitives.
#pragma once

#if defined(__AVX2__) && defined(__FMA__)

#include <immintrin.h>

#include "fovea/simd/isa/avx2_blocks.hpp"
#include "fovea/simd/isa/sse2.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

struct Avx2 : XsimdBase<xsimd::fma3<xsimd::avx2>>, Avx2Blocks {
  static constexpr const char* name = "avx2";
  // 12 sums, 3 vectors and 1 broadcast fill the registers, at 7 loads per 12 FMAs.
  static constexpr int flash_vectors = 3;
  static constexpr int flash_columns = 4;
  static constexpr int dot_columns = 2;  // an integer dot needs registers for its products
  static constexpr int decode_sums = 8;
  static constexpr bool has_i16_dots = true;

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

  FOVEA_INLINE static Vec dot_i16(Vec a, Vec b) {
    return floats(_mm256_madd_epi16(bits(a), bits(b)));
  }

  FOVEA_INLINE static Vec dot_i16(Vec a, Vec b, __m256 sum) {
#if defined(__AVXVNNI__)
    return floats(_mm256_dpwssd_avx_epi32(bits(sum), bits(a), bits(b)));
#else
    // With the intrinsic, GCC keeps each sum in two registers, one for each of its types.
    asm("vpaddd {%1, %0, %0|%0, %0, %1}" : "+x"(sum) : "x"(_mm256_madd_epi16(bits(a), bits(b))));
    return sum;
#endif
  }

  static constexpr bool has_i8_dots = true;
#if defined(__AVXVNNI__)
  static constexpr float max_i8_weight = 255;

  FOVEA_INLINE static Vec dot_i8(Vec a, Vec b, Vec sum) {
    return floats(_mm256_dpbusd_avx_epi32(bits(sum), bits(a), bits(b)));
  }
#else
  static constexpr float max_i8_weight = 127;  // or the sum of a pair could saturate

  FOVEA_INLINE static Vec dot_i8(Vec a, Vec b, Vec sum) {
    return dot_i16(floats(_mm256_maddubs_epi16(bits(a), bits(b))), floats(_mm256_set1_epi16(1)),
                   sum);
  }
#endif

  FOVEA_INLINE static Vec widen_codes(const q8_0& block, int part) {
    return floats(_mm256_cvtepi8_epi16(load_16_bytes(block.qs + 16 * part)));
  }

  FOVEA_INLINE static Vec widen_codes(const q4_0& block, int part) {
    const __m256i bytes = _mm256_cvtepu8_epi16(load_16_bytes(block.qs));
    const __m256i nibbles =
        part == 0 ? _mm256_and_si256(bytes, _mm256_set1_epi16(15)) : _mm256_srli_epi16(bytes, 4);
    return floats(_mm256_sub_epi16(nibbles, _mm256_set1_epi16(8)));
  }

  FOVEA_INLINE static void store_low_bytes(float* to, const Vec (&x)[2]) {
    const __m256i low = _mm256_set1_epi32(255);
    const __m256i halves =
        _mm256_packs_epi32(_mm256_and_si256(bits(x[0]), low), _mm256_and_si256(bits(x[1]), low));
    const __m128i bytes =
        _mm_packus_epi16(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
    _mm_storeu_si128(reinterpret_cast<__m128i_u*>(to), _mm_shuffle_epi32(bytes, 0xd8));
  }

  FOVEA_INLINE static Vec from_integers(Vec x) { return _mm256_cvtepi32_ps(bits(x)); }

  template <int Bits>
  FOVEA_INLINE static Vec join(Vec low, Vec high) {
    const __m256i above = _mm256_slli_epi32(bits(high), Bits);
    if (Bits == 16) return floats(_mm256_blend_epi16(bits(low), above, 0xaa));
    return floats(
        _mm256_or_si256(_mm256_and_si256(bits(low), _mm256_set1_epi32((1 << Bits) - 1)), above));
  }

 private:
  FOVEA_INLINE static __m256i bits(__m256 x) { return _mm256_castps_si256(x); }
  FOVEA_INLINE static __m256 floats(__m256i x) { return _mm256_castsi256_ps(x); }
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
