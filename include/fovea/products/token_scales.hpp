// The scales and zero points of an int8 cache, in Decode. Its products read bare codes:
//
//   q . (codes - z) s = (q . codes - z sum(q)) s
//   sum of w (codes - z) s = sum of (w s) codes - sum of (w s) z
#pragma once

#include "fovea/products/streamed_tile.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

// Those of one head's keys in a pass.
template <class Isa>
class TokenScales {
 public:
  FOVEA_NOINLINE TokenScales(const Operand& x, const LiveKeys& live, const Range& keys, Index head,
                             bool finite_only) {
    const auto gather = [&](const Tensor& t, float* to) {
      fill_row<Isa>(to, keys.size(), 0);
      live.for_each_run(t.given ? keys : Range{}, [&](const Run& run) {
        read_scalars<Isa>(t.dtype, address(t, run.page, head, run.slot), t.stride.token, run.count,
                          to + (run.key - keys.begin));
      });
    };
    gather(x.scales, scales_);
    gather(x.zero_points, zero_points_);
    if (finite_only) zero_non_finite<Isa>(scales_, keys.size());
  }

  FOVEA_INLINE void scale_scores(float* x, Index count, float query_sum) const {
    for (Index i = 0; i < count; i += Isa::lanes) {
      const auto bare =
          Isa::fma(Isa::load(zero_points_ + i), Isa::splat(-query_sum), Isa::load(x + i));
      Isa::store(x + i, bare * Isa::load(scales_ + i));
    }
  }

  // Returns what the zero points take from every feature.
  FOVEA_INLINE float scale_weights(float* x, Index count) const {
    VecOf<Isa> sum = Isa::splat(0);
    for (Index i = 0; i < count; i += Isa::lanes) {
      const auto weight = Isa::opaque(Isa::load(x + i) * Isa::load(scales_ + i));
      Isa::store(x + i, weight);
      sum = Isa::opaque(Isa::fma(weight, Isa::load(zero_points_ + i), sum));
    }
    return reduce<Isa, Add>(sum);
  }

 private:
  float scales_[max_tile_keys], zero_points_[max_tile_keys];
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
