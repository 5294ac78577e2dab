// Passes over rows of floats in scratch memory. Each rounds its count up to whole vectors.
#pragma once

#include "fovea/simd/math.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

// Scratch rows are padded to this, the widest vector of any ISA.
inline constexpr Index max_lanes = 16;

FOVEA_INLINE constexpr Index padded(Index count) { return round_up(count, max_lanes); }

// An odd number of cache lines, so that a column of rows spreads over all the cache's sets.
FOVEA_INLINE constexpr Index skewed(Index count) { return padded(count) | max_lanes; }

template <class Isa>
FOVEA_INLINE void fill_row(float* x, Index count, float value) {
  for (Index i = 0; i < count; i += Isa::lanes) Isa::store(x + i, Isa::splat(value));
}

template <class Isa>
FOVEA_INLINE void scale_row(float* x, Index count, float factor) {
  for (Index i = 0; i < count; i += Isa::lanes)
    Isa::store(x + i, Isa::load(x + i) * Isa::splat(factor));
}

// x = a * x + b * y
template <class Isa>
FOVEA_INLINE void blend_row(float* x, float a, const float* y, float b, Index count) {
  for (Index i = 0; i < count; i += Isa::lanes) {
    const VecOf<Isa> added = Isa::opaque(Isa::load(y + i) * Isa::splat(b));
    Isa::store(x + i, Isa::fma(Isa::load(x + i), Isa::splat(a), added));
  }
}

template <class Isa, class Math>
FOVEA_NOINLINE void cap_row(float* x, Index count, float cap) {
  const VecOf<Isa> inverse = Isa::splat(1 / cap);
  for (Index i = 0; i < count; i += Isa::lanes) {
    Isa::store(x + i, Math::tanh(Isa::load(x + i) * inverse) * Isa::splat(cap));
  }
}

// Hides by selection: a hidden key's score may be NaN or infinite.
template <class Isa>
FOVEA_INLINE VecOf<Isa> with_bias(VecOf<Isa> score, VecOf<Isa> bias) {
  return Isa::if_equal(bias, Isa::splat(-infinity), bias, score + bias);
}

template <class Isa>
FOVEA_INLINE void bias_row(float* x, const float* bias, Index count) {
  for (Index i = 0; i < count; i += Isa::lanes) {
    Isa::store(x + i, with_bias<Isa>(Isa::load(x + i), Isa::load(bias + i)));
  }
}

// `count` is a multiple of max_lanes.
template <class Isa>
FOVEA_INLINE float row_max(const float* x, Index count, float start) {
  constexpr int chains = max_lanes / Isa::lanes;
  auto best = Vectors<Isa, chains>::filled(start);
  for (Index i = 0; i < count; i += max_lanes) {
    FOVEA_UNROLL
    for (int c = 0; c < chains; ++c) best[c] = Isa::max(best[c], Isa::load(x + i + c * Isa::lanes));
  }
  FOVEA_UNROLL
  for (int c = 1; c < chains; ++c) best[0] = Isa::max(best[0], best[c]);
  return max_of_lanes<Isa>(best[0]);
}

// Sums longer than this are added in pieces, to keep their precision.
inline constexpr Index max_serial_sum = 2048;

// x = exp(x - shift). Returns the sum.
template <class Isa, class Math>
FOVEA_NOINLINE float exponentiate_row(float* x, Index count, float shift) {
  VecOf<Isa> total = Isa::splat(0);
  for (Index first = 0; first < count; first += max_serial_sum) {
    VecOf<Isa> sum = Isa::splat(0);
    for (Index i = first, end = min(first + max_serial_sum, count); i < end; i += Isa::lanes) {
      const VecOf<Isa> weight = Math::exp(Isa::load(x + i) - Isa::splat(shift));
      Isa::store(x + i, weight);
      sum = sum + weight;
    }
    total = total + sum;
  }
  return sum_of_lanes<Isa>(total);
}

// Reads exactly `count` values of each of `lines` rows.
template <class Isa>
bool all_finite(const float* x, Index count, Index lines, Index pitch) {
  constexpr int chains = 4;
  const VecOf<Isa> zero = Isa::opaque(Isa::splat(0));
  auto poison = Vectors<Isa, chains>::filled(0);  // 0 * x is NaN unless x is finite
  bool finite = true;
  for (Index line = 0; line < lines; ++line, x += pitch) {
    Index i = 0;
    for (; i + chains * Isa::lanes <= count; i += chains * Isa::lanes) {
      FOVEA_UNROLL
      for (int c = 0; c < chains; ++c)
        poison[c] = Isa::fma(Isa::load(x + i + c * Isa::lanes), zero, poison[c]);
    }
    for (; i + Isa::lanes <= count; i += Isa::lanes)
      poison[0] = Isa::fma(Isa::load(x + i), zero, poison[0]);
    for (; i < count; ++i) finite = finite && is_finite(x[i]);
  }
  return finite && !is_nan(sum_of_lanes<Isa>((poison[0] + poison[1]) + (poison[2] + poison[3])));
}

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
