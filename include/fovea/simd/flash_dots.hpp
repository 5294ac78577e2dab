// Flash's two products on narrow dots. Each takes the f32 panels and key-major tiles that the plain
// products take, so one set serves every cache format.
//
// Integer codes have one scale for each query, each key and each value, and one for each row's
// weights in a tile. Nothing is shared between rows or keys, so a hidden key changes no rounding.
#pragma once

#include "fovea/simd/dots.hpp"
#include "fovea/simd/flash_tile.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

// K as words[key][word], or V as words[group of keys][feature], with a scale for each key.
struct WordTile {
  float* words;
  Index pitch;
  float* scales;
};

// Rows of a panel: data[depth][width], with one factor for each row.
struct ScaledPanel {
  float* data;
  Index width;
  float* factors;
};

struct ScoreDots {
  // In place. The factors become what turns a row's sums into scores.
  void (*pack_queries)(const ScaledPanel& queries, Index dim, float scale);
  // In place, for the keys of `keys`.
  void (*pack_keys)(const WordTile& k, const Stretches::Stretch& keys, Index dim);
  // As FlashTile::score. `scores` starts at the stretch.
  void (*score)(const ScaledPanel& queries, const WordTile& k, const Stretches::Stretch& keys,
                Index dim, float* scores, Prefetcher& ahead, Index pace);
};

struct MixDots {
  // Returns whether every value is finite. The others become zeros: see add_non_finite.
  bool (*pack_values)(const Tile& from, const WordTile& v, const Stretches::Stretch& keys,
                      Index dim);
  // As FlashTile::mix, with the weights' factors as `rescale`. `words` is scratch.
  void (*mix)(const ScaledPanel& weights, float* words, const WordTile& v, const Stretches& keys,
              Index dim, float* out, Prefetcher& ahead, Index pace);
};

template <class Isa, class Dot>
class DotScores {
 public:
  static constexpr ScoreDots table() {
    return {pack_queries, pack_keys, score<Isa::flash_vectors>};
  }

 private:
  using Vec = VecOf<Isa>;
  static constexpr int lanes = Isa::lanes;

  // Word i holds features i, i + words and so on: any pairing serves, and this one needs no
  // shuffle.
  FOVEA_INLINE static Index words_of(Index dim) { return ceil_div(dim, Dot::group); }

  static void pack_queries(const ScaledPanel& q, Index dim, float scale) {
    const Index words = words_of(dim);
    for (Index row = 0; row < q.width; row += lanes) {
      float* const x = q.data + row;
      Vec factor = Isa::splat(1);
      Vec step = factor;
      if constexpr (Dot::is_integer) {
        Magnitude<Isa> size;
        for (Index i = 0; i < dim; ++i) size.add(Isa::load(x + i * q.width));
        factor = Isa::splat(Dot::lane_limit(dim)) / size.by_lane();
        step = size.by_lane() * Isa::splat(1 / Dot::lane_limit(dim));
      }
      Isa::store(q.factors + row, step * Isa::splat(scale));
      for (Index i = 0; i < words; ++i) {
        const auto value = [&](int j) FOVEA_INLINE_LAMBDA {
          return Isa::load(x + (i + j * words) * q.width);
        };
        Isa::store(x + i * q.width, make_word<Isa, Dot>(value, [&](int) { return factor; }));
      }
    }
  }

  static void pack_keys(const WordTile& k, const Stretches::Stretch& keys, Index dim) {
    const Index words = words_of(dim);
    float limit = 1;
    if constexpr (Dot::is_integer) limit = Dot::limit(dim);
    for (Index key = keys.first; key < keys.first + round_up(keys.count, max_columns); ++key) {
      float* const x = k.words + key * k.pitch;
      Vec factor = Isa::splat(1);
      if constexpr (Dot::is_integer) {
        Magnitude<Isa> sizes;
        for (Index i = 0; i < dim; i += lanes) sizes.add(Isa::load(x + i));
        const float size = sizes.overall();
        factor = Isa::splat(limit / size);
        k.scales[key] = size * (1 / limit);
      }
      for (Index i = 0; i < words; i += lanes) {
        const auto value = [&](int j) FOVEA_INLINE_LAMBDA { return Isa::load(x + i + j * words); };
        Isa::store(x + i, make_word<Isa, Dot>(value, [&](int) { return factor; }));
      }
    }
  }

