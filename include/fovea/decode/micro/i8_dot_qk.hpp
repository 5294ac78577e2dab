// Decode's qk on byte dots.
//
// Keys are transposed into the lanes, so a block's scale is one multiply for a vector of keys and
// nothing is reduced. Queries are rounded in blocks of 32, with a scale for each.
#pragma once

#include "fovea/decode/micro/i8_dot.hpp"

namespace fovea::detail::FOVEA_ABI {

template <class Isa, class F>
struct I8DotQk : I8Dot<Isa, F> {
  using Base = I8Dot<Isa, F>;
  using Base::lanes, typename Base::Vec;

  // Each block becomes its words, then its step, then what its sums start from.
  static void pack_queries(const Queries& q, Index dim, float /*scale*/) {
    for (float* x = q.data; x != q.data + dim; x += quant_block) {
      const float step = round_row<Isa, std::int8_t>(x, quant_block, 126.99F);
      std::int8_t codes[quant_block];
      copy_bytes(codes, x, sizeof codes);
      int total = 0;
      for (const std::int8_t code : codes) total += code;
      x[step_at] = step;
      x[start_at] = bit_cast<float>(-total * (F::zero_code + bias()));
    }
  }

  template <int Rows>
  static void multiply(const PieceOperands& operands, Prefetcher& ahead) {
    const PieceOperands x = operands;  // a copy that the stores cannot alias
    auto next = look_ahead<Isa, F, lanes * quant_block, into_l1>(ahead);
    for (Index key = 0; key < x.count; key += lanes) {
      auto scores = Vectors<Isa, Rows>::filled(0);
      const char* data = x.data;
      for (const float* q = x.features; q != x.features + x.dim;
           q += quant_block, data += Base::block_bytes) {
        next.fetch();
        auto sums = Vectors<Isa, Rows>::of(
            [&](int r) FOVEA_LAMBDA { return Isa::splat(q[r * query_pitch + start_at]); });
        Base::add_byte_dots(sums, [&](const auto& dot, auto& to)
                                      FOVEA_LAMBDA { add_block(dot, to, x.keys + key, data, q); });
        const Vec scales = scales_of(x.keys + key, data);
        FOVEA_UNROLLED (r, Rows) {
          const Vec step = Isa::opaque(Isa::splat(q[r * query_pitch + step_at]) * scales);
          scores[r] = Isa::fma(Isa::from_integers(sums[r]), step, scores[r]);
        }
      }
      FOVEA_UNROLLED (r, Rows) Isa::store(x.scores + r * score_pitch + key, scores[r]);
    }
  }

 private:
  static constexpr int step_at = 8, start_at = 9;

  FOVEA_INLINE static Vec scales_of(const Index* keys, const char* data) {
    if constexpr (F::token_scales) {
      return Isa::splat(1);
    } else {
      return load_scales<Isa, F>([&](int i) { return data + keys[i]; });
    }
  }

  // What is added to each code to bring it into the range of dot_i8's first operand.
  static constexpr int bias() { return Base::signed_codes() && !Isa::moves_signs ? 128 : 0; }

  template <int Rows, class Dot>
  FOVEA_INLINE static void add_block(const Dot& dot, Vectors<Isa, Rows>& sums, const Index* keys,
                                     const char* data, const float* q) {
    Vectors<Isa, 4> stored;
    FOVEA_UNROLLED (word, 8) {
      const int half = word / 4;
      if (word == 0 || (word == 4 && F::code_offset(1) != F::code_offset(0))) {
        FOVEA_UNROLLED (i, 4) stored[i] = Isa::load_quads(keys + i, 4, data + F::code_offset(half));
        transpose(stored);
      }
      const Vec codes = Isa::on_bits([](auto x) FOVEA_LAMBDA { return x ^ 0x01010101U * bias(); },
                                     Base::codes_of(stored[word % 4], half));
      FOVEA_UNROLLED (r, Rows) {
        const auto query = Isa::word(q[r * query_pitch + word]);
        if constexpr (Base::signed_codes() && Isa::moves_signs) {
          sums[r] = Isa::dot_signed_i8(codes, query, sums[r]);
        } else {
          sums[r] = dot(codes, query, sums[r]);
        }
      }
      hold_back_loads<Isa>();
    }
  }
};

}  // namespace fovea::detail::FOVEA_ABI
