// ggml's 4-bit blocks with a minimum.
#pragma once

#include "fovea/format/nibbles.hpp"

namespace fovea {

/// ggml's block of 32 values in 20 bytes: `d * code + m`.
struct FOVEA_MAY_ALIAS q4_1 {
  f16 d,                ///< The scale.
      m;                ///< The minimum.
  std::uint8_t qs[16];  ///< Byte `i` has code `i` in its low half, and code `i + 16` above it.
};

static_assert(sizeof(q4_1) == 20);

}  // namespace fovea

namespace fovea::detail::FOVEA_ABI {

template <>
struct Format<DType::q4_1> : NibbleCodes<DType::q4_1, q4_1> {
  static constexpr const char* name = "q4_1";
  static constexpr Limit limit = limit_with_offset(4);
  static constexpr bool has_offsets = true;
};

}  // namespace fovea::detail::FOVEA_ABI
