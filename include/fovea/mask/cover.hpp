// Which blocks of a tile of keys are empty, full or partial for a group of queries.
#pragma once

#include <cstdint>

#include "fovea/mask/dense.hpp"
#include "fovea/mask/sight.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

// Bit i stands for keys [origin + 16 i, origin + 16 i + 16) of a tile.
using Blocks = std::uint32_t;
inline constexpr Index max_tile_keys = 32 * key_block;

struct Cover {
  Index origin;
  Range keys;   // holds every visible key; empty if there is none
  Blocks live;  // some query may see some key
  Blocks full;  // every query sees every key, and nothing is added to the scores

  FOVEA_INLINE Blocks partial() const { return live & ~full; }

  // Calls `visit` with each stretch of consecutive blocks of `blocks`, cut to `within`.
  template <class Visit>
  FOVEA_INLINE void for_each_stretch(Blocks blocks, const Range& within, const Visit& visit) const {
    for (std::uint64_t rest = blocks; rest != 0;) {
      const int first = __builtin_ctzll(rest);
      const int last = first + __builtin_ctzll(~(rest >> first));
      rest = rest >> last << last;
      const Range stretch =
          intersect({origin + first * key_block, origin + last * key_block}, within);
      if (!stretch.empty()) visit(stretch);
    }
  }
};

FOVEA_INLINE Blocks block_bits(Index first, Index last) {
  if (last <= first) return 0;
  return static_cast<Blocks>((std::uint64_t{1} << last) - (std::uint64_t{1} << first));
}

// Here and below, `keys` lies in the tile that starts at `origin`.
FOVEA_INLINE Blocks blocks_touching(Index origin, const Range& keys) {
  if (keys.empty()) return 0;
  return block_bits((keys.begin - origin) / key_block, ceil_div(keys.end - origin, key_block));
}

FOVEA_INLINE Blocks blocks_within(Index origin, const Range& keys) {
  if (keys.empty()) return 0;
  return block_bits(ceil_div(keys.begin - origin, key_block), (keys.end - origin) / key_block);
}

// For keys that are numbered by position.
inline Cover cover_in_order(const SharedSight& sight, Index origin, const Range& keys) {
  const Range pinned = intersect({0, sight.any.pinned}, keys);
  const Range window = intersect(sight.any.window, keys);
  return {origin, hull(pinned, window),
          blocks_touching(origin, pinned) | blocks_touching(origin, window),
          blocks_within(origin, intersect({0, sight.all.pinned}, keys)) |
              blocks_within(origin, intersect(sight.all.window, keys))};
}

// For slots that each have a position.
inline Cover cover_unordered(const SharedSight& sight, const SlotMap& slots, Index origin,
                             const Range& keys) {
  Cover cover{origin, {0, 0}, 0, blocks_within(origin, keys)};
  for (Index key = keys.begin; key < keys.end; ++key) {
    const Index position = slots.position(key);
    const Blocks bit = Blocks{1} << ((key - origin) / key_block);
    if (!sight.all.sees(position)) cover.full &= ~bit;
    if (!sight.any.sees(position)) continue;
    cover.keys = {cover.live == 0 ? key : cover.keys.begin, key + 1};
    cover.live |= bit;
  }
  return cover;
}

// Narrows a cover by what the dense mask holds for `rows` of `heads`.
inline void apply_dense(Cover& cover, const DenseMask& mask, const SlotMap& slots, Index batch,
                        const Range& heads, const Range& rows) {
  Range visible{0, 0};
  for (Blocks rest = cover.live; rest != 0; rest &= rest - 1) {
    const int block = __builtin_ctz(rest);
    const Index first = cover.origin + block * key_block;
    const Range keys = intersect({first, first + key_block}, cover.keys);
    unsigned content = 0;
    slots.for_each_column_run(keys, [&](const Run& run) {
      content |= content_of(mask, batch, heads, rows, {run.slot, run.slot + run.count});
    });
    if ((content & alters) != 0) cover.full &= ~(Blocks{1} << block);
    if ((content & shows) != 0) {
      visible = hull(visible, keys);
    } else {
      cover.live &= ~(Blocks{1} << block);
    }
  }
  cover.keys = visible;
}

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
