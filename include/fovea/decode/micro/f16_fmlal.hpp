// Decode's products on FMAs that read f16, for Precision::fast. A conversion would take the slots
// of two FMAs. These are the f32 products, in either orientation, on queries and weights in f16.
#pragma once

#include "fovea/decode/micro/fma_steps.hpp"
#include "fovea/product/quantize.hpp"

namespace fovea::detail::FOVEA_ABI {

// `Kind` is an f32 product of Unconverted. It reads its rows as vectors, or else as `Factors`.
template <class Isa, class Kind, bool Factors>
struct F16Fmlal : Kind {
  static constexpr bool any_size = false;

 protected:
  // Each vector keeps its place.
  FOVEA_INLINE static void narrow(float* x, Index count, VecOf<Isa> factor) {
    for (Index i = 0; i < count; i += Isa::lanes) {
      f16* const halves = reinterpret_cast<f16*>(x + i);
      Isa::store(halves, Isa::load(x + i) * factor);
      if (Factors) Isa::store(x + i, Isa::load(reinterpret_cast<const bf16*>(halves)));
    }
  }
};

template <class Isa, class Kind, bool Factors>
struct F16FmlalQk : F16Fmlal<Isa, Kind, Factors> {
  static constexpr const char* name = Factors ? "f16_fmlal_columns" : "f16_fmlal_rows";

  // f16 has a narrow range, so a query has a scale.
  static void pack_queries(const Queries& q, Index dim, float /*scale*/) {
    const auto sizes = largest_sizes<Isa>(q.data, dim, Isa::lanes);
    const Quantizer<Isa> quantizer(Isa::splat(reduce<Isa, LargerSize>(sizes)), 1024);
    F16FmlalQk::narrow(q.data, padded(dim), quantizer.factor);
    *q.factors = lanes_of<Isa>(quantizer.step).at[0];
  }
};

template <class Isa, class Kind, bool Factors>
struct F16FmlalPv : F16Fmlal<Isa, Kind, Factors> {
  static constexpr const char* name = Factors ? "f16_fmlal_rows" : "f16_fmlal_columns";

  // Under 2^-17, f16 has too few bits.
  static bool pack_weights(float* weights, Index count, float* rest) {
    const VecOf<Isa> zero = Isa::splat(0), least = Isa::splat(0x1p-17F);
    VecOf<Isa> any = zero;
    for (Index i = 0; i < count; i += Isa::lanes) {
      const VecOf<Isa> w = Isa::load(weights + i), small = Isa::if_less(w, least, w, zero);
      Isa::store(weights + i, w - small);
      Isa::store(rest + i, small * Isa::splat(rest_gain));
      any = Isa::max(any, small);
    }
    F16FmlalPv::narrow(weights, count, Isa::splat(1));
    return Isa::any_less(zero, any);
  }
};

}  // namespace fovea::detail::FOVEA_ABI
