// The entries of a selection.
#pragma once

#include "fovea/format/format.hpp"

namespace fovea::detail::FOVEA_ABI {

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
