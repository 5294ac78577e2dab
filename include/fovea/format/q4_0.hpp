// ggml's 4-bit blocks.
#pragma once

#include "fovea/format/nibbles.hpp"

namespace fovea {

// ggml's block of 32 values: d * (code - 8).
struct __attribute__((may_alias)) q4_0 {
  f16 d;
  std::uint8_t qs[16];
};

static_assert(sizeof(q4_0) == 18);

}  // namespace fovea

namespace fovea::detail::FOVEA_ABI {

template <>
struct Format<DType::q4_0> : FormatBase<DType::q4_0, q4_0, quant_block> {
  static constexpr const char* name = "q4_0";
  static constexpr unsigned roles = as_cache;
  static constexpr bool has_codes = true;
  static constexpr int least_code = 0, most_code = 15, zero_code = 8;

  FOVEA_INLINE static constexpr Index code_offset(int /*half*/) { return sizeof(f16); }

  template <class Word>
  FOVEA_INLINE static Word codes(Word stored, int half) {
    return stored >> 4 * half & 0x0f0f0f0fU;
  }

  template <class Isa>
  FOVEA_INLINE static VecOf<Isa> load(const q4_0* at, Index first) {
    return Isa::load_nibbles(at->qs + (first & 15), first >= 16);
  }

  template <class Isa>
  static Scaling encode(const float* x, Index count, q4_0* to, Sides /*sides*/) {
    return encode_around_zero<Isa, 4>(x, count, to);
  }
};

}  // namespace fovea::detail::FOVEA_ABI
