// A half-open range of keys, rows or anything else that is counted.
#pragma once

#include "fovea/core/arithmetic.hpp"

namespace fovea::detail::FOVEA_ABI {

struct Range {
  Index begin, end;

  FOVEA_SHARED Index size() const { return end - begin; }
  FOVEA_SHARED bool empty() const { return end <= begin; }
};

FOVEA_SHARED Range intersect(const Range& a, const Range& b) {
  return {max(a.begin, b.begin), min(a.end, b.end)};
}

// The smallest range that holds both.
FOVEA_INLINE Range hull(const Range& a, const Range& b) {
  if (a.empty()) return b;
  if (b.empty()) return a;
  return {min(a.begin, b.begin), max(a.end, b.end)};
}

}  // namespace fovea::detail::FOVEA_ABI
