// Flash's products on narrow dots. They pack the f32 panels and tiles that the f32 products take,
// so the kinds of dot add to the formats and do not multiply them.
//
// Integer codes have a scale for each query, for each key, for each span of a value, and for each
// row's weights in that span. None is shared between rows or keys, so a hidden key changes no
// rounding.
#pragma once

#include "fovea/products/dots.hpp"
#include "fovea/products/panel.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

template <class Isa, class Dot>
struct BroadcastDots : ProductKind<Isa::Tuning::panel_vectors> {
  template <class F>
  static constexpr bool takes = Dot::template takes<F>;
  static bool serves(const Use& use) {
    return Dot::serves(use) && use.rows >= Isa::Tuning::least_dot_rows;
  }

 protected:
  template <int Height>
  using Micro = MicroKernel<Isa, Dot, Height, Isa::Tuning::dot_columns>;

  // Lane j of the result serves the `features` of key j, for four keys from `x` on.
  FOVEA_INLINE static Quantizer<Isa> quantizer_of(const float* x, Index pitch,
                                                  const Range& features, float limit) {
    auto sizes = Vectors<Isa, 4>::filled(0);
    for (Index i = features.begin; i < features.end; i += Isa::lanes) {
      FOVEA_UNROLL
      for (int j = 0; j < 4; ++j)
        sizes[j] = LargerSize<Isa>::of(sizes[j], size_of<Isa>(Isa::load(x + j * pitch + i)));
    }
    return {reduce_each<LargerSize>(sizes)[0], limit};
  }
};

// Word i holds features i, i + words and so on: any pairing serves, and this one needs no shuffle.
template <class Isa, class Dot>
struct BroadcastDotsQk : BroadcastDots<Isa, Dot> {
  using Base = BroadcastDots<Isa, Dot>;
  using Vec = VecOf<Isa>;
  static constexpr const char* name = Dot::qk_name;

  static void pack_queries(const Queries& q, Index dim, float scale) {
    const Index words = ceil_div(dim, Dot::group);
    for (Index row = 0; row < q.width; row += Isa::lanes) {
      float* const x = q.data + row;
      Vec factor = Isa::splat(1);
      if constexpr (Dot::is_integer) {
        Vec size = Isa::splat(0);
        for (Index i = 0; i < dim; ++i)
          size = LargerSize<Isa>::of(size, size_of<Isa>(Isa::load(x + i * q.width)));
        const Quantizer<Isa> quantizer(size, Dot::limit(dim));
        factor = quantizer.factor;
        Isa::store(q.factors + row, quantizer.step);
      } else {
        // A bf16 query is exact only without the scale, which waits for the scores.
        const float held = __builtin_isnormal(scale) ? scale : 1;
        for (Index i = 0; i < dim; ++i) scale_row<Isa>(x + i * q.width, 1, 1 / held);
        Isa::store(q.factors + row, Isa::splat(held));
      }
      for (Index i = 0; i < words; ++i) {
        const auto value = [&](int j) FOVEA_INLINE_LAMBDA {
          return Isa::load(x + (i + j * words) * q.width);
        };
        Isa::store(x + i * q.width, Dot::template word<true>(value, [&](int) { return factor; }));
      }
    }
  }

  static void pack_tile(const FloatTile& tile, const Range& keys, Index dim) {
    const FloatTile k = tile;
    const Index words = ceil_div(dim, Dot::group);
    for (Index first = keys.begin; first < round_up(keys.end, max_columns); first += 4) {
      float factors[max_lanes] = {};
      if constexpr (Dot::is_integer) {
        const auto quantizer =
            Base::quantizer_of(k.at(first), k.key_step, {0, dim}, Dot::limit(dim));
        Isa::store(factors, quantizer.factor);
        copy_bytes(k.scales + first, lanes_of<Isa>(quantizer.step).at, 16);
      }
      for (Index i = 0; i < words; i += Isa::lanes) {
        FOVEA_UNROLL
        for (int key = 0; key < 4; ++key) {
          float* const x = k.at(first + key) + i;
          const auto value = [&](int j) FOVEA_INLINE_LAMBDA { return Isa::load(x + j * words); };
          Isa::store(
              x, Dot::template word<true>(value, [&](int) { return Isa::splat(factors[key]); }));
        }
      }
    }
  }

  template <int Height>
  static void multiply(const PanelOperands& x, Prefetcher& ahead) {
    using Micro = typename Base::template Micro<Height>;
    const FloatTile k = x.tile;  // copies that the stores cannot alias
    const float* const queries = x.features;
    const float* const factors = x.factors;
    const Index words = ceil_div(x.dim, Dot::group);
    for (const Range keys : x.scores.keys) {
      float* scores = x.scores.data + keys.begin * Micro::rows;
      for (Index key = keys.begin; key < keys.end; key += Micro::columns) {
        ahead.fetch(Micro::columns);
        auto sums = Micro::Sums::filled(0);
        Micro::add(sums, queries, k.at(key), words, 1, k.key_step);
        FOVEA_UNROLL
        for (int i = 0; i < Micro::size; ++i, scores += Isa::lanes) {
          if constexpr (Dot::is_integer)
            sums[i] =
                Isa::opaque(Isa::from_integers(sums[i]) * Isa::splat(k.scales[key + i / Height]));
          Isa::store(scores, sums[i] * Micro::of_rows(factors, i));
        }
      }
    }
  }
};

