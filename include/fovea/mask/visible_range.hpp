// The positions that queries see under a structured mask.
#pragma once

#include "fovea/cache/slot_map.hpp"
#include "fovea/mask/mask.hpp"

namespace fovea::detail::FOVEA_ABI {

// Positions [0, pinned) and `window`.
struct VisibleRange {
  Index pinned;
  Range window;

  FOVEA_SHARED bool sees(Index position) const {
    return position >= 0 &&
           (position < pinned || (position >= window.begin && position < window.end));
  }

  FOVEA_INLINE Index count() const {
    return pinned + max(window.end - max(window.begin, pinned), 0);
  }
};

FOVEA_INLINE bool shows_all(const MaskRule& mask) {
  return min(mask.window, min(mask.ahead, mask.chunk)) == Mask::unbounded;
}

// No bound moves back as `position` grows, so the first and last query of a tile decide it all.
FOVEA_SHARED VisibleRange visible_range(const MaskRule& mask, Index position, Index kv_len) {
  constexpr Index far = 4 * max_position;
  Index begin = position - min(mask.window, far) + 1;
  if (mask.chunk != Mask::unbounded) begin = max(begin, round_down(position, min(mask.chunk, far)));
  const Index end = min(max(position + min(mask.ahead, far) + 1, mask.prefix), kv_len);
  return {min(mask.pinned, end), {clamp(begin, 0, end), end}};
}

// What a ring holds of `length` tokens: all of them, until it has wrapped.
FOVEA_SHARED VisibleRange stored_range(Index length, Index capacity, Index pinned) {
  if (length <= capacity) return {0, {0, length}};
  return {pinned, {length - capacity + pinned, length}};
}

struct SharedRange {
  VisibleRange any;  // seen by at least one of the queries
  VisibleRange all;  // seen by every one
};

FOVEA_NOINLINE inline SharedRange shared_range(const MaskRule& mask, const Range& positions,
                                               Index kv_len) {
  const VisibleRange first = visible_range(mask, positions.begin, kv_len);
  const VisibleRange last = visible_range(mask, positions.end - 1, kv_len);
  return {{last.pinned, {first.window.begin, last.window.end}},
          {first.pinned, {last.window.begin, first.window.end}}};
}

}  // namespace fovea::detail::FOVEA_ABI
