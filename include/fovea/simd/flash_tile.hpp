// Flash's micro-kernels. Query rows lie in the lanes, so a panel is [depth][rows], K and V are
// broadcast, and the softmax has no step across lanes.
#pragma once

#include "fovea/simd/prefetch.hpp"
#include "fovea/simd/rows.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

// Keys and features are taken in steps of up to this many, so tiles are padded to it.
inline constexpr Index max_columns = 8;
// A panel's scores then stay in L1 beside its queries.
inline constexpr Index flash_tile_keys = 128;

// f32 keys or values in scratch. Either step may be the unit one, so no layout needs a transpose.
struct Tile {
  float* data;
  Index key_step, feature_step;

  FOVEA_INLINE Tile from_key(Index key) const {
    return {data + key * key_step, key_step, feature_step};
  }
  FOVEA_INLINE float& at(Index key, Index feature) const {
    return data[key * key_step + feature * feature_step];
  }
};

// The keys of a tile that a panel computes: a few stretches, with holes between them.
struct Stretches {
  struct Stretch {
    Index first, count;
  };

  Stretch at[4];
  int size;

  FOVEA_INLINE const Stretch* begin() const { return at; }
  FOVEA_INLINE const Stretch* end() const { return at + size; }
};

// The running softmax of a panel's rows. `rescale` is what the last step owes the old sums.
struct PanelSoftmax {
  float *max, *sum, *rescale;
};

// For panels of `Height` vectors.
template <class Isa, int Height, int Columns = Isa::flash_columns>
struct FlashTile {
  using Vec = VecOf<Isa>;
  static constexpr int lanes = Isa::lanes;
  static constexpr int rows = Height * lanes;
  // A thin panel takes more columns, to have enough independent sums for the FMA latency.
  static constexpr int columns = Height * Isa::flash_columns < 8 ? 2 * Columns : Columns;
  using Sums = Vectors<Isa, Height * columns>;

  // sums[c][r] += sum over i of panel[i][r] * b[i * depth_step + c * column_step], where `Product`
  // may be one of simd/dots.hpp.
  template <class Product = Isa>
  FOVEA_INLINE static void multiply(Sums& sums, const float* panel, const float* b, Index depth,
                                    Index depth_step, Index column_step) {
    const float* const end = panel + depth * rows;
#pragma GCC unroll 2
    for (; panel != end; panel += rows, b += depth_step) {
      Vectors<Isa, Height> a;
      FOVEA_UNROLL
      for (int v = 0; v < Height; ++v) a[v] = Isa::load(panel + v * lanes);
      FOVEA_UNROLL
      for (int c = 0; c < columns; ++c) {
        const auto x = Product::factor(b[c * column_step]);
        FOVEA_UNROLL
        for (int v = 0; v < Height; ++v)
          sums[c * Height + v] = Product::fma(a[v], x, sums[c * Height + v]);
      }
    }
  }

  // scores[key][row] = k[key] . queries[row]. Prefetches `pace` bytes for each column.
  FOVEA_NOINLINE static void score(const float* queries, const Tile k, Index keys, Index dim,
                                   float* scores, Prefetcher& ahead, Index pace) {
    for (Index key = 0; key < keys; key += columns, scores += columns * rows) {
      ahead.advance(pace * columns);
      Sums sums = Sums::filled(0);
      multiply(sums, queries, &k.at(key, 0), dim, k.feature_step, k.key_step);
      FOVEA_UNROLL
      for (int i = 0; i < Height * columns; ++i) Isa::store(scores + i * lanes, sums[i]);
    }
  }

  // Turns scores into weights, relative to the new running maximum.
  FOVEA_NOINLINE static void soften(float* scores, const Stretches& keys,
                                    const PanelSoftmax state) {
    Vectors<Isa, Height> shift;
    FOVEA_UNROLL
    for (int v = 0; v < Height; ++v) shift[v] = Isa::load(state.max + v * lanes);
    for_each_key(scores, keys, [&](const float* x) FOVEA_INLINE_LAMBDA {
      FOVEA_UNROLL
      for (int v = 0; v < Height; ++v) shift[v] = Isa::max(shift[v], Isa::load(x + v * lanes));
    });
    FOVEA_UNROLL
    for (int v = 0; v < Height; ++v) {
      const Vec before = Isa::load(state.max + v * lanes);
      Isa::store(state.max + v * lanes, shift[v]);
      shift[v] = Isa::if_equal(shift[v], Isa::splat(-infinity), Isa::splat(0), shift[v]);
      Isa::store(state.rescale + v * lanes, InlineMath<Isa>::exp(before - shift[v]));
    }
    auto sum = Vectors<Isa, Height>::filled(0);
    for_each_key(scores, keys, [&](float* x) FOVEA_INLINE_LAMBDA {
      FOVEA_UNROLL
      for (int v = 0; v < Height; ++v) {
        const Vec weight = InlineMath<Isa>::exp(Isa::load(x + v * lanes) - shift[v]);
        Isa::store(x + v * lanes, weight);
        sum[v] = sum[v] + weight;
      }
    });
    FOVEA_UNROLL
    for (int v = 0; v < Height; ++v)
      rescale_and_add(state.sum + v * lanes, state.rescale + v * lanes, sum[v]);
  }

