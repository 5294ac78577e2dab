// One byte of a dense mask. Nonzero is true.
#pragma once

#include "fovea/format/format.hpp"

namespace fovea::detail::FOVEA_ABI {

// Read as int8, since a bool that holds anything but 0 or 1 may not be loaded.
template <>
struct Format<DType::boolean> : FormatBase<DType::boolean, std::int8_t> {
  static constexpr const char* name = "boolean";
  static constexpr unsigned roles = as_mask;
};

}  // namespace fovea::detail::FOVEA_ABI
