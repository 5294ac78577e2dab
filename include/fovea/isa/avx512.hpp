// AVX-512F: 32 registers of 16 lanes. isa/portable.hpp defines the primitives.
#pragma once

#if defined(__AVX512F__)

#include "fovea/isa/sse2.hpp"

namespace fovea::detail::FOVEA_ABI {

// The zero-masking forms with every lane on compile to the plain instructions. The plain
// intrinsics start from an undefined vector, which GCC 12 warns about in the user's build.
struct Avx512 : XsimdBase<xsimd::avx512f> {
#if defined(FOVEA_AMD_AVX512)
  using Tuning = Avx512Tuning;
#else
  using Tuning = IntelAvx512Tuning;
#endif
  static constexpr const char* name = "avx512";
  static constexpr bool has_memory_operands = true;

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

  FOVEA_INLINE static void store(f16* to, __m512 x) {
    _mm256_storeu_si256(reinterpret_cast<__m256i_u*>(to),
                        _mm512_maskz_cvtps_ph(all, x, _MM_FROUND_TO_NEAREST_INT));
  }

  // xsimd 8.1 would multiply, then add.
  FOVEA_INLINE static Vec fma(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }

  FOVEA_INLINE static Vec max(Vec a, Vec b) { return _mm512_maskz_max_ps(all, a, b); }

  template <int Round, int Odd>
  FOVEA_INLINE static Vec deal(__m512 a, __m512 b) {
    return Round < 2 ? _mm512_maskz_shuffle_ps(all, a, b, 0x88 + 0x55 * Odd)
                     : _mm512_maskz_shuffle_f32x4(all, a, b, 0x88 + 0x55 * Odd);
  }

#if defined(__AVX512VL__) && defined(__AVX512BW__) && defined(__AVX512DQ__)
  static constexpr bool has_i16_dots = true;
  static constexpr bool has_i8_dots = true;

  template <bool Fifth>
  FOVEA_INLINE static void look_up_nibbles(const std::uint8_t* bytes, const std::int8_t* table,
                                           std::uint32_t fifth, std::int8_t* to) {
    __m256i codes = shuffle_by_nibbles(bytes, table);
    if constexpr (Fifth) codes = _mm256_mask_add_epi8(codes, fifth, codes, _mm256_set1_epi8(16));
    _mm256_storeu_si256(reinterpret_cast<__m256i_u*>(to), codes);
  }

