// Decode's micro-kernels, which read the cache in place with its contiguous axis in the lanes.
//
// Two forms serve both products in both orientations:
//
//                  token- or head-major     feature-major
//   scores (K)     dot products             weighted sums
//   output (V)     weighted sums            dot products
#pragma once

#include <type_traits>

#include "fovea/simd/convert.hpp"
#include "fovea/simd/prefetch.hpp"
#include "fovea/simd/rows.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

// Keys come in blocks of this many, and lines are summed this many at a time.
inline constexpr Index decode_block = 16;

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
};

// Rows are taken four at a time. Three are cheaper with a spare row than as two and one.
FOVEA_INLINE constexpr Index with_spare_row(Index rows) { return rows % 4 == 3 ? rows + 1 : rows; }

// scores[head][row][key] and features[head][row][feature], with room for a spare row per head.
// The K pass reads queries from `features` and writes `scores`; the V pass does the reverse.
struct DecodeOperands {
  Index heads, rows, keys, dim;
  float* scores;
  float* features;
  Index feature_pitch;
};

inline constexpr Index decode_score_pitch = skewed(512);

using DecodePass = void (*)(const DecodeSource&, const DecodeOperands&, Prefetcher&);

template <class Isa, class T>
class DecodePasses {
 public:
  static void score(const DecodeSource& k, const DecodeOperands& x, Prefetcher& ahead) {
    if constexpr (can_be_feature_major) {
      if (k.strip_count > 0) return score_strips(k, x, ahead);
    }
    for_each_block(k, x, [&](auto rows, const Block& block) FOVEA_INLINE_LAMBDA {
      score_block<rows>(block, whole_steps(x.dim), x.feature_pitch, ahead);
    });
  }

  static void mix(const DecodeSource& v, const DecodeOperands& x, Prefetcher& ahead) {
    if constexpr (can_be_feature_major) {
      if (v.strip_count > 0) return mix_strips(v, x, ahead);
    }
    fill_zero(x.features, x.heads * with_spare_row(x.rows) * x.feature_pitch);
    for_each_block(v, x, [&](auto rows, const Block& block) FOVEA_INLINE_LAMBDA {
      add_weighted<rows, widest<rows>>(KeyLines{block.keys, block.offset}, decode_block,
                                       {block.scores, decode_score_pitch},
                                       {block.features, x.feature_pitch}, {0, whole_steps(x.dim)},
                                       ahead, block.prefetches);
    });
  }

 private:
  using Vec = VecOf<Isa>;
  using Format = Reader<Isa, T>;
  static constexpr int lanes = Isa::lanes;
  static constexpr bool can_be_feature_major = !is_block(dtype_of<T>());

  // Lines per dot-product step, and vectors per weighted-sum step, that go with `Rows` rows.
  template <int Rows>
  static constexpr int abreast = Isa::decode_sums / Rows;
  template <int Rows>
  static constexpr int widest = abreast<Rows> < 8 ? abreast<Rows> : 8;

  struct Matrix {
    float* data;
    Index pitch;
  };

  struct Span {
    Index begin, end;
  };

  // 16 keys of one head, and a group of rows.
  struct Block {
    const char* const* keys;
    Index offset;
    float *scores, *features;
    bool prefetches;  // only the first group of rows moves the prefetcher on
  };

  struct KeyLines {
    const char* const* keys;
    Index offset;
    FOVEA_INLINE const char* at(Index line, Index bytes) const { return keys[line] + (offset + bytes); }
  };

  struct FeatureLines {
    const char* first;
    Index pitch;
    FOVEA_INLINE const char* at(Index line, Index bytes) const { return first + bytes + line * pitch; }
  };

  FOVEA_INLINE static Index whole_steps(Index count) { return round_up(count, Format::step); }
  FOVEA_INLINE static Index bytes(Index count) { return count * Format::step_bytes / Format::step; }

  template <class Visit>
  FOVEA_INLINE static void for_each_row_group(Index rows, const Visit& visit) {
    Index row = 0;
    for (; row + 3 <= rows; row += 4) visit(std::integral_constant<int, 4>{}, row);
    if (rows - row == 2) visit(std::integral_constant<int, 2>{}, row);
    if (rows - row == 1) visit(std::integral_constant<int, 1>{}, row);
  }