  template <int Height>
  FOVEA_NOINLINE static void score(const ScaledPanel& queries, const WordTile& tile,
                                   const Stretches::Stretch& keys, Index dim, float* scores,
                                   Prefetcher& ahead, Index pace) {
    if constexpr (Height > 1) {
      if (queries.width < Height * lanes)
        return score<Height - 1>(queries, tile, keys, dim, scores, ahead, pace);
    }
    using Micro = FlashTile<Isa, Height, Isa::dot_columns>;
    const ScaledPanel q = queries;  // copies that the stores cannot alias
    const WordTile k = tile;
    for (Index key = keys.first, end = key + keys.count; key < end; key += Micro::columns) {
      ahead.advance(pace * Micro::columns);
      auto sums = Micro::Sums::filled(0);
      Micro::template multiply<Dot>(sums, q.data, k.words + key * k.pitch, words_of(dim), 1,
                                    k.pitch);
      FOVEA_UNROLL
      for (int i = 0; i < Height * Micro::columns; ++i, scores += lanes) {
        Vec x = Isa::opaque(Dot::to_floats(sums[i]) * Isa::load(q.factors + i % Height * lanes));
        if constexpr (Dot::is_integer) x = x * Isa::splat(k.scales[key + i / Height]);
        Isa::store(scores, x);
      }
    }
  }
};

template <class Isa, class Dot>
class DotMixer {
 public:
  static constexpr MixDots table() { return {pack_values, mix<Isa::flash_vectors>}; }

 private:
  using Vec = VecOf<Isa>;
  static constexpr int lanes = Isa::lanes;
  static constexpr int group = Dot::group;

  FOVEA_INLINE static Vec finite_part(Vec x) {
    const Vec zero = Isa::opaque(Isa::splat(0));
    return Isa::if_equal(x * zero, zero, x, zero);
  }

  template <bool Finite>
  FOVEA_INLINE static bool pack_group(const float* x, Index pitch, Index dim, float* words,
                                      float* scales) {
    const auto load = [&](int j, Index i) FOVEA_INLINE_LAMBDA {
      const Vec value = Isa::load(x + j * pitch + i);
      return Finite ? value : finite_part(value);
    };
    Vectors<Isa, group> factors = Vectors<Isa, group>::filled(1);
    FOVEA_UNROLL
    for (int j = 0; j < group; ++j) {
      Magnitude<Isa> sizes;
      for (Index i = 0; i < dim; i += lanes) sizes.add(load(j, i));
      scales[j] = sizes.overall();
      if (is_nan(scales[j])) return false;
      if constexpr (Dot::is_integer)
        factors[j] = Isa::splat(Dot::limit(flash_tile_keys)) / Isa::opaque(Isa::splat(scales[j]));
    }
    for (Index i = 0; i < round_up(dim, max_columns); i += lanes) {
      Isa::store(words + i,
                 make_word<Isa, Dot>([&](int j) FOVEA_INLINE_LAMBDA { return load(j, i); },
                                     [&](int j) { return factors[j]; }));
    }
    return true;
  }

  static bool pack_values(const Tile& from, const WordTile& v, const Stretches::Stretch& keys,
                          Index dim) {
    bool finite = true;
    for (Index key = keys.first; key < keys.first + keys.count; key += group) {
      float* const words = v.words + key / group * v.pitch;
      if (pack_group<true>(&from.at(key, 0), from.key_step, dim, words, v.scales + key)) continue;
      pack_group<false>(&from.at(key, 0), from.key_step, dim, words, v.scales + key);
      finite = false;
    }
    return finite;
  }

