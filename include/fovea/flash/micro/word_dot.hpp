// Flash's products on narrow dots. They pack the f32 panels and tiles that the f32 products take,
// so the kinds of dot add to the formats and do not multiply them.
//
// Integer codes have a scale for each query, for each key, for each span of a value, and for each
// row's weights in that span. None is shared between rows or keys, so a hidden key changes no
// rounding.
#pragma once

#include "fovea/flash/micro/matrix_steps.hpp"
#include "fovea/product/dots.hpp"

namespace fovea::detail::FOVEA_ABI {

template <class Isa, class Dot>
struct WordDot : PanelProduct<Isa, Isa::Tuning::dot_sums> {
  static constexpr const char* name = Dot::name;

 protected:
  using Steps = std::conditional_t<Dot::has_matrices, MatrixSteps<Isa, Dot>, OuterSteps<Isa, Dot>>;
  template <int Height>
  using Micro = MicroKernel<Isa, Steps, Height, WordDot::tile_columns>;

  FOVEA_INLINE static VecOf<Isa> floats(VecOf<Isa> sum, VecOf<Isa> step) {
    if constexpr (Dot::is_integer) return Isa::opaque(Isa::from_integers(sum) * step);
    return sum;
  }

  // What turns some `features` of four keys into codes up to `limit`. Stores their `steps`.
  FOVEA_INLINE static Lanes<Isa, 1> factors_of(const FloatTile& four, const Range& features,
                                               float limit, float* steps) {
    if constexpr (Dot::is_integer) {
      const auto sizes = Vectors<Isa, 4>::of([&](int j) FOVEA_LAMBDA {
        return largest_sizes<Isa>(four.at(j) + features.begin, features.size(), Isa::lanes);
      });
      const Quantizer<Isa> quantizer(reduce_each<LargerSize>(sizes)[0], limit);
      copy_bytes(steps, lanes_of<Isa>(quantizer.step).at, 16);
      return lanes_of<Isa>(quantizer.factor);
    }
    return lanes_of<Isa>(Isa::splat(1));
  }
};

// Word i holds features i, i + words and so on: any pairing serves, and this one needs no shuffle.
template <class Isa, class Dot>
struct WordDotQk : WordDot<Isa, Dot> {
  using Base = WordDot<Isa, Dot>;
  using Vec = VecOf<Isa>;

  // A matrix step is arranged from whole vectors of words.
  static Index words_of(Index dim) {
    return ceil_div(Dot::has_matrices ? padded(dim) : dim, Dot::group);
  }

  static void pack_queries(const Queries& q, Index dim, float scale) {
    const Index words = words_of(dim);
    fill_row<Isa>(q.data + dim * q.width, (words * Dot::group - dim) * q.width, 0);
    for (Index row = 0; row < q.width; row += Isa::lanes) {
      float* const x = q.data + row;
      Vec factor = Isa::splat(1);
      if constexpr (Dot::is_integer) {
        const Quantizer<Isa> quantizer(largest_sizes<Isa>(x, dim * q.width, q.width),
                                       Dot::limit(dim));
        factor = quantizer.factor;
        Isa::store(q.factors + row, quantizer.step);
      } else {
        const float held = Dot::held(scale);
        for (Index i = 0; i < dim; ++i) scale_row<Isa>(x + i * q.width, 1, 1 / held);
        Isa::store(q.factors + row, Isa::splat(held));
      }
      for (Index i = 0; i < words; ++i) {
        const auto value = [&](int j)
                               FOVEA_LAMBDA { return Isa::load(x + (i + j * words) * q.width); };
        Isa::store(x + i * q.width, Dot::template word<true>(value, [&](int) { return factor; }));
      }
    }
    Base::Steps::arrange_panel(q.data, q.width, words);
  }

