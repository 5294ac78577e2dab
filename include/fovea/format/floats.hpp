// f32, f16 and bf16.
#pragma once

#include "fovea/format/format.hpp"

namespace fovea::detail::FOVEA_ABI {

template <DType Type, class T>
struct FloatFormat : FormatBase<Type, T> {
  static constexpr unsigned roles = as_query | as_cache | as_output | as_mask;

  template <class Isa>
  FOVEA_INLINE static Scaling encode(const float* x, Index count, T* to, Sides /*sides*/) {
    Index i = 0;
    for (; i + Isa::lanes <= count; i += Isa::lanes) {
      if constexpr (std::is_same_v<T, bf16>) {
        // Integer arithmetic over a fixed count, which compilers vectorize.
        bf16 rounded[max_lanes];
        for (int j = 0; j < Isa::lanes; ++j) rounded[j] = bf16(x[i + j]);
        copy_bytes(to + i, rounded, 2 * Isa::lanes);
      } else {
        Isa::store(to + i, Isa::load(x + i));
      }
    }
    for (; i < count; ++i) to[i] = T(x[i]);
    return {};
  }
};

template <>
struct Format<DType::f32> : FloatFormat<DType::f32, float> {
  static constexpr const char* name = "f32";
};

template <>
struct Format<DType::f16> : FloatFormat<DType::f16, f16> {
  static constexpr const char* name = "f16";
  static constexpr Limit limit = half_limit;
};

template <>
struct Format<DType::bf16> : FloatFormat<DType::bf16, bf16> {
  static constexpr const char* name = "bf16";
  static constexpr Limit limit{0x1.fep127F, 0x1.fefffep127F};
};

}  // namespace fovea::detail::FOVEA_ABI
