// The online softmax. For each row, over the keys j so far, with scores x[j]:
//
//   max = the largest x[j]
//   denominator = the sum of exp(x[j] - max)
//   accumulator = the sum of exp(x[j] - max) * v[j]
//
// The output is accumulator / denominator. When the maximum rises, both sums are rescaled by
// exp(old max - new max). A row that has seen nothing is (-inf, 0, zeros).
#pragma once

#include "fovea/isa/math.hpp"
#include "fovea/products/panel.hpp"
#include "fovea/products/streamed.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

struct SoftmaxState {
  // A spare vector follows the maxima and the denominators, so that one can be loaded at any row.
  static SoftmaxState in(Arena& arena, Index rows, Index value_dim) {
    return {rows, padded(value_dim), arena.take<float>(rows + max_lanes),
            arena.take<float>(rows + max_lanes), arena.take<float>(rows * padded(value_dim))};
  }

  static Index bytes(Index rows, Index value_dim) {
    Arena arena;
    in(arena, rows, value_dim);
    return arena.used();
  }

  FOVEA_INLINE float* accumulator(Index row) const { return accumulators + row * pitch; }
  FOVEA_INLINE SoftmaxState slice(const Range& some) const {
    return {some.size(), pitch, max + some.begin, denominator + some.begin,
            accumulator(some.begin)};
  }

  template <class Isa>
  void clear_softmax() const {
    fill_row<Isa>(max, rows + max_lanes, -infinity);
    fill_row<Isa>(denominator, rows + max_lanes, 0);
  }

  template <class Isa>
  void clear() const {
    clear_softmax<Isa>();
    fill_row<Isa>(accumulators, rows * pitch, 0);
  }

  Index rows, pitch;
  float *max, *denominator, *accumulators;
};

// Takes in the scores of one vector of rows, from `row` on. They become weights, and `rescale` gets
// what the accumulators owe the new maximum.
template <class Isa, class Scores>
FOVEA_INLINE void update_rows(const SoftmaxState& state, Index row, const Scores& scores,
                              float* rescale) {
  using Vec = VecOf<Isa>;
  const Vec before = Isa::load(state.max + row);
  const Vec top = Isa::max(before, scores.maximum());
  // In a row that has seen nothing, -inf - -inf would be NaN.
  const Vec shift = Isa::if_equal(top, Isa::splat(-infinity), Isa::splat(0), top);
  const Vec factor = InlineMath<Isa>::exp(before - shift);
  const Vec sum = scores.exponentiate(shift);
  Scores::store(state.max + row, top);
  Scores::store(state.denominator + row, Isa::fma(Isa::load(state.denominator + row), factor, sum));
  Scores::store(rescale, factor);
}

// One vector of a panel's rows, which lie in the lanes.
template <class Isa>
struct RowsInLanes {
  using Vec = VecOf<Isa>;

  FOVEA_INLINE static void store(float* to, Vec x) { Isa::store(to, x); }

  FOVEA_INLINE Vec maximum() const {
    Vec top = Isa::splat(-infinity);
    for (const Range keys : stretches) {
      // In pairs, to halve the chain of maxima. The last key stands in for a missing partner.
      top = Isa::max(top, Isa::load(data + (keys.end - 1) * width));
      for (Index key = keys.begin; key + 1 < keys.end; key += 2)
        top = Isa::max(
            top, Isa::max(Isa::load(data + key * width), Isa::load(data + (key + 1) * width)));
    }
    return top;
  }

  FOVEA_INLINE Vec exponentiate(Vec shift) const {
    Vec sum = Isa::splat(0);
    for (const Range keys : stretches) {
      float* const end = data + keys.end * width;
      for (float* x = data + keys.begin * width; x != end; x += width) {
        const Vec weight = InlineMath<Isa>::exp(Isa::load(x) - shift);
        Isa::store(x, weight);
        sum = Add<Isa>::of(sum, weight);
      }
    }
    return sum;
  }

