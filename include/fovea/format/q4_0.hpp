// ggml's 4-bit blocks.
#pragma once

#include "fovea/format/nibbles.hpp"

namespace fovea {

/// ggml's block of 32 values in 18 bytes: `d * (code - 8)`.
struct FOVEA_MAY_ALIAS q4_0 {
  f16 d;                ///< The scale.
  std::uint8_t qs[16];  ///< Byte `i` has code `i` in its low half, and code `i + 16` above it.
};

static_assert(sizeof(q4_0) == 18);

}  // namespace fovea

namespace fovea::detail::FOVEA_ABI {

template <>
struct Format<DType::q4_0> : NibbleCodes<DType::q4_0, q4_0> {
  static constexpr const char* name = "q4_0";
  static constexpr Limit limit{8 * half_limit.largest};
};

}  // namespace fovea::detail::FOVEA_ABI
