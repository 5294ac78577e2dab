// Refuses a call whose outputs share bytes with its inputs.
#pragma once

#include "fovea/core/arrays.hpp"
#include "fovea/core/status.hpp"
#include "fovea/tensor/tensor.hpp"

namespace fovea::detail::FOVEA_ABI {

// From an argument's first byte to just past its last. Empty if the argument is empty or absent.
struct Footprint {
  const char* what;
  std::uintptr_t begin, end;
};

FOVEA_INLINE Footprint footprint(const char* what, const void* data, Index bytes) {
  const auto begin = reinterpret_cast<std::uintptr_t>(data);
  return {what, begin, begin + static_cast<std::uintptr_t>(bytes)};
}

FOVEA_NOINLINE inline Footprint footprint(const char* what, const Tensor& t) {
  if (!t.given || is_empty(t)) return {what, 0, 0};
  const Index last = (t.extent.batch - 1) * t.stride.batch + (t.extent.head - 1) * t.stride.head +
                     (t.extent.token - 1) * t.stride.token +
                     (t.extent.feature - 1) * t.stride.feature;
  return footprint(what, t.data, bytes_of(t.dtype, last + 1));
}

// Of Indices or Floats.
template <class Array>
FOVEA_INLINE Footprint footprint(const char* what, const Array& array) {
  return footprint(what, array.data(), array.size_bytes());
}

template <std::size_t N>
bool check_apart(Status& status, const Footprint& output, const Footprint (&others)[N]) {
  for (const Footprint& other : others) {
    const bool meet = other.begin < output.end && output.begin < other.end;
    if (meet && &other != &output && other.begin != other.end && output.begin != output.end)
      return refuse(status, StatusCode::overlap, "%s overlaps %s; expected separate memory",
                    output.what, other.what);
  }
  return true;
}

}  // namespace fovea::detail::FOVEA_ABI
