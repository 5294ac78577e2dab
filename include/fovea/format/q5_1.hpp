// ggml's 5-bit blocks with a minimum.
#pragma once

#include "fovea/format/nibbles.hpp"

namespace fovea {

/// ggml's block of 32 values in 24 bytes: `d * code + m`.
struct FOVEA_MAY_ALIAS q5_1 {
  f16 d,               ///< The scale.
      m;               ///< The minimum.
  std::uint8_t qh[4],  ///< Bit `i` is the fifth bit of code `i`.
      qs[16];          ///< The low four bits of each code, packed as in q4_0.
};

static_assert(sizeof(q5_1) == 24);

}  // namespace fovea

namespace fovea::detail::FOVEA_ABI {

template <>
struct Format<DType::q5_1> : NibbleFormat<DType::q5_1, q5_1, 5> {
  static constexpr const char* name = "q5_1";
  static constexpr Limit limit = limit_with_offset(5);
  static constexpr bool has_offsets = true;
  static constexpr int zero_code = 16;
  static constexpr NibbleTable table = NibbleTable::of_steps(-zero_code, 0);
};

}  // namespace fovea::detail::FOVEA_ABI
