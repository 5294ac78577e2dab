// What a program needs to know of each element type, so that it keeps no list of its own.
#pragma once

#include <array>

#include "fovea/tensor/check_tensor.hpp"

namespace fovea {

/// The facts of an element type. `n` values take `n / block_values * block_bytes` bytes.
struct FormatInfo {
  DType dtype;                ///< The type.
  const char* name;           ///< Such as "q8_0", or "unknown".
  std::int64_t block_values;  ///< The values that are stored together: 1, or 32 for ggml's blocks.
  std::int64_t block_bytes;   ///< The bytes that they take.
  bool for_caches;            ///< Whether keys and values may have this type.
  bool token_scales;          ///< Whether it takes a scale for each token, in a ScaledView.
};

inline namespace FOVEA_ABI {

/// The facts of a type. For a value that is not one of DType's, they are zeros.
constexpr FormatInfo format_info(DType type) {
  if (!detail::is_known(type)) return {type, name(type), 0, 0, false, false};
  const detail::FormatRow& row = detail::info_of(type);
  const bool for_caches = (row.roles & detail::as_cache) != 0;
  return {type, row.name, 1 << row.block_shift, row.element_bytes, for_caches, row.token_scales};
}

/// A `std::array` of the FormatInfo of every type that a cache may have.
constexpr auto cache_formats() {
  std::array<FormatInfo, __builtin_popcount(detail::cache_types)> all{};
  std::size_t next = 0;
  detail::for_each_format<detail::as_cache>([&](auto f) { all[next++] = format_info(f.dtype); });
  return all;
}

}  // namespace FOVEA_ABI
}  // namespace fovea
