// Flash's f32 products. They read a tile in either orientation, through its two strides.
#pragma once

#include "fovea/products/panel.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

template <class Isa>
struct BroadcastQk : ProductKind<Isa::Tuning::panel_vectors> {
  static constexpr const char* name = "broadcast qk";

  template <int Height>
  static void multiply(const PanelOperands& x, Prefetcher& ahead) {
    using Micro = MicroKernel<Isa, Isa, Height, Isa::Tuning::panel_columns>;
    const FloatTile k = x.tile;  // copies that the stores cannot alias
    const float* const queries = x.features;
    const Index dim = x.dim;
    for (const Range keys : x.scores.keys) {
      float* scores = x.scores.data + keys.begin * Micro::rows;
      for (Index key = keys.begin; key < keys.end; key += Micro::columns) {
        ahead.fetch(Micro::columns);
        auto sums = Micro::Sums::filled(0);
        Micro::add(sums, queries, k.at(key), dim, k.feature_step, k.key_step);
        FOVEA_UNROLL
        for (int i = 0; i < Micro::size; ++i, scores += Isa::lanes) Isa::store(scores, sums[i]);
      }
    }
  }
};

template <class Isa>
struct BroadcastPv : ProductKind<Isa::Tuning::panel_vectors> {
  static constexpr const char* name = "broadcast pv";

  template <int Height>
  static void multiply(const PanelOperands& x, Prefetcher& ahead) {
    using Micro = MicroKernel<Isa, Isa, Height, Isa::Tuning::panel_columns>;
    const FloatTile v = x.tile;
    const float* const rescale = x.factors;
    for (Index feature = 0; feature < x.dim; feature += Micro::columns) {
      ahead.fetch(Micro::columns);
      auto sums = Micro::Sums::filled(0);
      for (const Range keys : x.scores.keys) {
        Micro::add(sums, x.scores.data + keys.begin * Micro::rows, v.at(keys.begin, feature),
                   keys.size(), v.key_step, v.feature_step);
      }
      float* const total = x.features + feature * Micro::rows;
      FOVEA_UNROLL
      for (int i = 0; i < Micro::size; ++i) Micro::accumulate(total, rescale, i, sums[i]);
    }
  }
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