  // out[feature][row] = out * rescale + weights[row] . v[feature]. The tile is summed from zero and
  // then added: one running sum would lose precision on long rows.
  FOVEA_NOINLINE static void mix(const float* weights, const Tile v, const Stretches& keys,
                                 Index dim, const float* rescale, float* out, Prefetcher& ahead,
                                 Index pace) {
    for (Index feature = 0; feature < dim; feature += columns, out += columns * rows) {
      ahead.advance(pace * columns);
      Sums sums = Sums::filled(0);
      for (const auto [first, count] : keys) {
        multiply(sums, weights + first * rows, &v.at(first, feature), count, v.key_step,
                 v.feature_step);
      }
      FOVEA_UNROLL
      for (int i = 0; i < Height * columns; ++i) {
        rescale_and_add(out + i * lanes, rescale + i % Height * lanes, sums[i]);
      }
    }
  }

  // The same sums in the same order, less the keys whose bias is -inf. For the rare tile in which
  // 0 * NaN could carry a hidden value into a row.
  FOVEA_NOINLINE static void mix_visible(const float* weights, const float* bias, const Tile v,
                                         const Stretches& keys, Index dim, const float* rescale,
                                         float* out) {
    for (Index feature = 0; feature < dim; ++feature) {
      for (Index row = 0; row < rows; row += lanes) {
        Vec sum = Isa::splat(0);
        for_each_key(weights, keys, [&](const float* x) FOVEA_INLINE_LAMBDA {
          const Index i = x - weights;
          const Vec added = Isa::fma(Isa::load(x + row), Isa::splat(v.at(i / rows, feature)), sum);
          sum = Isa::if_equal(Isa::load(bias + i + row), Isa::splat(-infinity), sum, added);
        });
        rescale_and_add(out + feature * rows + row, rescale + row, sum);
      }
    }
  }

 private:
  template <class Float, class Visit>
  FOVEA_INLINE static void for_each_key(Float* scores, const Stretches& keys, const Visit& visit) {
    for (const auto [first, count] : keys) {
      Float* const end = scores + (first + count) * rows;
      for (Float* x = scores + first * rows; x != end; x += rows) visit(x);
    }
  }

  FOVEA_INLINE static void rescale_and_add(float* total, const float* rescale, Vec added) {
    Isa::store(total, Isa::fma(Isa::load(total), Isa::load(rescale), added));
  }
};

// Calls visit(i, column) for each i below `length`, rounded up to whole vectors, where `column`
// holds element i of each of `lanes` rows.
template <class Isa, class Visit>
FOVEA_INLINE void for_each_column(const float* const* rows, Index length, const Visit& visit) {
  for (Index first = 0; first < length; first += Isa::lanes) {
    Vectors<Isa, Isa::lanes> square;
    FOVEA_UNROLL
    for (int i = 0; i < Isa::lanes; ++i) square[i] = Isa::load(rows[i] + first);
    transpose<Isa>(square);
    FOVEA_UNROLL
    for (int i = 0; i < Isa::lanes; ++i) visit(first + i, square[i]);
  }
}

// Writes `count` rows, at most one vector of them, from a panel to to[row][feature].
template <class Isa>
void panel_to_rows(const float* panel, Index panel_rows, Index count, Index length, float* to,
                   Index pitch) {
  for (Index first = 0; first < length; first += Isa::lanes) {
    Vectors<Isa, Isa::lanes> square;
    FOVEA_UNROLL
    for (int i = 0; i < Isa::lanes; ++i) square[i] = Isa::load(panel + (first + i) * panel_rows);
    transpose<Isa>(square);
    FOVEA_UNROLL
    for (int i = 0; i < Isa::lanes; ++i) {
      if (i < count) Isa::store(to + i * pitch + first, square[i]);
    }
  }
}

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
