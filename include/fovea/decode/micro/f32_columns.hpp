// Decode's f32 products on a feature-major cache. Each block of 16 keys lies together.
#pragma once

#include "fovea/decode/micro/fma_steps.hpp"

namespace fovea::detail::FOVEA_ABI {

template <class Isa, class F>
struct F32ColumnsQk : Product<4, key_block> {
  static constexpr const char* name = "f32_columns";

  template <int Rows>
  static void multiply(const PieceOperands& operands, Prefetcher& ahead) {
    constexpr int width = key_block / Isa::lanes;
    // Few enough lines that a power-of-two pitch does not overflow one set of the L1 cache.
    constexpr Index depth = 8;
    const PieceOperands x = operands;  // a copy that the stores cannot alias
    for (int r = 0; r < Rows && !x.continues; ++r)
      fill_row<Isa>(x.scores + r * score_pitch, x.count, 0);
    auto next = look_ahead<Isa, F, depth * key_block>(ahead);
    for (Index first = 0; first < x.dim; first += depth) {
      for (Index key = 0; key < x.count; key += key_block) {
        next.fetch();
        const auto scores = [&](int i) FOVEA_LAMBDA {
          return x.scores + i / width * score_pitch + key + i % width * Isa::lanes;
        };
        auto sums = Vectors<Isa, Rows * width>::of(
            [&](int i) FOVEA_LAMBDA { return Isa::load(scores(i)); });
        for (Index d = first; d < min(first + depth, x.dim); ++d) {
          const char* const line = x.data + x.keys[key] + d * x.feature_pitch;
          FmaSteps<Isa, F, Rows>::template add<width>(
              sums, [&](int i) FOVEA_LAMBDA { return decode<Isa, F>(line, i); },
              [&](int r) FOVEA_LAMBDA { return Isa::factor(x.features[r * query_pitch + d]); });
        }
        FOVEA_UNROLLED (i, Rows * width) Isa::store(scores(i), sums[i]);
      }
    }
  }
};

template <class Isa, class F>
struct F32ColumnsPv : Product<4, abreast_for<Isa>(4)> {
  static constexpr const char* name = "f32_columns";

  template <int Rows>
  static void multiply(const PieceOperands& operands, Prefetcher& ahead) {
    using Kernels = FmaSteps<Isa, F, Rows>;
    auto next = look_ahead<Isa, F, Kernels::abreast * key_block>(ahead);
    const PieceOperands x = operands;
    float dots[4 * piece_features] = {};
    for (Index first = 0; first < x.dim; first += Kernels::abreast) {
      // Past the last feature, repeat it: those sums land in the padding.
      const char* lines[4];
      FOVEA_UNROLLED (i, Kernels::abreast)
        lines[i] = x.data + min(first + i, x.dim - 1) * x.feature_pitch;
      auto sums = Vectors<Isa, Rows * Kernels::abreast>::filled(0);
      for (Index key = 0; key < x.count; key += key_block) {
        next.fetch();
        Kernels::template add_dots<key_block>(
            sums, [&](int i) FOVEA_LAMBDA { return x.keys[key] + lines[i]; }, x.scores + key,
            score_pitch);
      }
      Kernels::store_dots(sums, dots + first, piece_features);
    }
    for (int r = 0; r < Rows; ++r)
      blend_row<Isa>(x.features + r * x.pitch, 1, dots + r * piece_features, 1, x.dim);
  }
};

}  // namespace fovea::detail::FOVEA_ABI
