// AVX2 with FMA: 16 registers of 8 lanes. isa/portable.hpp defines the primitives.
#pragma once

#if defined(__AVX2__) && defined(__FMA__) && !defined(__wasm__)

#include "fovea/isa/sse2.hpp"

namespace fovea::detail::FOVEA_ABI {

struct Avx2 : XsimdBase<xsimd::fma3<xsimd::avx2>> {
  using Tuning = Avx2Tuning;
  static constexpr const char* name = "avx2";
  static constexpr bool has_memory_operands = true;
  static constexpr bool has_i16_dots = true;
  static constexpr bool has_i8_dots = true;

  using XsimdBase::load;
  using XsimdBase::store;

#if defined(__F16C__)
  FOVEA_INLINE static Vec load(const f16* from) { return _mm256_cvtph_ps(load_16_bytes(from)); }

  FOVEA_INLINE static void store(f16* to, __m256 x) {
    _mm_storeu_si128(reinterpret_cast<__m128i_u*>(to),
                     _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
  }
#else  // -mavx2 -mfma alone
  FOVEA_INLINE static Vec load(const f16* from) {
    return _mm256_set_m128(Sse2::load(from + 4), Sse2::load(from));
  }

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

  template <bool Fifth>
  FOVEA_INLINE static void look_up_nibbles(const std::uint8_t* bytes, const std::int8_t* table,
                                           std::uint32_t fifth, std::int8_t* to) {
    __m256i codes = shuffle_by_nibbles(bytes, table);
    if constexpr (Fifth) {
      constexpr long long ones = 0x0101010101010101;
      const __m256i spread = _mm256_shuffle_epi8(_mm256_set1_epi32(static_cast<int>(fifth)),
                                                 _mm256_setr_epi64x(0, ones, 2 * ones, 3 * ones));
      const __m256i own = _mm256_set1_epi64x(static_cast<long long>(0x8040201008040201));
      const __m256i set = _mm256_cmpeq_epi8(_mm256_and_si256(spread, own), own);
      codes = _mm256_add_epi8(codes, _mm256_and_si256(set, _mm256_set1_epi8(16)));
    }
    _mm256_storeu_si256(reinterpret_cast<__m256i_u*>(to), codes);
  }

  FOVEA_INLINE static Vec max(Vec a, Vec b) { return _mm256_max_ps(a, b); }

  template <int Round, int Odd>
  FOVEA_INLINE static Vec deal(__m256 a, __m256 b) {
    return Round < 2 ? _mm256_shuffle_ps(a, b, 0x88 + 0x55 * Odd)
                     : _mm256_permute2f128_ps(a, b, 0x20 + 0x11 * Odd);
  }

  // Sums are added in assembly: with an intrinsic, GCC keeps each in two registers, one a type.
#if defined(__AVXVNNI__)
  FOVEA_INLINE static Vec dot_i16(__m256 a, __m256 b, __m256 sum) {
    asm("%{vex%} vpdpwssd {%2, %1, %0|%0, %1, %2}" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
  }

  FOVEA_INLINE static Vec dot_i8(__m256 a, __m256 b, __m256 sum) {
    asm("%{vex%} vpdpbusd {%2, %1, %0|%0, %1, %2}" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
  }
#else
  static constexpr int most_byte = 127;  // or the sum of a pair could saturate
  static constexpr bool has_pair_sums = true;

  FOVEA_INLINE static Vec dot_i16(Vec a, Vec b, __m256 sum) {
    asm("vpaddd {%1, %0, %0|%0, %0, %1}" : "+x"(sum) : "x"(_mm256_madd_epi16(bits(a), bits(b))));
    return sum;
  }

  FOVEA_INLINE static Vec dot_i8(Vec a, Vec b, Vec sum) {
    return widen_pairs(floats(_mm256_maddubs_epi16(bits(a), bits(b))), sum);
  }

  // b may not be -128.
  static constexpr bool moves_signs = true;
  FOVEA_INLINE static Vec dot_signed_i8(Vec a, Vec b, Vec sum) {
    return dot_i8(floats(_mm256_abs_epi8(bits(a))), floats(_mm256_sign_epi8(bits(b), bits(a))),
                  sum);
  }

  // dot_i8, with two int16 sums in each lane until they are widened.
  FOVEA_INLINE static Vec add_pairs(Vec a, Vec b, __m256 pairs) {
    asm("vpaddw {%1, %0, %0|%0, %0, %1}"
        : "+x"(pairs)
        : "x"(_mm256_maddubs_epi16(bits(a), bits(b))));
    return pairs;
  }

  FOVEA_INLINE static Vec widen_pairs(Vec pairs, Vec sum) {
    return dot_i16(pairs, floats(_mm256_set1_epi16(1)), sum);
  }
#endif

  FOVEA_INLINE static Vec load_shorts(const std::int8_t* from) {
    return floats(_mm256_cvtepi8_epi16(load_16_bytes(from)));
  }

  FOVEA_INLINE static Vec from_integers(Vec x) { return _mm256_cvtepi32_ps(bits(x)); }

  FOVEA_INLINE static Vec load_quads(const Index* rows, int step, const char* data) {
    return floats(load_two_quads(rows, step, data));
  }

  FOVEA_INLINE static Vec load_interleaved(const Index* rows, int step, const char* data,
                                           int vector) {
    const auto row = [&](int j) FOVEA_LAMBDA {
      long long eight = 0;
      copy_bytes(&eight, data + vector * lanes + rows[j * step], sizeof eight);
      return _mm256_set1_epi64x(eight);
    };
    const __m256d first = _mm256_castsi256_pd(_mm256_unpacklo_epi8(row(0), row(1)));
    const __m256d last = _mm256_castsi256_pd(_mm256_unpacklo_epi8(row(2), row(3)));
    const __m128i pairs = _mm_setr_epi32(0x09080100, 0x0b0a0302, 0x0d0c0504, 0x0f0e0706);
    return floats(_mm256_shuffle_epi8(_mm256_castpd_si256(_mm256_shuffle_pd(first, last, 0xc)),
                                      _mm256_set_m128i(pairs, pairs)));
  }

  static constexpr bool interleaves_halves = true;
  FOVEA_INLINE static void interleave_halves(const Index* rows, int step, const char* data,
                                             int part, Vec* to) {
    const auto pair = [&](int j) FOVEA_LAMBDA {
      const __m256i a = load_32_bytes(data + rows[j * step]);
      const __m256i b = load_32_bytes(data + rows[(j + 1) * step]);
      return part == 0 ? _mm256_unpacklo_epi8(a, b) : _mm256_unpackhi_epi8(a, b);
    };
    to[0] = floats(_mm256_unpacklo_epi16(pair(0), pair(2)));
    to[1] = floats(_mm256_unpackhi_epi16(pair(0), pair(2)));
  }

 private:
  FOVEA_INLINE static __m256i bits(__m256 x) { return _mm256_castps_si256(x); }
  FOVEA_INLINE static __m256 floats(__m256i x) { return _mm256_castsi256_ps(x); }
};

}  // namespace fovea::detail::FOVEA_ABI

#endif
