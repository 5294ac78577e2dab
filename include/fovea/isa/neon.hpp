// AArch64 NEON: 32 registers of 4 lanes. isa/portable.hpp defines the primitives.
#pragma once

#if defined(__aarch64__)

#include <arm_neon.h>

#include "fovea/isa/xsimd_base.hpp"

namespace fovea::detail::FOVEA_ABI {

struct Neon : XsimdBase<xsimd::neon64> {
  using Tuning = NeonTuning;
  static constexpr const char* name = "neon";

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

  template <bool Fifth>
  FOVEA_INLINE static void look_up_nibbles(const std::uint8_t* bytes, const std::int8_t* table,
                                           std::uint32_t fifth, std::int8_t* to) {
    const uint8x16_t packed = vld1q_u8(bytes);
    const uint8x16_t own = vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201));
    const auto half = [&](uint8x16_t nibbles, std::uint32_t set) FOVEA_LAMBDA {
      const int8x16_t codes = vqtbl1q_s8(vld1q_s8(table), nibbles);
      if (!Fifth) return codes;
      const uint8x16_t spread = vcombine_u8(vdup_n_u8(static_cast<std::uint8_t>(set)),
                                            vdup_n_u8(static_cast<std::uint8_t>(set >> 8)));
      return vaddq_s8(codes, vreinterpretq_s8_u8(vandq_u8(vtstq_u8(spread, own), vdupq_n_u8(16))));
    };
    vst1q_s8(to, half(vandq_u8(packed, vdupq_n_u8(15)), fifth));
    vst1q_s8(to + 16, half(vshrq_n_u8(packed, 4), fifth >> 16));
  }

  FOVEA_INLINE static void store(f16* to, Vec x) {
    vst1_u16(&to->bits, vreinterpret_u16_f16(vcvt_f16_f32(x)));
  }

  FOVEA_INLINE static Vec fma(Vec a, Vec b, Vec c) { return vfmaq_f32(c, a, b); }
  // FMA by lane: a plain load is cheaper than a broadcast, which takes a slot of the FMA pipes.
  FOVEA_INLINE static float factor(float x) { return x; }
  FOVEA_INLINE static Vec fma(Vec a, float b, Vec c) { return vfmaq_n_f32(c, a, b); }

  FOVEA_INLINE static Vec max(Vec a, Vec b) { return vmaxq_f32(a, b); }

  template <int Round, int Odd>
  FOVEA_INLINE static Vec deal(Vec a, Vec b) {
    return Odd == 0 ? vuzp1q_f32(a, b) : vuzp2q_f32(a, b);
  }

  // The items of `Size` bytes in the low or the high halves of a and b, in turn.
  template <int Size>
  FOVEA_INLINE static Vec zip(int high, float32x4_t a, float32x4_t b) {
    if constexpr (Size == 2) {
      const uint16x8_t x = vreinterpretq_u16_f32(a), y = vreinterpretq_u16_f32(b);
      return vreinterpretq_f32_u16(high != 0 ? vzip2q_u16(x, y) : vzip1q_u16(x, y));
    } else if constexpr (Size == 4) {
      return high != 0 ? vzip2q_f32(a, b) : vzip1q_f32(a, b);
    } else {
      const uint64x2_t x = vreinterpretq_u64_f32(a), y = vreinterpretq_u64_f32(b);
      return vreinterpretq_f32_u64(high != 0 ? vzip2q_u64(x, y) : vzip1q_u64(x, y));
    }
  }

  // Sums are added in assembly: with an intrinsic, GCC keeps each in two registers, one a type.
