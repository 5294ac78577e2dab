// Refuses a call whose outputs share bytes with its inputs.
#pragma once

#include "fovea/core/arrays.hpp"
#include "fovea/core/status.hpp"
#include "fovea/tensor/collisions.hpp"

namespace fovea::detail {

// From an argument's first byte to just past its last. Empty if the argument is empty or absent.
struct Footprint {
  const char* what;
  std::uintptr_t begin, end;
};

namespace FOVEA_ABI {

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

FOVEA_INLINE bool meet(const Footprint& a, const Footprint& b) {
  return a.begin < b.end && b.begin < a.end && a.begin != a.end && b.begin != b.end;
}

// Unlike their footprints, two tensors may interleave.
inline bool may_share_bytes(const Tensor& a, const Tensor& b) {
  const Footprint first = footprint("", a), second = footprint("", b);
  return meet(first, second) && may_collide(a, b, static_cast<Index>(second.end - 1 - first.begin));
}

template <std::size_t N>
bool check_apart(Status& status, const Footprint& output, const Footprint (&others)[N]) {
  for (const Footprint& other : others) {
    if (meet(output, other) && &other != &output)
      return refuse(status, StatusCode::overlap, "%s overlaps %s; expected separate memory",
                    output.what, other.what);
  }
  return true;
}

// The `outputs` come first. Most are usually absent.
template <std::size_t N>
bool check_outputs_apart(Status& status, const Footprint (&all)[N], int outputs) {
  for (const Footprint* output = all; output != all + outputs; ++output) {
    if (output->begin != output->end && !check_apart(status, *output, all)) return false;
  }
  return true;
}

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