  // Heads are the inner loop, so that a token-major cache is read in the order of its addresses.
  template <class Visit>
  FOVEA_INLINE static void for_each_block(const DecodeSource& source, const DecodeOperands& x,
                                          const Visit& visit) {
    for (Index key = 0; key < x.keys; key += decode_block) {
      for (Index head = 0; head < x.heads; ++head) {
        for_each_row_group(x.rows, [&](auto rows, Index row) FOVEA_INLINE_LAMBDA {
          const Index first = head * with_spare_row(x.rows) + row;
          visit(rows, Block{source.key_rows + key, head * source.head_bytes,
                            x.scores + first * decode_score_pitch + key,
                            x.features + first * x.feature_pitch, row == 0});
        });
      }
    }
  }

  // sums[row][line] += lines[line] * factors[row], lane by lane, over `length` elements.
  template <int Rows, class Lines>
  FOVEA_INLINE static void add_products(Vectors<Isa, Isa::decode_sums>& sums, const Lines& lines,
                                        Index length, const Matrix factors) {
    constexpr int count = abreast<Rows>;
    const char* starts[decode_block];
    FOVEA_UNROLL
    for (int line = 0; line < count; ++line) starts[line] = lines(line);
#pragma GCC unroll 2
    for (Index i = 0, offset = 0; i < length; i += Format::step, offset += Format::step_bytes) {
      FOVEA_UNROLL
      for (int within = 0; within < Format::step; within += lanes) {
        Vectors<Isa, Rows> factor;
        FOVEA_UNROLL
        for (int r = 0; r < Rows; ++r) {
          factor[r] = Isa::opaque(Isa::load(factors.data + r * factors.pitch + i + within));
        }
        FOVEA_UNROLL
        for (int line = 0; line < count; ++line) {
          const Vec x = Isa::opaque(Format::load(starts[line] + offset, within));
          FOVEA_UNROLL
          for (int r = 0; r < Rows; ++r) sums[r * count + line] = Isa::fma(x, factor[r], sums[r * count + line]);
        }
      }
    }
  }

  template <int Rows>
  FOVEA_INLINE static void store_dots(const Vectors<Isa, Isa::decode_sums>& sums, const Matrix to) {
    constexpr int count = abreast<Rows>;
    float dots[max_lanes];
    store_sums<Isa>(dots, sums);
    FOVEA_UNROLL
    for (int r = 0; r < Rows; ++r) copy_bytes(to.data + r * to.pitch, dots + r * count, 4 * count);
  }

  // out[row][column] += sum over lines of weights[row][line] * lines[line][column].
  // Takes `Width` vectors of columns at a time, then halves it for what is left.
  template <int Rows, int Width, class Lines>
  FOVEA_NOINLINE static void add_weighted(const Lines lines, Index count, const Matrix weights,
                                          const Matrix out, Span columns, Prefetcher& ahead,
                                          bool prefetches) {
    for (; columns.begin + Width * lanes <= columns.end; columns.begin += Width * lanes) {
      if (prefetches) ahead.advance(count * bytes(Width * lanes));
      const Index offset = columns.begin / Format::step * Format::step_bytes;
      const Index within = Width * lanes < Format::step ? columns.begin % Format::step : 0;
      float* const to = out.data + columns.begin;
      Vectors<Isa, Rows * Width> sums;
      FOVEA_UNROLL
      for (int i = 0; i < Rows * Width; ++i) sums[i] = Isa::load(to + i / Width * out.pitch + i % Width * lanes);
#pragma GCC unroll 2
      for (Index line = 0; line < count; ++line) {
        const char* const at = lines.at(line, offset);
        Vectors<Isa, Rows> weight;
        FOVEA_UNROLL
        for (int r = 0; r < Rows; ++r) weight[r] = Isa::splat(weights.data[r * weights.pitch + line]);
        FOVEA_UNROLL
        for (int c = 0; c < Width; ++c) {
          const Vec x = Isa::opaque(Format::load(at + c * lanes / Format::step * Format::step_bytes,
                                                 within + c * lanes % Format::step));
          FOVEA_UNROLL
          for (int r = 0; r < Rows; ++r) sums[r * Width + c] = Isa::fma(x, weight[r], sums[r * Width + c]);
        }
      }
      FOVEA_UNROLL
      for (int i = 0; i < Rows * Width; ++i) Isa::store(to + i / Width * out.pitch + i % Width * lanes, sums[i]);
    }
    if constexpr (Width > 1) {
      if (columns.begin == columns.end) return;
      add_weighted<Rows, Width / 2>(lines, count, weights, out, columns, ahead, prefetches);
    }
  }