  static void pack_tile(const FloatTile& tile, const Range& keys, Index dim) {
    const FloatTile k = tile;
    const Index words = words_of(dim);
    for (Index first = keys.begin; first < round_up(keys.end, max_columns); first += 4) {
      const auto factors =
          Base::factors_of(k.from_key(first), {0, dim}, Dot::limit(dim), k.scales + first);
      for (Index i = 0; i < words; i += Isa::lanes) {
        FOVEA_UNROLLED (key, 4) {
          float* const x = k.at(first + key) + i;
          const auto value = [&](int j) FOVEA_LAMBDA { return Isa::load(x + j * words); };
          Isa::store(
              x, Dot::template word<true>(value, [&](int) { return Isa::splat(factors.at[key]); }));
        }
      }
    }
    Base::Steps::arrange_keys(k, {keys.begin, round_up(keys.end, max_columns)}, words);
  }

  template <int Height>
  static void multiply(const PanelOperands& x, Prefetcher& ahead) {
    Base::template Micro<Height>::qk(
        x, words_of(x.dim), ahead,
        [scales = x.tile.scales, factors = x.factors](Vec sum, Index key, Index row) FOVEA_LAMBDA {
          return Base::floats(sum, Isa::splat(scales[key])) * Isa::load(factors + row);
        });
  }
};

// The word of a few keys' values takes the place of the first key's.
template <class Isa, class Dot>
struct WordDotPv : WordDot<Isa, Dot> {
  using Base = WordDot<Isa, Dot>;
  using Vec = VecOf<Isa>;

  static void pack_tile(const FloatTile& tile, const Range& keys, Index dim) {
    const FloatTile v = tile;
    for (Index first = keys.begin; first < keys.end; first += 4) {
      float* scales = v.scales + first;
      for (Index feature = 0; feature < dim; feature += Dot::span, scales += tile_keys) {
        const Range features{feature, min(feature + Dot::span, padded(dim))};
        const auto factors =
            Base::factors_of(v.from_key(first), features, Dot::limit(tile_keys), scales);
        for (Index i = features.begin; i < features.end; i += Isa::lanes) {
          FOVEA_UNROLL
          for (int key = 0; key < 4; key += group) {
            float* const x = v.at(first + key) + i;
            const auto value = [&](int j) FOVEA_LAMBDA { return Isa::load(x + j * v.key_step); };
            Isa::store(x, Dot::template word<true>(
                              value, [&](int j) { return Isa::splat(factors.at[key + j]); }));
          }
        }
      }
    }
    Base::Steps::arrange_values(v, keys, dim);
  }

  template <int Height>
  static void multiply(const PanelOperands& x, Prefetcher& ahead) {
    for (Index first = 0; first < x.dim; first += Dot::span) {
      Weights<Height> weights{x.scores, x.tile.scales + first / Dot::span * tile_keys, x.scratch};
      for (int part = 0, parts = weights.round() ? 1 : 2; part < parts; ++part) {
        if (parts > 1) weights.round_part(part);
        Base::template Micro<Height>::template pv<group>(
            x, x.scratch, {first, min(first + Dot::span, x.dim)}, ahead,
            [&](Vec sum, Index row) FOVEA_LAMBDA {
              return Base::floats(sum, weights.steps[static_cast<int>(row) / Isa::lanes]);
            });
      }
    }
  }

 private:
  static constexpr int group = Dot::group;
  static constexpr Index tile_keys = Isa::Tuning::flash_tile_keys;

  // A panel's weights as words, with the values' `scales` folded in.
  template <int Height>
  class Weights {
   public:
    FOVEA_INLINE Weights(const PanelScores& scores, const float* scales, float* words)
        : scores_(scores), scales_(scales), words_(words) {}

