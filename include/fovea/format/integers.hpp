// The entries of a dense mask of booleans, and of a selection.
#pragma once

#include "fovea/format/format.hpp"

namespace fovea::detail::FOVEA_ABI {

// Read as int8, since a bool that holds anything but 0 or 1 may not be loaded. Nonzero is true.
template <>
struct Format<DType::boolean> : FormatBase<DType::boolean, std::int8_t> {
  static constexpr const char* name = "boolean";
  static constexpr unsigned roles = as_mask;
};

template <>
struct Format<DType::i32> : FormatBase<DType::i32, std::int32_t> {
  static constexpr const char* name = "i32";
  static constexpr unsigned roles = as_indices;
};

template <>
struct Format<DType::i64> : FormatBase<DType::i64, std::int64_t> {
  static constexpr const char* name = "i64";
  static constexpr unsigned roles = as_indices;
};

}  // namespace fovea::detail::FOVEA_ABI
