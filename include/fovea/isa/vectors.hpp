// Small arrays of vectors, and operations across their lanes, for any ISA.
#pragma once

#include "fovea/core/arithmetic.hpp"

// The CUDA back end includes this, and nvcc warns as it hands FOVEA_UNROLL to the host compiler.
#ifdef __NVCC__
#pragma nv_diagnostic push
#pragma nv_diag_suppress 1675
#endif

namespace fovea::detail::FOVEA_ABI {

template <class Isa>
using VecOf = typename Isa::Vec;

// One of the compiler's own vectors.
template <class T, int Count>
struct Packed {
  using Type FOVEA_VECTOR(Count * sizeof(T)) = T;
};

// N vectors that the compiler should keep in registers.
template <class Isa, int N>
struct Vectors {
  VecOf<Isa> at[static_cast<unsigned>(N)];

  FOVEA_INLINE VecOf<Isa>& operator[](int i) { return at[i]; }
  FOVEA_INLINE const VecOf<Isa>& operator[](int i) const { return at[i]; }

  // vector(0), vector(1) and so on.
  template <class Vector>
  FOVEA_INLINE static Vectors of(const Vector& vector) {
    Vectors x;
    FOVEA_UNROLLED (i, N) x[i] = vector(i);
    return x;
  }

  FOVEA_INLINE static Vectors filled(float value) {
    return of([&](int) FOVEA_LAMBDA { return Isa::splat(value); });
  }
};

// Transposes each square of N x N lanes, where N is 4 or all the lanes. Each round trades one bit
// of the lane's number for one bit of the vector's.
template <int Round = 0, class Isa, int N>
FOVEA_INLINE void transpose(Vectors<Isa, N>& x) {
  if constexpr (1 << Round < N) {
    const Vectors<Isa, N> before = x;
    FOVEA_UNROLLED (i, N / 2) {
      x[i] = Isa::template deal<Round, 0>(before[2 * i], before[2 * i + 1]);
      x[i + N / 2] = Isa::template deal<Round, 1>(before[2 * i], before[2 * i + 1]);
    }
    transpose<Round + 1>(x);
  }
}

template <class Isa>
struct Add {
  FOVEA_INLINE static VecOf<Isa> of(VecOf<Isa> a, VecOf<Isa> b) { return Isa::opaque(a + b); }
};

template <class Isa>
struct Larger {
  FOVEA_INLINE static VecOf<Isa> of(VecOf<Isa> a, VecOf<Isa> b) { return Isa::max(a, b); }
};

// Lane i of the result, counted across its vectors, combines all the lanes of x[i]. The order is
// the same for every i and N.
template <template <class> class Combine, int Round = 0, class Isa, int N>
FOVEA_INLINE auto reduce_each(const Vectors<Isa, N>& x) {
  if constexpr (1 << Round < Isa::lanes) {
    return reduce_each<Combine, Round + 1>(Vectors<Isa, (N + 1) / 2>::of([&](int i) FOVEA_LAMBDA {
      const VecOf<Isa> a = x[2 * i];
      const VecOf<Isa> b = x[2 * i + 1 < N ? 2 * i + 1 : 2 * i];
      return Combine<Isa>::of(Isa::template deal<Round, 0>(a, b),
                              Isa::template deal<Round, 1>(a, b));
    }));
  } else {
    return x;
  }
}

// The lanes of some vectors, as floats.
template <class Isa, int N>
struct Lanes {
  FOVEA_INLINE explicit Lanes(const Vectors<Isa, N>& x) {
    FOVEA_UNROLLED (i, N) Isa::store(at + i * Isa::lanes, x[i]);
  }

  float at[static_cast<unsigned>(N * Isa::lanes)];
};

template <class Isa>
FOVEA_INLINE Lanes<Isa, 1> lanes_of(VecOf<Isa> x) {
  return Lanes(Vectors<Isa, 1>{{x}});
}

template <class Isa, template <class> class Combine>
FOVEA_INLINE float reduce(VecOf<Isa> x) {
  return Lanes(reduce_each<Combine>(Vectors<Isa, 1>{{x}})).at[0];
}

// Keeps the compiler from loading a value again for each of its uses.
template <class Isa, int Uses>
FOVEA_INLINE VecOf<Isa> in_register(VecOf<Isa> x) {
  return Uses > 1 && Isa::has_memory_operands ? Isa::opaque(x) : x;
}

// Keeps the compiler from taking an address apart.
FOVEA_INLINE const char* opaque(const char* address) {
  asm("" : "+r"(address));
  return address;
}

// Ends a step of an unrolled loop. GCC's scheduler for Arm would load all the steps' values first,
// and spill.
template <class Isa>
FOVEA_INLINE void hold_back_loads() {
  if (!Isa::has_memory_operands) asm volatile("" ::: "memory");
}

}  // namespace fovea::detail::FOVEA_ABI

#ifdef __NVCC__
#pragma nv_diagnostic pop
#endif
