// What Decode's passes read and write, and the order in which they walk it.
#pragma once

#include <type_traits>

#include "fovea/simd/prefetch.hpp"
#include "fovea/simd/rows.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

// Keys come in blocks of this many, and lines are summed this many at a time.
inline constexpr Index decode_block = 16;

// One serial sum, so that leaving hidden blocks out of a tile changes no rounding.
inline constexpr Index max_decode_keys = max_serial_sum;
inline constexpr Index decode_score_pitch = max_decode_keys + max_lanes;

// Consecutive keys of a feature-major tensor: whole blocks.
struct Strip {
  const char* data;
  Index pitch_bytes, keys;
};

// One tile of K or V: either a pointer per key, or strips.
struct DecodeSource {
  const char* const* key_rows;
  Index head_bytes;  // from one head's row to the next
  const Strip* strips;
  Index strip_count;
  float* scratch;  // of decode_scratch_floats
};

// The larger of a vector for each feature of four rows, and of every row with its scale.
FOVEA_INLINE constexpr Index decode_scratch_floats(Index lanes, Index rows, Index dim) {
  return max(4 * lanes, rows) * padded(dim) + rows;
}

// Rows are taken four at a time. Three are cheaper with a spare row than as two and one.
FOVEA_INLINE constexpr Index with_spare_row(Index rows) { return rows % 4 == 3 ? rows + 1 : rows; }

// scores[head][row][key] and features[head][row][feature], with room for a spare row per head.
// The K pass reads queries from `features` and gives `scores`; the V pass does the reverse.
// Dot products overwrite their result, and weighted sums add to it.
struct DecodeOperands {
  Index heads, rows, keys, dim;
  float* scores;
  float* features;
  Index feature_pitch;
};

using DecodePass = void (*)(const DecodeSource&, const DecodeOperands&, Prefetcher&);

struct Matrix {
  float* data;
  Index pitch;
};

// Some groups of rows, of one size. `rows` is the distance in rows from one head to the next.
struct RowGroups : DecodeOperands {
  Index count;
  Prefetcher* ahead;  // null if an earlier group has read the tile
};

// The stream of loops that several groups run on the same keys: those prefetch between the groups.
struct NoStream {
  template <Index Bytes>
  FOVEA_INLINE void step() {}
};

// Calls visit(rows in a group, as a constant; a stream; the groups) for the groups of four rows,
// and then for the rest.
template <class Visit>
FOVEA_INLINE void for_each_group_size(const DecodeOperands& x, Prefetcher& ahead,
                                      const Visit& visit) {
  const auto from = [&](Index row, Index count) FOVEA_INLINE_LAMBDA {
    return RowGroups{
        {x.heads, with_spare_row(x.rows), x.keys, x.dim, x.scores + row * decode_score_pitch,
         x.features + row * x.feature_pitch, x.feature_pitch},
        count,
        row == 0 ? &ahead : nullptr};
  };
  const Index fours = (x.rows + 1) / 4;
  const RowGroups rest = from(4 * fours, 1);
  if (fours > 1) visit(std::integral_constant<int, 4>{}, NoStream{}, from(0, fours));
  if (fours == 1) visit(std::integral_constant<int, 4>{}, PrefetchStream(&ahead), from(0, 1));
  if (x.rows % 4 == 2) visit(std::integral_constant<int, 2>{}, PrefetchStream(rest.ahead), rest);
  if (x.rows % 4 == 1) visit(std::integral_constant<int, 1>{}, PrefetchStream(rest.ahead), rest);
}

// Calls visit(key_at, scores, features) for each block of keys, head and group of rows. In this
// order a token-major cache is read by address, and later groups find the block in L1.
template <int Rows, class Stream, class Visit>
FOVEA_INLINE void for_each_block(const DecodeSource source, const RowGroups x, Index row_bytes,
                                 Stream& stream, const Visit& visit) {
  constexpr bool several = std::is_same_v<Stream, NoStream>;
  const Index share = several ? ceil_div(decode_block * row_bytes, x.count) : 0;
  for (Index key = 0; key < x.keys; key += decode_block) {
    const char* const* const keys = source.key_rows + key;
    for (Index head = 0; head < x.heads; ++head) {
      const Index offset = head * source.head_bytes;
      if constexpr (!several) stream.begin(decode_block * row_bytes, keys[0] + offset);
      for (Index group = 0; group < (several ? x.count : 1); ++group) {
        if constexpr (several) x.ahead->advance(share);
        const Index row = head * x.rows + group * Rows;
        visit([=](Index i) FOVEA_INLINE_LAMBDA { return keys[i] + offset; },
              Matrix{x.scores + row * decode_score_pitch + key, decode_score_pitch},
              Matrix{x.features + row * x.feature_pitch, x.feature_pitch});
      }
    }
  }
}

// Adds each of sums[row][line] across its lanes, and stores it.
template <class Isa, int Rows>
FOVEA_INLINE void store_dots(const Vectors<Isa, Isa::decode_sums>& sums, const Matrix to) {
  constexpr int count = Isa::decode_sums / Rows;
  float dots[max_lanes];
  store_sums<Isa>(dots, sums);
  FOVEA_UNROLL
  for (int r = 0; r < Rows; ++r)
    copy_bytes(to.data + r * to.pitch, dots + r * count, Index{4} * count);
}

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