  // Sums are added in assembly, as in AVX2.
#if defined(__AVX512VNNI__)
  FOVEA_INLINE static Vec dot_i16(__m512 a, __m512 b, __m512 sum) {
    asm("vpdpwssd {%2, %1, %0|%0, %1, %2}" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
  }

  FOVEA_INLINE static Vec dot_i8(__m512 a, __m512 b, __m512 sum) {
    asm("vpdpbusd {%2, %1, %0|%0, %1, %2}" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
  }

  // The dot broadcasts it as it loads it, which is a tenth faster on q4_0.
  FOVEA_INLINE static const float* word(const float& x) { return &x; }
  FOVEA_INLINE static Vec dot_i8(__m512 a, const float* b, __m512 sum) {
    asm("vpdpbusd {%2%{1to16%}, %1, %0|%0, %1, %2%{1to16%}}" : "+v"(sum) : "v"(a), "m"(*b));
    return sum;
  }
#else
  static constexpr int most_byte = 127;

  FOVEA_INLINE static Vec dot_i16(Vec a, Vec b, __m512 sum) {
    asm("vpaddd {%1, %0, %0|%0, %0, %1}" : "+v"(sum) : "v"(_mm512_madd_epi16(bits(a), bits(b))));
    return sum;
  }

  FOVEA_INLINE static Vec dot_i8(Vec a, Vec b, Vec sum) {
    return dot_i16(floats(_mm512_maddubs_epi16(bits(a), bits(b))), floats(_mm512_set1_epi16(1)),
                   sum);
  }
#endif

  FOVEA_INLINE static Vec load_shorts(const std::int8_t* from) {
    return floats(_mm512_cvtepi8_epi16(load_32_bytes(from)));
  }

  FOVEA_INLINE static Vec load_quads(const Index* rows, int step, const char* data) {
    return floats(
        join(load_two_quads(rows, step, data), load_two_quads(rows + 2 * step, step, data)));
  }

  FOVEA_INLINE static Vec load_interleaved(const Index* rows, int step, const char* data,
                                           int /*vector*/) {
    return interleave(_mm512_castsi256_si512(load_two_quads(rows, step, data)),
                      _mm512_setr_epi32(0, 4, 16, 20, 1, 5, 17, 21, 2, 6, 18, 22, 3, 7, 19, 23),
                      _mm512_castsi256_si512(load_two_quads(rows + 2 * step, step, data)));
  }

  static constexpr bool interleaves_halves = true;
  FOVEA_INLINE static void interleave_halves(const Index* rows, int step, const char* data,
                                             int /*part*/, Vec* to) {
    const auto row = [&](int j) FOVEA_LAMBDA { return load_32_bytes(data + rows[j * step]); };
    const __m512i a = join(row(0), row(1));
    const __m512i b = join(row(2), row(3));
    to[0] = interleave(
        a, _mm512_setr_epi32(0, 8, 16, 24, 4, 12, 20, 28, 1, 9, 17, 25, 5, 13, 21, 29), b);
    to[1] = interleave(
        a, _mm512_setr_epi32(2, 10, 18, 26, 6, 14, 22, 30, 3, 11, 19, 27, 7, 15, 23, 31), b);
  }

  // Picks four words of `a` and `b` for each quad, and transposes their bytes.
  FOVEA_INLINE static Vec interleave(__m512i a, __m512i words, __m512i b) {
    const __m512i bytes = _mm512_set4_epi32(0x0f0b0703, 0x0e0a0602, 0x0d090501, 0x0c080400);
    return floats(_mm512_shuffle_epi8(_mm512_permutex2var_epi32(a, words, b), bytes));
  }

  FOVEA_INLINE static __m512i join(__m256i low, __m256i high) {
    return _mm512_maskz_inserti64x4(0xff, _mm512_castsi256_si512(low), high, 1);
  }
#endif

#if defined(FOVEA_AMD_AVX512)
  static constexpr bool has_bf16_dots = true;

  FOVEA_INLINE static Vec dot_bf16(__m512 a, __m512 b, Vec sum) {
    return _mm512_dpbf16_ps(sum, reinterpret_cast<__m512bh>(a), reinterpret_cast<__m512bh>(b));
  }

  FOVEA_INLINE static Vec join_bf16(Vec low, Vec high) {
    // The conversion leaves the low values in elements 0 to 15, and the high ones after them.
    const __m512i pairs = _mm512_setr_epi32(
        0x100000, 0x110001, 0x120002, 0x130003, 0x140004, 0x150005, 0x160006, 0x170007, 0x180008,
        0x190009, 0x1a000a, 0x1b000b, 0x1c000c, 0x1d000d, 0x1e000e, 0x1f000f);
    return floats(
        _mm512_permutexvar_epi16(pairs, reinterpret_cast<__m512i>(_mm512_cvtne2ps_pbh(high, low))));
  }
#endif

  FOVEA_INLINE static Vec from_integers(Vec x) { return _mm512_maskz_cvtepi32_ps(all, bits(x)); }

 private:
  static constexpr __mmask16 all = 0xffff;

  FOVEA_INLINE static __m512i bits(__m512 x) { return _mm512_castps_si512(x); }
  FOVEA_INLINE static __m512 floats(__m512i x) { return _mm512_castsi512_ps(x); }
};

}  // namespace fovea::detail::FOVEA_ABI

#endif
