// Decode's qk on int16 dots, for 8-bit codes.
#pragma once

#include "fovea/decode/micro/fma_steps.hpp"
#include "fovea/product/quantize.hpp"

namespace fovea::detail::FOVEA_ABI {

// Features lie in the lanes, as in the f32 product. A query has one scale.
template <class Isa, class F>
struct I16DotQk : Product<4, abreast_for<Isa>(4)> {
  static constexpr const char* name = "i16_dot";

  // The codes, and then their step.
  static void pack_queries(const Queries& q, Index dim, float /*scale*/) {
    q.data[dim / 2] = round_row<Isa, std::int16_t>(q.data, dim, 32766);
  }

  template <int Rows>
  static void multiply(const PieceOperands& operands, Prefetcher& ahead) {
    using Kernels = FmaSteps<Isa, F, Rows>;
    constexpr int keys = Kernels::abreast;
    const PieceOperands x = operands;  // a copy that the stores cannot alias
    auto next = look_ahead<Isa, F, keys * quant_block>(ahead);
    for (Index key = 0; key < x.count; key += keys) {
      auto sums = Vectors<Isa, Rows * keys>::filled(0);
      const char* data = x.data;
      for (const float* q = x.features; q != x.features + x.dim / 2; q += quant_block / 2) {
        next.fetch();
        FOVEA_UNROLLED (i, keys) add_block<Rows>(data + x.keys[key + i], q, &sums[i]);
        data += bytes_in<F>(quant_block);
      }
      FOVEA_UNROLLED (i, Rows * keys) {
        const auto step = Isa::splat(x.features[i / keys * query_pitch + x.dim / 2]);
        sums[i] = Isa::opaque((F::token_scales ? Isa::from_integers(sums[i]) : sums[i]) * step);
      }
      Kernels::store_dots(sums, x.scores + key, score_pitch);
    }
  }

 private:
  // Sums are integers where one scale serves the whole key.
  template <int Rows>
  FOVEA_INLINE static void add_block(const char* block, const float* q, VecOf<Isa>* sums) {
    constexpr int vectors = quant_block / 2 / Isa::lanes;
    const auto* bytes = reinterpret_cast<const std::int8_t*>(block + F::code_offset(0));
    const auto codes = Vectors<Isa, vectors>::of(
        [&](int v) FOVEA_LAMBDA { return Isa::load_shorts(bytes + 2 * Isa::lanes * v); });
    FOVEA_UNROLLED (r, Rows) {
      VecOf<Isa>& sum = sums[r * FmaSteps<Isa, F, Rows>::abreast];
      auto dots = F::token_scales ? sum : Isa::splat(0);
      FOVEA_UNROLLED (v, vectors)
        dots = Isa::dot_i16(codes[v], Isa::load(q + r * query_pitch + v * Isa::lanes), dots);
      if constexpr (F::block > 1)
        dots = Isa::fma(Isa::from_integers(dots), splat_half<Isa>(scale_of<F>(block)), sum);
      sum = dots;
    }
  }
};

}  // namespace fovea::detail::FOVEA_ABI
