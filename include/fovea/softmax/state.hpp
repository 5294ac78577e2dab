// The online softmax. For each row, over the keys j so far, with scores x[j]:
//
//   max = the largest x[j], or a little less
//   denominator = the sum of exp(x[j] - max)
//   accumulator = the sum of exp(x[j] - max) * v[j]
//
// The output is accumulator / denominator. When the maximum rises, both sums are rescaled by
// exp(old max - new max). A row that has seen nothing is (-inf, 0, zeros).
//
// Values near the limit of f32 could overflow the accumulator, so a row may keep it multiplied by
// a small factor. softmax/non_finite.hpp finds the rows that must.
#pragma once

#include "fovea/core/arena.hpp"
#include "fovea/core/range.hpp"
#include "fovea/isa/math.hpp"
#include "fovea/isa/rows.hpp"

namespace fovea::detail::FOVEA_ABI {

// Leaves room for 2^32 of the largest values, at the largest weight.
inline constexpr float shrink_factor = 0x1p-48F;

struct SoftmaxState {
  // A spare vector follows each array of rows, so that one can be loaded at any row.
  static SoftmaxState in(Arena& arena, Index rows, Index value_dim) {
    return {rows,
            padded(value_dim),
            arena.take<float>(rows + max_lanes),
            arena.take<float>(rows + max_lanes),
            arena.take<float>(rows + max_lanes),
            arena.take<float>(rows * padded(value_dim))};
  }

  FOVEA_NOINLINE static Index bytes(Index rows, Index value_dim) {
    Arena arena;
    in(arena, rows, value_dim);
    return arena.used();
  }

  FOVEA_INLINE float* accumulator(Index row) const { return accumulators + row * pitch; }
  FOVEA_INLINE SoftmaxState slice(const Range& some) const {
    return {some.size(),
            pitch,
            max + some.begin,
            denominator + some.begin,
            factor + some.begin,
            accumulator(some.begin),
            shrinks};
  }

  template <class Isa>
  void clear(bool accumulators_too = true) const {
    fill_row<Isa>(max, rows + max_lanes, -infinity);
    fill_row<Isa>(denominator, rows + max_lanes, 0);
    if (accumulators_too) fill_row<Isa>(accumulators, rows * pitch, 0);
  }

  Index rows, pitch;
  float *max, *denominator;
  float* factor;  // 1 or shrink_factor, which clear() leaves alone
  float* accumulators;
  bool shrinks = false;  // whether new weights are to be multiplied by it
};

// The factors that bring the sums of two states onto one maximum.
struct Rescaling {
  float max, first, second;
};

template <class Isa>
FOVEA_INLINE Rescaling rescaling_of(float first_max, float second_max) {
  const float top = first_max < second_max ? second_max : first_max;
  const auto factor = [&](float max) FOVEA_LAMBDA {
    return lanes_of<Isa>(InlineMath<Isa>::exp(Isa::splat(max - shift_for(top)))).at[0];
  };
  return {top, factor(first_max), factor(second_max)};
}

// Merges the state of other keys into `total`. Not inlined, so that every caller rounds alike.
template <class Isa>
FOVEA_NOINLINE void merge_states(const SoftmaxState& total, const SoftmaxState& other) {
  for (Index row = 0; row < total.rows; ++row) {
    Rescaling r = rescaling_of<Isa>(total.max[row], other.max[row]);
    total.max[row] = r.max;
    total.denominator[row] = total.denominator[row] * r.first + other.denominator[row] * r.second;
    if (total.factor[row] != other.factor[row]) {
      (total.factor[row] == 1 ? r.first : r.second) *= shrink_factor;
      total.factor[row] = shrink_factor;
    }
    blend_row<Isa>(total.accumulator(row), r.first, other.accumulator(row), r.second, total.pitch);
  }
}

}  // namespace fovea::detail::FOVEA_ABI