  // Folds the values' scales into the weights. Stores what turns each row's sums into floats.
  template <int Height>
  FOVEA_INLINE static void pack_weights(float* weights, const float* scales, const Stretches& keys,
                                        float* words, float* steps) {
    constexpr int rows = Height * lanes;
    const auto weight = [&](Index key, int v) FOVEA_INLINE_LAMBDA {
      const Vec x = Isa::load(weights + key * rows + v * lanes);
      return Dot::is_integer ? Isa::opaque(x * Isa::splat(scales[key])) : x;
    };
    auto factors = Vectors<Isa, Height>::filled(Magnitude<Isa>::least);
    if constexpr (Dot::is_integer) {
      for (const auto [first, count] : keys) {
        for (Index key = first; key < first + count; ++key) {
          FOVEA_UNROLL
          for (int v = 0; v < Height; ++v) factors[v] = Isa::max(factors[v], weight(key, v));
        }
      }
      const float limit = Dot::lane_limit(flash_tile_keys);
      const Vec step = Isa::splat(1 / (limit * Dot::limit(flash_tile_keys)));
      FOVEA_UNROLL
      for (int v = 0; v < Height; ++v) {
        Isa::store(steps + v * lanes, factors[v] * step);
        factors[v] = Isa::splat(limit) / factors[v];
      }
    }
    for (const Stretches::Stretch& stretch : keys) {
      const Index end = stretch.first + stretch.count;
      fill_row<Isa>(weights + end * rows, (round_up(end, group) - end) * rows, 0);
      for (Index key = stretch.first; key < end; key += group) {
        FOVEA_UNROLL
        for (int v = 0; v < Height; ++v) {
          const auto value = [&](int j) FOVEA_INLINE_LAMBDA { return weight(key + j, v); };
          Isa::store(words + key / group * rows + v * lanes,
                     make_word<Isa, Dot>(value, [&](int) { return factors[v]; }));
        }
      }
    }
  }

  template <int Height>
  FOVEA_NOINLINE static void mix(const ScaledPanel& weights, float* words, const WordTile& tile,
                                 const Stretches& keys, Index dim, float* out, Prefetcher& ahead,
                                 Index pace) {
    if constexpr (Height > 1) {
      if (weights.width < Height * lanes)
        return mix<Height - 1>(weights, words, tile, keys, dim, out, ahead, pace);
    }
    using Micro = FlashTile<Isa, Height, Isa::dot_columns>;
    const WordTile v = tile;
    const float* const rescale = weights.factors;
    float steps[static_cast<unsigned>(Micro::rows)];
    pack_weights<Height>(weights.data, v.scales, keys, words, steps);
    for (Index feature = 0; feature < dim; feature += Micro::columns) {
      ahead.advance(pace * Micro::columns);
      auto sums = Micro::Sums::filled(0);
      for (const auto [first, count] : keys) {
        Micro::template multiply<Dot>(sums, words + first / group * Micro::rows,
                                      v.words + first / group * v.pitch + feature,
                                      ceil_div(count, group), v.pitch, 1);
      }
      FOVEA_UNROLL
      for (int i = 0; i < Height * Micro::columns; ++i, out += lanes) {
        Vec x = Dot::to_floats(sums[i]);
        if constexpr (Dot::is_integer) x = Isa::opaque(x * Isa::load(steps + i % Height * lanes));
        Isa::store(out, Isa::fma(Isa::load(out), Isa::load(rescale + i % Height * lanes), x));
      }
    }
  }
};

// Adds the NaNs and infinities that pack_values left out, to the rows whose bias is not -inf.
FOVEA_NOINLINE inline void add_non_finite(const ScaledPanel& weights, const float* bias,
                                          const Tile& v, const Stretches& keys, Index dim,
                                          float* out) {
  for (const auto [first, count] : keys) {
    for (Index key = first; key < first + count; ++key) {
      for (Index feature = 0; feature < dim; ++feature) {
        for (Index row = 0; row < weights.width && !is_finite(v.at(key, feature)); ++row) {
          const Index i = key * weights.width + row;
          if (bias[i] != -infinity)
            out[feature * weights.width + row] += weights.data[i] * v.at(key, feature);
        }
      }
    }
  }
}

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
