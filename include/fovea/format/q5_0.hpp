// ggml's 5-bit blocks.
#pragma once

#include "fovea/format/nibbles.hpp"

namespace fovea {

/// ggml's block of 32 values in 22 bytes: `d * (code - 16)`.
struct FOVEA_MAY_ALIAS q5_0 {
  f16 d;               ///< The scale.
  std::uint8_t qh[4],  ///< Bit `i` is the fifth bit of code `i`.
      qs[16];          ///< The low four bits of each code, packed as in q4_0.
};

static_assert(sizeof(q5_0) == 22);

}  // namespace fovea

namespace fovea::detail::FOVEA_ABI {

template <>
struct Format<DType::q5_0> : NibbleFormat<DType::q5_0, q5_0, 5> {
  static constexpr const char* name = "q5_0";
  static constexpr Limit limit{16 * half_limit.largest};
  static constexpr NibbleTable table = NibbleTable::of_steps(-16, 0);
};

}  // namespace fovea::detail::FOVEA_ABI