  template <int Rows>
  FOVEA_NOINLINE static void score_block(const Block block, Index length, Index query_pitch,
                                         Prefetcher& ahead) {
    for (Index key = 0; key < decode_block; key += abreast<Rows>) {
      if (block.prefetches) ahead.advance(abreast<Rows> * bytes(length));
      auto sums = Vectors<Isa, Isa::decode_sums>::filled(0);
      add_products<Rows>(sums, [&](int i) FOVEA_INLINE_LAMBDA { return block.keys[key + i] + block.offset; },
                         length, {block.features, query_pitch});
      store_dots<Rows>(sums, {block.scores + key, decode_score_pitch});
    }
  }

  static void score_strips(const DecodeSource& k, const DecodeOperands& x, Prefetcher& ahead) {
    for (Index row = 0; row < with_spare_row(x.rows); ++row) {
      fill_zero(x.scores + row * decode_score_pitch, x.keys);
    }
    float* scores = x.scores;
    for (const Strip* strip = k.strips; strip != k.strips + k.strip_count; scores += strip++->keys) {
      for (Index feature = 0; feature < x.dim; feature += decode_block) {
        for_each_row_group(x.rows, [&](auto rows, Index row) FOVEA_INLINE_LAMBDA {
          add_weighted<rows, widest<rows>>(
              FeatureLines{strip->data + feature * strip->pitch_bytes, strip->pitch_bytes},
              min(decode_block, x.dim - feature),
              {x.features + row * x.feature_pitch + feature, x.feature_pitch},
              {scores + row * decode_score_pitch, decode_score_pitch}, {0, strip->keys}, ahead, row == 0);
        });
      }
    }
  }

  template <int Rows>
  FOVEA_NOINLINE static void mix_features(const DecodeSource& v, const DecodeOperands& x, Index row,
                                          Index first, Prefetcher& ahead) {
    // Prefetching between pieces of a strip keeps the bursts short.
    constexpr Index piece = 128;
    for (Index feature = first; feature < min(first + decode_block, x.dim); feature += abreast<Rows>) {
      auto sums = Vectors<Isa, Isa::decode_sums>::filled(0);
      float* weights = x.scores + row * decode_score_pitch;
      for (const Strip* strip = v.strips; strip != v.strips + v.strip_count; weights += strip++->keys) {
        for (Index key = 0; key < strip->keys; key += piece) {
          const Index length = min(piece, strip->keys - key);
          if (row == 0) ahead.advance(abreast<Rows> * bytes(length));
          // Past the last feature, repeat it: those sums land in the padding.
          const auto line = [&](int i) FOVEA_INLINE_LAMBDA {
            return strip->data + min(feature + i, x.dim - 1) * strip->pitch_bytes + bytes(key);
          };
          add_products<Rows>(sums, line, length, {weights + key, decode_score_pitch});
        }
      }
      store_dots<Rows>(sums, {x.features + row * x.feature_pitch + feature, x.feature_pitch});
    }
  }

  static void mix_strips(const DecodeSource& v, const DecodeOperands& x, Prefetcher& ahead) {
    fill_zero(x.features, with_spare_row(x.rows) * x.feature_pitch);
    for (Index feature = 0; feature < x.dim; feature += decode_block) {
      for_each_row_group(x.rows, [&](auto rows, Index row) FOVEA_INLINE_LAMBDA {
        mix_features<rows>(v, x, row, feature, ahead);
      });
    }
  }
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
