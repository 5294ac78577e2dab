// ggml's 4-bit blocks.
#pragma once

#include "fovea/format/quantize.hpp"

namespace fovea {

// ggml's block of 32 values: d * (nibble - 8). Byte i holds value i low and value i + 16 high.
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
  static Scaling encode(const float* x, Index count, q4_0* to, bool /*zero_point*/) {
    for (Index i = 0; i < count; i += block) encode_block<Isa>(x + i, *to++);
    return {};
  }

 private:
  // As ggml: the first value of the largest size maps to -8, and the product is rounded before 8.5
  // is added.
  template <class Isa>
  static void encode_block(const float* x, q4_0& to) {
    const Extremes range = extremes_of<Isa>(x, block);
    const float size = range.size();
    Index first = 0;
    while (first + 1 < block && __builtin_fabsf(x[first]) != size) ++first;
    const float d = divide(x[first], -8);
    to.d = f16(range.finite ? d : not_a_number);
    if (size == 0 && range.finite) to.d.bits = 0x8000;  // ggml's 0 / -8
    const VecOf<Isa> factor = Isa::splat(d != 0 ? divide(1, d) : 0);
    const VecOf<Isa> top = Isa::splat(15);
    float bounded[quant_block];
    for (Index i = 0; i < block; i += Isa::lanes) {
      const VecOf<Isa> code = Isa::opaque(Isa::load(x + i) * factor) + Isa::splat(8.5F);
      Isa::store(bounded + i, Isa::max(Isa::splat(0), Isa::if_less(code, top, code, top)));
    }
    for (Index i = 0; i < 16; ++i)
      to.qs[i] = static_cast<std::uint8_t>(static_cast<int>(bounded[i]) |
                                           static_cast<int>(bounded[i + 16]) << 4);
  }
};

}  // namespace fovea::detail::FOVEA_ABI