#if defined(__ARM_FEATURE_FP16_FML)
  static constexpr bool has_f16_fmas = true;

  FOVEA_INLINE static Vec load_unconverted(const f16* from) {
    return vreinterpretq_f32_u16(vcombine_u16(vld1_u16(&from->bits), vdup_n_u16(0)));
  }

  FOVEA_INLINE static Vec fma_f16(float32x4_t a, float32x4_t b, float32x4_t sum) {
    asm("fmlal %0.4s, %1.4h, %2.4h" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
  }

  FOVEA_INLINE static Vec fma_f16(float32x4_t a, float b, float32x4_t sum) {
#if defined(__clang__)  // its constraint for the low registers takes only whole vectors
    asm("fmlal %0.4s, %1.4h, %2.h[1]" : "+w"(sum) : "w"(a), "x"(vdupq_n_f32(b)));
#else
    asm("fmlal %0.4s, %1.4h, %2.h[1]" : "+w"(sum) : "w"(a), "x"(b));
#endif
    return sum;
  }
#endif

#if defined(__ARM_FEATURE_DOTPROD)
  static constexpr bool has_i8_dots = true;
  static constexpr int least_byte = -128;
  static constexpr int most_byte = 127;

  FOVEA_INLINE static Vec dot_i8(float32x4_t a, float32x4_t b, float32x4_t sum) {
    asm("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
  }

  FOVEA_INLINE static float word(float x) { return x; }
  FOVEA_INLINE static Vec dot_i8(float32x4_t a, float b, float32x4_t sum) {
    asm("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
  }

  FOVEA_INLINE static Vec load_quads(const Index* rows, int /*step*/, const char* data) {
    return vreinterpretq_f32_u8(vld1q_u8(reinterpret_cast<const std::uint8_t*>(data + rows[0])));
  }

  // An even vector and the next share their loads and their first zips.
  FOVEA_INLINE static Vec load_interleaved(const Index* rows, int step, const char* data,
                                           int vector) {
    const auto row = [&](int j) FOVEA_LAMBDA {
      const auto* const bytes =
          reinterpret_cast<const std::uint8_t*>(data + vector / 2 * 8 + rows[j * step]);
      return vcombine_u8(vld1_u8(bytes), vdup_n_u8(0));
    };
    return zip<2>(vector % 2, vreinterpretq_f32_u8(vzip1q_u8(row(0), row(1))),
                  vreinterpretq_f32_u8(vzip1q_u8(row(2), row(3))));
  }
#endif

  // On Apple's CPUs, SMMLA is no faster than SDOT, and BFMMLA has half the rate of FMAs.
#if defined(__ARM_FEATURE_DOTPROD) && defined(__ARM_FEATURE_MATMUL_INT8) && !defined(__APPLE__)
  static constexpr bool has_i8_matrices = true;

  FOVEA_INLINE static Vec matrix_i8(float32x4_t a, float32x4_t b, float32x4_t sums) {
    asm("smmla %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(a), "w"(b));
    return sums;
  }
#endif

#if defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC) && !defined(__APPLE__)
  static constexpr bool has_bf16_dots = true, has_bf16_matrices = true;

  FOVEA_INLINE static Vec matrix_bf16(float32x4_t a, float32x4_t b, float32x4_t sums) {
    asm("bfmmla %0.4s, %1.8h, %2.8h" : "+w"(sums) : "w"(a), "w"(b));
    return sums;
  }

  FOVEA_INLINE static Vec join_bf16(Vec low, Vec high) {
    return zip<2>(0, vreinterpretq_f32_bf16(vcvtq_low_bf16_f32(low)),
                  vreinterpretq_f32_bf16(vcvtq_low_bf16_f32(high)));
  }
#endif

  FOVEA_INLINE static Vec from_integers(Vec x) { return vcvtq_f32_s32(vreinterpretq_s32_f32(x)); }

 private:
  FOVEA_INLINE static uint8x8_t load_4_bytes(const void* from) {
    std::uint32_t four = 0;
    copy_bytes(&four, from, sizeof four);
    return vreinterpret_u8_u32(vdup_n_u32(four));
  }

  FOVEA_INLINE static Vec widen(int8x8_t bytes) {
    return vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(bytes))));
  }
};

}  // namespace fovea::detail::FOVEA_ABI

#endif