    // Returns whether every row has kept its weight.
    FOVEA_NOINLINE bool round() {
      const auto weight = reader();
      auto factors = Vecs::filled(0), totals = factors;
      if constexpr (Dot::is_integer) {
        for (const Range keys : scores_.keys) {
          for (Index key = keys.begin; key < keys.end; key += group) {
            FOVEA_UNROLLED (v, Height) {
              Vec size = weight(key, v), sum = size;
              FOVEA_UNROLLED (j, group - 1) {
                const Vec w = weight(key + j + 1, v);
                size = LargerSize<Isa>::of(size, w), sum = Add<Isa>::of(sum, w);
              }
              factors[v] = LargerSize<Isa>::of(factors[v], size);
              if (group == 4) totals[v] = Add<Isa>::of(totals[v], sum);
            }
          }
        }
        FOVEA_UNROLLED (v, Height) {
          const Quantizer<Isa> quantizer(factors[v], Dot::weight_limit(tile_keys));
          steps[v] = quantizer.step, factors_[v] = factors[v] = quantizer.factor;
        }
      }
      const Vecs codes = write(weight, factors);
      bool kept = true;
      if constexpr (group == 4) {
        FOVEA_UNROLLED (v, Height) {
          const Vec exact = Isa::opaque(totals[v] * factors[v]);
          excess_[v] = size_of<Isa>(exact - Isa::from_integers(codes[v])) -
                       Isa::opaque(exact * Isa::splat(most_lost_weight));
          kept = kept && !Isa::any_less(Isa::splat(0), excess_[v]);
        }
      }
      return kept;
    }

    // The rows that have not are rounded down in part 0, and part 1 has what that left of them.
    FOVEA_NOINLINE void round_part([[maybe_unused]] int part) {
      if constexpr (group == 4) {
        const Vec zero = Isa::splat(0), rounder = Isa::splat(0x1.8p23F);
        const Vec gain = Isa::splat(part == 0 ? 1 : Dot::weight_limit(tile_keys));
        const auto weight = [&, whole = reader()](Index key, int v) FOVEA_LAMBDA {
          const Vec w = whole(key, v),
                    lowered = Isa::max(zero, Isa::fma(steps[v], Isa::splat(-0.499F), w));
          if (part == 0) return Isa::if_less(zero, excess_[v], lowered, w);
          const Vec minus_code = rounder - Isa::opaque(Isa::fma(lowered, factors_[v], rounder));
          return Isa::if_less(zero, excess_[v], Isa::max(zero, Isa::fma(minus_code, steps[v], w)),
                              zero);
        };
        write(weight, Vecs::of([&](int v) FOVEA_LAMBDA { return factors_[v] * gain; }));
        FOVEA_UNROLLED (v, Height) steps[v] = steps[v] / gain;
      }
    }

    // They turn each row's sums into floats.
    Vectors<Isa, Height> steps = Vectors<Isa, Height>::filled(1);

   private:
    using Vecs = Vectors<Isa, Height>;
    static constexpr int rows = Height * Isa::lanes;

    FOVEA_INLINE auto reader() const {
      return [x = scores_.data, scales = scales_](Index key, int v) FOVEA_LAMBDA {
        const Vec w = Isa::load(x + key * rows + v * Isa::lanes);
        return Dot::is_integer ? Isa::opaque(w * Isa::splat(scales[key])) : w;
      };
    }

    // Returns the sum of each row's bytes.
    template <class Weight>
    FOVEA_INLINE Vecs write(const Weight& weight, const Vecs& factors) const {
      Vecs sums = Vecs::filled(0);
      for (const Range keys : scores_.keys) {
        float* const first = words_ + keys.begin / group * rows;
        float* to = first;
        for (Index key = keys.begin; key < keys.end; key += group) {
          FOVEA_UNROLL
          for (int v = 0; v < Height; ++v, to += Isa::lanes) {
            const auto value = [&](int j) FOVEA_LAMBDA { return weight(key + j, v); };
            const Vec word = Dot::template word<false>(value, [&](int) { return factors[v]; });
            Isa::store(to, word);
            if constexpr (group == 4) sums[v] = Isa::dot_i8(word, Dot::ones(), sums[v]);
          }
        }
        Base::Steps::arrange_panel(first, rows, ceil_div(keys.size(), group));
      }
      return sums;
    }

    const PanelScores& scores_;
    const float* scales_;
    float* words_;
    Vecs factors_ = steps, excess_ = steps;  // over the weight that a row may lose
  };
};

}  // namespace fovea::detail::FOVEA_ABI
