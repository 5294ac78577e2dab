// The codes of a q8_0 or q4_0 block as one 256-bit vector, for AVX2 and AVX-512.
#pragma once

#if defined(__AVX2__)

#include <immintrin.h>

#include "fovea/core/elements.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

struct Avx2Blocks {
  template <class Block>
  FOVEA_INLINE static void interleave_codes(const Block* const (&keys)[4], float* to) {
    __m256i x[4];
    FOVEA_UNROLL
    for (int i = 0; i < 4; ++i) x[i] = codes_of(*keys[i], keys[i]->d.bits >> 15);
    store_words(_mm256_unpacklo_epi8(x[0], x[1]), _mm256_unpacklo_epi8(x[2], x[3]), to);
    store_words(_mm256_unpackhi_epi8(x[0], x[1]), _mm256_unpackhi_epi8(x[2], x[3]), to + 8);
  }

 protected:
  FOVEA_INLINE static __m256i codes_of(const q8_0& block, int negated) {
    const __m256i codes = _mm256_loadu_si256(reinterpret_cast<const __m256i_u*>(block.qs));
    // A branch, since ggml's quantizer never writes a negative scale in this format.
    if (__builtin_expect(negated, 0) == 0) return codes;
    return _mm256_subs_epi8(_mm256_setzero_si256(), codes);
  }

  FOVEA_INLINE static __m256i codes_of(const q4_0& block, int negated) {
    static constexpr std::int8_t values[2][16] = {
        {-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7},
        {8, 7, 6, 5, 4, 3, 2, 1, 0, -1, -2, -3, -4, -5, -6, -7}};
    const __m256i nibbles = _mm256_srlv_epi64(twice(block.qs), _mm256_setr_epi64x(0, 0, 4, 4));
    return _mm256_shuffle_epi8(twice(values[negated]),
                               _mm256_and_si256(nibbles, _mm256_set1_epi8(15)));
  }

 private:
  FOVEA_INLINE static __m256i twice(const void* bytes) {
    return _mm256_broadcastsi128_si256(_mm_loadu_si128(static_cast<const __m128i_u*>(bytes)));
  }

  // Each half of a vector unpacks alone, so these hold features 0 to 7 and 16 to 23 from `to`.
  FOVEA_INLINE static void store_words(__m256i first_keys, __m256i last_keys, float* to) {
    const __m256 low = _mm256_castsi256_ps(_mm256_unpacklo_epi16(first_keys, last_keys));
    const __m256 high = _mm256_castsi256_ps(_mm256_unpackhi_epi16(first_keys, last_keys));
    _mm256_storeu_ps(to, _mm256_permute2f128_ps(low, high, 0x20));
    _mm256_storeu_ps(to + 16, _mm256_permute2f128_ps(low, high, 0x31));
  }
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail

#endif
