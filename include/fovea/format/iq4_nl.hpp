// ggml's 4-bit blocks with uneven steps.
#pragma once

#include "fovea/format/nibbles.hpp"

namespace fovea {

/// ggml's block of 32 values in 18 bytes: `d * table[code]`, with a fixed table of 16 uneven steps.
struct FOVEA_MAY_ALIAS iq4_nl {
  f16 d;                ///< The scale.
  std::uint8_t qs[16];  ///< Byte `i` has code `i` in its low half, and code `i + 16` above it.
};

static_assert(sizeof(iq4_nl) == 18);

}  // namespace fovea

namespace fovea::detail::FOVEA_ABI {

template <>
struct Format<DType::iq4_nl> : NibbleFormat<DType::iq4_nl, iq4_nl, 4> {
  static constexpr const char* name = "iq4_nl";
  // The fit can raise d to a 112th of the largest size.
  static constexpr Limit limit{110 * half_limit.largest};
  static constexpr NibbleTable table{
      {{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113},
       {127, 104, 83, 65, 49, 35, 22, 10, -1, -13, -25, -38, -53, -69, -89, -113}}};

  // As ggml: the extreme has code 0, each value takes the nearest step, and then d is fitted by
  // least squares with weights of x^2. Each product and sum is rounded, in order.
  template <class Isa>
  static void encode_block(const float* x, iq4_nl& to) {
    const Extremes range = extremes_of<Isa>(x, block);
    to = {f16(range.finite ? 0 : not_a_number), {}};
    if (!range.finite || range.size() < 1e-15F) return;
    const float factor = divide(1, divide(first_extreme(x, range), table.of[0][0]));
    std::uint8_t codes[quant_block];
    float fit = 0, norm = 0;
    for (Index i = 0; i < block; ++i) {
      const float twice = 2 * rounded(factor * x[i]);
      int code = 0;
      for (int j = 0; j < 15; ++j)
        code += twice >= static_cast<float>(table.of[0][j] + table.of[0][j + 1]) ? 1 : 0;
      codes[i] = static_cast<std::uint8_t>(code);
      const float step = table.of[0][code];
      const float weighted = rounded(rounded(x[i] * x[i]) * step);
      fit = rounded(fit + rounded(weighted * x[i]));
      norm = rounded(norm + rounded(weighted * step));
    }
    to.d = f16(norm > 0 ? divide(fit, norm) : 0);
    pack_codes<4>(codes, to);
  }
};

}  // namespace fovea::detail::FOVEA_ABI
