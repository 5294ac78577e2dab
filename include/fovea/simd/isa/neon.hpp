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

}  // namespace FOVEA_ABI
}  // namespace fovea::detail

#endif