// The word of a few keys' values takes the place of the first key's.
template <class Isa, class Dot>
struct BroadcastDotsPv : BroadcastDots<Isa, Dot> {
  using Base = BroadcastDots<Isa, Dot>;
  using Vec = VecOf<Isa>;
  static constexpr const char* name = Dot::pv_name;

  // Only the byte dots keep a scale for each block of a quantized value.
  template <class F>
  static constexpr bool takes = Dot::template takes<F>&& F::has_codes == (Dot::group == 4);

  static void pack_tile(const FloatTile& tile, const Range& keys, Index dim) {
    const FloatTile v = tile;
    for (Index first = keys.begin; first < keys.end; first += 4) {
      float* scales = v.scales + first;
      for (Index feature = 0; feature < dim; feature += span(), scales += tile_keys) {
        const Range features{feature, min(feature + span(), padded(dim))};
        float factors[max_lanes] = {};
        if constexpr (Dot::is_integer) {
          const auto quantizer =
              Base::quantizer_of(v.at(first), v.key_step, features, Dot::limit(tile_keys));
          Isa::store(factors, quantizer.factor);
          copy_bytes(scales, lanes_of<Isa>(quantizer.step).at, 16);
        }
        for (Index i = features.begin; i < features.end; i += Isa::lanes) {
          FOVEA_UNROLL
          for (int key = 0; key < 4; key += group) {
            float* const x = v.at(first + key) + i;
            const auto value = [&](int j)
                                   FOVEA_INLINE_LAMBDA { return Isa::load(x + j * v.key_step); };
            Isa::store(x, Dot::template word<true>(
                              value, [&](int j) { return Isa::splat(factors[key + j]); }));
          }
        }
      }
    }
  }

  template <int Height>
  static void multiply(const PanelOperands& x, Prefetcher& ahead) {
    using Micro = typename Base::template Micro<Height>;
    const FloatTile v = x.tile;
    const float* const rescale = x.factors;
    const Index end = (x.scores.keys.end() - 1)->end;
    fill_row<Isa>(x.scores.data + end * Micro::rows, (round_up(end, group) - end) * Micro::rows, 0);
    float steps[static_cast<unsigned>(Micro::rows)];
    for (Index feature = 0; feature < x.dim; feature += Micro::columns) {
      if (feature % span() == 0)
        pack_weights<Height>(x.scores, v.scales + feature / span() * tile_keys, x.scratch, steps);
      ahead.fetch(Micro::columns);
      auto sums = Micro::Sums::filled(0);
      for (const Range keys : x.scores.keys) {
        Micro::add(sums, x.scratch + keys.begin / group * Micro::rows, v.at(keys.begin) + feature,
                   ceil_div(keys.size(), group), group * v.key_step, 1);
      }
      float* const total = x.features + feature * Micro::rows;
      FOVEA_UNROLL
      for (int i = 0; i < Micro::size; ++i) {
        if constexpr (Dot::is_integer)
          sums[i] = Isa::opaque(Isa::from_integers(sums[i]) * Micro::of_rows(steps, i));
        Micro::accumulate(total, rescale, i, sums[i]);
      }
    }
  }

 private:
  static constexpr int group = Dot::group;
  static constexpr Index tile_keys = Isa::Tuning::flash_tile_keys;

  FOVEA_INLINE static constexpr Index span() {
    if constexpr (Dot::is_integer) return Dot::span;
    return max_head_dim;
  }

  // Folds the values' `scales` into the weights, and stores what turns each row's sums into floats.
  template <int Height>
  FOVEA_NOINLINE static void pack_weights(const PanelScores& weights, const float* scales,
                                          float* words, float* steps) {
    constexpr int rows = Height * Isa::lanes;
    const auto weight = [x = weights.data, scales](Index key, int v) FOVEA_INLINE_LAMBDA {
      const Vec w = Isa::load(x + key * rows + v * Isa::lanes);
      return Dot::is_integer ? Isa::opaque(w * Isa::splat(scales[key])) : w;
    };
    auto factors = Vectors<Isa, Height>::filled(0);
    if constexpr (Dot::is_integer) {
      for (const Range keys : weights.keys) {
        for (Index key = keys.begin; key < keys.end; key += group) {
          FOVEA_UNROLL
          for (int i = 0; i < group * Height; ++i)
            factors[i % Height] =
                LargerSize<Isa>::of(factors[i % Height], weight(key + i / Height, i % Height));
        }
      }
      FOVEA_UNROLL
      for (int v = 0; v < Height; ++v) {
        const Quantizer<Isa> quantizer(factors[v], Dot::weight_limit(tile_keys));
        Isa::store(steps + v * Isa::lanes, quantizer.step);
        factors[v] = quantizer.factor;
      }
    }
    for (const Range keys : weights.keys) {
      float* to = words + keys.begin / group * rows;
      for (Index key = keys.begin; key < keys.end; key += group) {
        FOVEA_UNROLL
        for (int v = 0; v < Height; ++v, to += Isa::lanes) {
          const auto value = [&](int j) FOVEA_INLINE_LAMBDA { return weight(key + j, v); };
          Isa::store(to, Dot::template word<false>(value, [&](int) { return factors[v]; }));
        }
      }
    }
  }
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
