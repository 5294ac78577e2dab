// AArch64 NEON: 32 registers of 4 lanes. simd/isa/portable.hpp defines the primitives.
#pragma once

#if defined(__aarch64__)

#include <arm_neon.h>

#include "fovea/simd/isa/xsimd_base.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

struct Neon : XsimdBase<xsimd::neon64> {
  static constexpr const char* name = "neon";
  // 16 sums keep four FMA pipes of latency 4 busy. With 24, GCC spills: it loads all of a step's
  // operands before the first FMA.
  static constexpr int flash_vectors = 4;
  static constexpr int flash_columns = 4;
  static constexpr int dot_columns = 4;
  static constexpr int decode_sums = 16;
  static constexpr bool has_memory_operands = false;

  using XsimdBase::load;
  using XsimdBase::store;

  FOVEA_INLINE static Vec load(const f16* from) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(&from->bits)));
  }

  FOVEA_INLINE static Vec load(const bf16* from) {
    return vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(&from->bits), 16));
  }

  FOVEA_INLINE static Vec load(const std::int8_t* from) {
    return widen(vreinterpret_s8_u8(load_4_bytes(from)));
  }

  FOVEA_INLINE static Vec load_nibbles(const std::uint8_t* from, bool high) {
    const uint8x8_t bytes = load_4_bytes(from);
    const uint8x8_t nibbles = high ? vshr_n_u8(bytes, 4) : vand_u8(bytes, vdup_n_u8(15));
    return widen(vsub_s8(vreinterpret_s8_u8(nibbles), vdup_n_s8(8)));
  }

  FOVEA_INLINE static Vec splat_half(const f16* from) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vdup_n_u16(from->bits)));
  }

  FOVEA_INLINE static void store(f16* to, Vec x) {
    vst1_u16(&to->bits, vreinterpret_u16_f16(vcvt_f16_f32(x)));
  }

  FOVEA_INLINE static Vec fma(Vec a, Vec b, Vec c) { return vfmaq_f32(c, a, b); }
  // FMA by lane: a plain load is cheaper than a broadcast, which takes a slot of the FMA pipes.
  FOVEA_INLINE static float factor(float x) { return x; }
  FOVEA_INLINE static Vec fma(Vec a, float b, Vec c) { return vfmaq_n_f32(c, a, b); }

  FOVEA_INLINE static Vec max(Vec a, Vec b) { return vmaxq_f32(a, b); }

  FOVEA_INLINE static Vec shift_to_exponent(Vec x) {
    return vreinterpretq_f32_u32(vshlq_n_u32(vreinterpretq_u32_f32(x), 23));
  }

  FOVEA_INLINE static Vec opaque(float32x4_t x) {
    asm("" : "+w"(x));
    return x;
  }

  template <int Round>
  FOVEA_INLINE static Vec evens(Vec a, Vec b) {
    return vuzp1q_f32(a, b);
  }

  template <int Round>
  FOVEA_INLINE static Vec odds(Vec a, Vec b) {
    return vuzp2q_f32(a, b);
  }

#if defined(__ARM_FEATURE_DOTPROD)
  static constexpr bool has_i8_dots = true;
  static constexpr float max_i8_weight = 127;  // both operands are signed

  FOVEA_INLINE static Vec dot_i8(Vec a, Vec b, Vec sum) {
    return vreinterpretq_f32_s32(
        vdotq_s32(vreinterpretq_s32_f32(sum), vreinterpretq_s8_f32(a), vreinterpretq_s8_f32(b)));
  }

  template <class Block>
  FOVEA_INLINE static void interleave_codes(const Block* const (&keys)[4], float* to) {
    FOVEA_UNROLL
    for (int half = 0; half < 2; ++half) {
      int8x16x4_t x;
      FOVEA_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int8x16_t codes = codes_of(*keys[i], half);
        x.val[i] = keys[i]->d.bits >> 15 == 0 ? codes : vqnegq_s8(codes);
      }
      vst4q_s8(reinterpret_cast<std::int8_t*>(to + 16 * half), x);
    }
  }

  FOVEA_INLINE static void store_low_bytes(float* to, const Vec (&x)[4]) {
    const auto low_halves = [](Vec a, Vec b) FOVEA_INLINE_LAMBDA {
      return vreinterpretq_u8_u16(vuzp1q_u16(vreinterpretq_u16_f32(a), vreinterpretq_u16_f32(b)));
    };
    vst1q_f32(to, vreinterpretq_f32_u8(vuzp1q_u8(low_halves(x[0], x[1]), low_halves(x[2], x[3]))));
  }
#endif

#if defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
  static constexpr bool has_bf16_dots = true;

  FOVEA_INLINE static Vec dot_bf16(Vec a, Vec b, Vec sum) {
    return vbfdotq_f32(sum, vreinterpretq_bf16_f32(a), vreinterpretq_bf16_f32(b));
  }

  FOVEA_INLINE static Vec join_bf16(Vec low, Vec high) {
    return vreinterpretq_f32_u16(vzip1q_u16(vreinterpretq_u16_bf16(vcvtq_low_bf16_f32(low)),
                                            vreinterpretq_u16_bf16(vcvtq_low_bf16_f32(high))));
  }
#endif

  FOVEA_INLINE static Vec from_integers(Vec x) { return vcvtq_f32_s32(vreinterpretq_s32_f32(x)); }

  template <int Bits>
  FOVEA_INLINE static Vec join(Vec low, Vec high) {
    return vreinterpretq_f32_u32(
        vsliq_n_u32(vreinterpretq_u32_f32(low), vreinterpretq_u32_f32(high), Bits));
  }

 private:
  FOVEA_INLINE static int8x16_t codes_of(const q8_0& block, int half) {
    return vld1q_s8(block.qs + 16 * half);
  }

  FOVEA_INLINE static int8x16_t codes_of(const q4_0& block, int half) {
    const uint8x16_t bytes = vld1q_u8(block.qs);
    const uint8x16_t nibbles = half == 0 ? vandq_u8(bytes, vdupq_n_u8(15)) : vshrq_n_u8(bytes, 4);
    return vsubq_s8(vreinterpretq_s8_u8(nibbles), vdupq_n_s8(8));
  }

  FOVEA_INLINE static uint8x8_t load_4_bytes(const void* from) {
    std::uint32_t four = 0;
    copy_bytes(&four, from, sizeof four);
    return vreinterpret_u8_u32(vdup_n_u32(four));
  }

  FOVEA_INLINE static Vec widen(int8x8_t bytes) {
    return vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(bytes))));
  }
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail

#endif
