// Operations across lanes, for any ISA.
#pragma once

#include "fovea/core/arithmetic.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

template <class Isa>
using VecOf = typename Isa::Vec;

// N vectors that the compiler should keep in registers.
template <class Isa, int N>
struct Vectors {
  VecOf<Isa> at[static_cast<unsigned>(N)];

  FOVEA_INLINE VecOf<Isa>& operator[](int i) { return at[i]; }
  FOVEA_INLINE const VecOf<Isa>& operator[](int i) const { return at[i]; }

  FOVEA_INLINE static Vectors filled(float value) {
    Vectors x;
    FOVEA_UNROLL
    for (int i = 0; i < N; ++i) x[i] = Isa::splat(value);
    return x;
  }
};

// Transposes a square of lanes x lanes. Each round trades one bit of the lane's number for one
// bit of the vector's.
template <class Isa, int Round = 0>
FOVEA_INLINE void transpose(Vectors<Isa, Isa::lanes>& x) {
  if constexpr (1 << Round < Isa::lanes) {
    const Vectors<Isa, Isa::lanes> before = x;
    FOVEA_UNROLL
    for (int i = 0; i < Isa::lanes / 2; ++i) {
      x[i] = Isa::template evens<Round>(before[2 * i], before[2 * i + 1]);
      x[i + Isa::lanes / 2] = Isa::template odds<Round>(before[2 * i], before[2 * i + 1]);
    }
    transpose<Isa, Round + 1>(x);
  }
}

// Stores the sum of the lanes of x[i] in to[i]. Every sum is added in the same order.
template <class Isa, int N, int Round = 0>
FOVEA_INLINE void store_sums(float* to, const Vectors<Isa, N>& x) {
  if constexpr (1 << Round < Isa::lanes) {
    Vectors<Isa, N / 2> folded;
    FOVEA_UNROLL
    for (int i = 0; i < N / 2; ++i) {
      folded[i] = Isa::opaque(Isa::template evens<Round>(x[2 * i], x[2 * i + 1]) +
                              Isa::template odds<Round>(x[2 * i], x[2 * i + 1]));
    }
    store_sums<Isa, N / 2, Round + 1>(to, folded);
  } else {
    FOVEA_UNROLL
    for (int i = 0; i < N; ++i) Isa::store(to + i * Isa::lanes, x[i]);
  }
}

template <class Isa>
FOVEA_INLINE float first_lane(VecOf<Isa> x) {
  float lanes[16];
  Isa::store(lanes, x);
  return lanes[0];
}

// Combines all the lanes. Every lane holds the result.
template <class Isa, int Round = 0, class Combine>
FOVEA_INLINE VecOf<Isa> across_lanes(VecOf<Isa> x, const Combine& combine) {
  if constexpr (1 << Round < Isa::lanes) {
    return across_lanes<Isa, Round + 1>(
        combine(Isa::template evens<Round>(x, x), Isa::template odds<Round>(x, x)), combine);
  } else {
    return x;
  }
}

template <class Isa>
FOVEA_INLINE float sum_of_lanes(VecOf<Isa> x) {
  return first_lane<Isa>(across_lanes<Isa>(x, [](auto a, auto b) { return a + b; }));
}

template <class Isa>
FOVEA_INLINE float max_of_lanes(VecOf<Isa> x) {
  return first_lane<Isa>(across_lanes<Isa>(x, [](auto a, auto b) { return Isa::max(a, b); }));
}

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
