// A few vectors of the state's columns, as scratch[key feature][column], on Flash's micro-kernel.
#pragma once

#include "fovea/flash/micro/kernel.hpp"
#include "fovea/linear/chunk.hpp"

namespace fovea::detail::FOVEA_ABI {

template <class Isa, int Height>
struct StatePanel {
  static constexpr int width = Height * Isa::lanes;
  static constexpr int abreast = Isa::Tuning::fma_sums >= 8 * Height ? 8 : 4;
  using Sums = Vectors<Isa, Height * abreast>;
  using Steps = OuterSteps<Isa, Isa>;

  // to[token][column] = rows[token] times the state
  FOVEA_INLINE void read(const float* rows, float* to) const {
    Lookahead<0, into_l1> next(ahead, 16);
    for (Index token = 0; token < chunk.count; token += abreast) {
      auto sums = Sums::filled(0);
      for (Index d = 0; d < dim; d += 16) {
        next.fetch();
        Steps::template add<Height, true>(sums, data + d * width, rows + token * chunk.pitch + d,
                                          16, 1, chunk.pitch);
      }
      FOVEA_UNROLLED (i, Height * abreast) Isa::store(to + token * width + i * Isa::lanes, sums[i]);
    }
  }

  // The state is added last, so that it is rounded once for the chunk.
  FOVEA_INLINE void update(const float* u) const {
    const float *const kept = chunk.kept, *const change = chunk.change,
                       *const keys = chunk.last_keys;
    const Index count = chunk.count, pitch = chunk.pitch;  // copies that the stores cannot alias
    float* s = data;
    for (Index d = 0, end = dim; d < end; d += abreast, s += abreast * width) {
      auto sums = Sums::of([&](int i) FOVEA_LAMBDA {
        return Isa::opaque(Isa::load(s + i * Isa::lanes) * Isa::splat(change[d + i / Height]));
      });
      Steps::template add<Height, false>(sums, u, keys + d, count, pitch, 1);
      asm volatile("" ::: "memory");  // or the compiler keeps the state's values, on the stack
      FOVEA_UNROLLED (i, Height * abreast)
        Isa::store(s + i * Isa::lanes, Isa::fma(Isa::load(s + i * Isa::lanes),
                                                Isa::factor(kept[d + i / Height]), sums[i]));
    }
  }

  float* data;
  Index dim;  // padded
  const Chunk<Isa>& chunk;
  Prefetcher& ahead;
};

}  // namespace fovea::detail::FOVEA_ABI