  float* data;
  Index width;
  const Stretches& stretches;
};

// Up to four rows whose keys lie in the lanes. The other rows of the four are left as they were.
template <class Isa, class Math>
struct KeysInLanes {
  using Vec = VecOf<Isa>;

  FOVEA_INLINE static void store(float* to, Vec x) { copy_bytes(to, lanes_of<Isa>(x).at, 16); }

  FOVEA_INLINE Vec maximum() const {
    auto tops = Vectors<Isa, 4>::filled(-infinity);
    for (Index key = 0; key < scores.keys; key += Isa::lanes) {
      FOVEA_UNROLL
      for (int r = 0; r < 4; ++r) {
        if (r < scores.rows) tops[r] = Isa::max(tops[r], Isa::load(scores.row(r) + key));
      }
    }
    return reduce_each<Larger>(tops)[0];
  }

  FOVEA_INLINE Vec exponentiate(Vec shift) const {
    // Longer sums are added in pieces, to keep their precision.
    constexpr Index piece = 2048;
    const auto shifts = lanes_of<Isa>(shift);
    Vec totals = Isa::splat(0);
    for (Index first = 0; first < scores.keys; first += piece) {
      auto sums = Vectors<Isa, 4>::filled(0);
      for (Index key = first; key < min(first + piece, scores.keys); key += Isa::lanes) {
        FOVEA_UNROLL
        for (int r = 0; r < 4; ++r) {
          if (r >= scores.rows) continue;
          const Vec weight = Math::exp(Isa::load(scores.row(r) + key) - Isa::splat(shifts.at[r]));
          Isa::store(scores.row(r) + key, weight);
          sums[r] = Add<Isa>::of(sums[r], weight);
        }
      }
      totals = totals + reduce_each<Add>(sums)[0];
    }
    return totals;
  }

  RowScores scores;
};

// `state` starts at the scores' first row, and `rescale` has room for whole vectors.
template <class Isa>
FOVEA_NOINLINE void update_softmax(const SoftmaxState& state, const PanelScores& scores,
                                   float* rescale) {
  for (Index row = 0; row < scores.width; row += Isa::lanes)
    update_rows<Isa>(state, row, RowsInLanes<Isa>{scores.data + row, scores.width, scores.keys},
                     rescale + row);
}

template <class Isa, class Math = InlineMath<Isa>>
FOVEA_NOINLINE void update_softmax(const SoftmaxState& state, const RowScores& scores,
                                   float* rescale) {
  for (Index row = 0; row < scores.rows; row += 4) {
    const RowScores four{scores.row(row), scores.rows - row, scores.keys, scores.pitch};
    update_rows<Isa>(state, row, KeysInLanes<Isa, Math>{four}, rescale + row);
  }
}

// The factors that bring the sums of two states onto one maximum.
struct Rescaling {
  float max, first, second;
};

template <class Isa>
FOVEA_INLINE Rescaling rescaling_of(float first_max, float second_max) {
  const float top = first_max < second_max ? second_max : first_max;
  const auto factor = [&](float max) FOVEA_INLINE_LAMBDA {
    return lanes_of<Isa>(InlineMath<Isa>::exp(Isa::splat(max - shift_for(top)))).at[0];
  };
  return {top, factor(first_max), factor(second_max)};
}

// Merges the state of other keys into `total`. Not inlined, so that every caller rounds alike.
template <class Isa>
FOVEA_NOINLINE void merge_states(const SoftmaxState& total, const SoftmaxState& other) {
  for (Index row = 0; row < total.rows; ++row) {
    const Rescaling r = rescaling_of<Isa>(total.max[row], other.max[row]);
    total.max[row] = r.max;
    total.denominator[row] = total.denominator[row] * r.first + other.denominator[row] * r.second;
    blend_row<Isa>(total.accumulator(row), r.first, other.accumulator(row), r.second, total.pitch);
  }
}

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
