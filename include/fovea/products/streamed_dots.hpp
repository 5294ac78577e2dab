// Decode's products on byte dots, for Precision::fast on a quantized cache.
#pragma once

#include "fovea/products/dots.hpp"
#include "fovea/products/streamed.hpp"

namespace fovea::detail::FOVEA_ABI {

template <class Isa, class F>
struct StreamedDots : StreamedCodes {
  using Vec = VecOf<Isa>;
  static constexpr int lanes = Isa::lanes;
  static constexpr Index block_bytes = bytes_in<F>(quant_block);

  // Whether the codes cannot be a dot's first operand, which is unsigned on x86.
  static constexpr bool signed_codes() { return F::least_code < Isa::least_byte; }

  // sums + the eight calls of dot_i8 that `steps(dot, sums)` makes on each sum. Those of
  // small codes fit 16 bits, which saves an instruction in each where the ISA has no real dot.
  template <int N, class AddSteps>
  FOVEA_INLINE static void add_byte_dots(Vectors<Isa, N>& sums, const AddSteps& steps) {
    constexpr int size = max(F::most_code, -F::least_code);
    if constexpr (Isa::has_pair_sums && 8 * 2 * size * 127 <= INT16_MAX) {
      auto pairs = Vectors<Isa, N>::filled(0);
      steps([](Vec a, Vec b, Vec sum) FOVEA_LAMBDA { return Isa::add_pairs(a, b, sum); }, pairs);
      FOVEA_UNROLLED (i, N) sums[i] = Isa::widen_pairs(pairs[i], sums[i]);
    } else {
      steps([](Vec a, Vec b, Vec sum) FOVEA_LAMBDA { return Isa::dot_i8(a, b, sum); }, sums);
    }
  }

  FOVEA_INLINE static Vec codes_of(Vec stored, int half) {
    return Isa::on_bits([&](auto x) FOVEA_LAMBDA { return F::codes(x, half); }, stored);
  }
};

// Keys are transposed into the lanes, so a block's scale is one multiply for a vector of keys and
// nothing is reduced. Queries are rounded in blocks of 32, with a scale for each.
template <class Isa, class F>
struct StreamedDotsQk : StreamedDots<Isa, F> {
  using Base = StreamedDots<Isa, F>;
  using Base::lanes, typename Base::Vec;
  static constexpr const char* name = "streamed int8 dots qk";

  template <class>
  static constexpr bool takes = has_byte_scores<Isa, F>;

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
  static void multiply(const StreamOperands& operands, Prefetcher& ahead) {
    // With registers to spare, two vectors of keys share each broadcast of a query.
    constexpr int width = Isa::Tuning::decode_sums / 8;
    constexpr int keys = width * lanes;
    const StreamOperands x = operands;  // a copy that the stores cannot alias
    auto next = look_ahead<F, keys * quant_block>(ahead);
    for (Index key = 0; key < x.count; key += keys) {
      auto scores = Vectors<Isa, Rows * width>::filled(0);
      const char* data = x.data;
      for (const float* q = x.features; q != x.features + x.dim;
           q += quant_block, data += Base::block_bytes) {
        next.fetch();
        auto sums = Vectors<Isa, Rows * width>::of(
            [&](int i) FOVEA_LAMBDA { return Isa::splat(q[i / width * query_pitch + start_at]); });
        Base::add_byte_dots(sums, [&](const auto& dot, auto& to) FOVEA_LAMBDA {
          add_block<Rows, width>(dot, to, x.keys + key, data, q);
        });
        const auto scales = Vectors<Isa, width>::of([&](int v) FOVEA_LAMBDA {
          return gather_scales<Isa, F>(x.keys + key + v * lanes, data);
        });
        FOVEA_UNROLLED (i, Rows * width) {
          const Vec step =
              Isa::opaque(Isa::splat(q[i / width * query_pitch + step_at]) * scales[i % width]);
          scores[i] = Isa::fma(Isa::from_integers(sums[i]), step, scores[i]);
        }
      }
      FOVEA_UNROLLED (i, Rows * width)
        Isa::store(x.scores + i / width * score_pitch + key + i % width * lanes, scores[i]);
    }
  }

 private:
  static constexpr int step_at = 8, start_at = 9;

  // What is added to each code to bring it into the range of dot_i8's first operand.
  static constexpr int bias() { return Base::signed_codes() && !Isa::moves_signs ? 128 : 0; }

  template <int Rows, int Width, class Dot>
  FOVEA_INLINE static void add_block(const Dot& dot, Vectors<Isa, Rows * Width>& sums,
                                     const Index* keys, const char* data, const float* q) {
    Vectors<Isa, 4> stored[static_cast<unsigned>(Width)];
    FOVEA_UNROLLED (word, 8) {
      const int half = word / 4;
      const auto codes = Vectors<Isa, Width>::of([&](int v) FOVEA_LAMBDA {
        if (word == 0 || (word == 4 && F::code_offset(1) != F::code_offset(0))) {
          stored[v] = Vectors<Isa, 4>::of([&](int i) FOVEA_LAMBDA {
            return Isa::load_quads(keys + v * lanes + i, 4, data + F::code_offset(half));
          });
          transpose(stored[v]);
        }
        return Isa::on_bits([](auto x) FOVEA_LAMBDA { return x ^ 0x01010101U * bias(); },
                            Base::codes_of(stored[v][word % 4], half));
      });
      FOVEA_UNROLLED (i, Rows * Width) {
        const Vec query = Isa::splat(q[i / Width * query_pitch + word]);
        if constexpr (Base::signed_codes() && Isa::moves_signs) {
          sums[i] = Isa::dot_signed_i8(codes[i % Width], query, sums[i]);
        } else {
          sums[i] = dot(codes[i % Width], query, sums[i]);
        }
      }
    }
  }
};

// Four keys' codes lie side by side in each lane. V's scales go into the weights, which are rounded
// to bytes against their own largest, for each row and each block of features. So a hidden key,
// whose weight is 0, changes no rounding, and an outlying feature flattens no other block.
template <class Isa, class F>
struct StreamedDotsPv : StreamedDots<Isa, F> {
  using Base = StreamedDots<Isa, F>;
  using Base::lanes, typename Base::Vec;
  static constexpr const char* name = "streamed int8 dots pv";

  template <class>
  static constexpr bool takes = F::has_codes&& Isa::has_i8_dots;
  // A zero point would multiply the rounding of the weights.
  static bool serves(const Use& use) { return Base::serves(use) && !use.zero_points; }

  template <int Rows>
  static void multiply(const StreamOperands& operands, Prefetcher& ahead) {
    const StreamOperands x = operands;  // a copy that the stores cannot alias
    Block blocks[F::token_scales ? 1 : max_head_dim / quant_block];
    const Index scaled = F::token_scales ? 1 : x.dim / quant_block;
    // Unsigned weights cannot carry a scale's sign, so the rare negative ones take a second pass.
    for (int pass = 0; pass < 2; ++pass) {
      const float sign = pass == 0 ? 1 : -1;
      Vec signs = Isa::splat(0);
      for (Index b = 0; b < scaled; ++b)
        round_weights<Rows>(x, x.data + b * Base::block_bytes, sign, blocks[b], signs, ahead);
      for (Index b = 0; b * quant_block < x.dim; ++b)
        FOVEA_UNROLLED (part, 16 / lanes)
          add_part<Rows>(x, b, part, blocks[F::token_scales ? 0 : b], ahead);
      if (signed_weights() || !__builtin_signbit(reduce<Isa, LargerSize>(signs))) return;
    }
  }

 private:
  // In 7 bits, the weights of more keys would not keep the error under the bound.
  static constexpr int keys = piece_keys;
  // The part of the time, and so of the prefetches, that goes to rounding the weights, in 32nds.
  static constexpr int rounding_share = F::token_scales ? 0 : 14;
  static constexpr int group = 4 * max(lanes, 8);  // keys in a step

  static constexpr bool signed_weights() { return !Base::signed_codes(); }

  // Word i of a row has the weights of key first_key(i) and of the keys 1, 2 and 3 vectors on.
  struct Block {
    float words[4][keys / 4];
    float steps[max_lanes], starts[max_lanes];
  };

  FOVEA_INLINE static Index first_key(Index word) {
    return (word & -lanes) * 4 + (word & (lanes - 1));
  }

  template <int Rows>
  FOVEA_INLINE static void round_weights(const StreamOperands& x, const char* data, float sign,
                                         Block& block, Vec& signs, Prefetcher& ahead) {
    const auto signed_part = [&](Vec factor) FOVEA_LAMBDA {
      if (signed_weights()) return factor;
      signs = LargerSize<Isa>::of(signs, factor);
      return size_of<Isa>(Isa::max(Isa::splat(0), factor * Isa::splat(sign)));  // never -0
    };
    float scaled[4][keys];
    auto sizes = Vectors<Isa, Rows>::filled(0);
    auto next = look_ahead<F, rounding_share * lanes>(ahead);
    for (Index key = 0; key < x.count; key += lanes) {
      Vec scales = Isa::splat(1);
      if constexpr (F::block > 1) {
        next.fetch();
        scales = signed_part(gather_scales<Isa, F>(x.keys + key, data));
      }
      FOVEA_UNROLLED (r, Rows) {
        Vec weights = Isa::load(x.scores + r * score_pitch + key);  // with any token scales
        weights = F::token_scales ? signed_part(weights) : weights * scales;
        Isa::store(scaled[r] + key, weights);
        sizes[r] =
            LargerSize<Isa>::of(sizes[r], signed_weights() ? size_of<Isa>(weights) : weights);
      }
    }
    for (Index key = x.count; key % group != 0; key += lanes) {
      for (int r = 0; r < Rows; ++r) Isa::store(scaled[r] + key, Isa::splat(0));
    }
    const Quantizer<Isa> quantizer(reduce_each<LargerSize>(sizes)[0],
                                   (signed_weights() ? 127 : Isa::most_byte) - 0.01F);
    Isa::store(block.steps, quantizer.step * Isa::splat(sign));
    const auto factors = lanes_of<Isa>(quantizer.factor);
    auto totals = Vectors<Isa, Rows>::filled(0);
    FOVEA_UNROLL
    for (Index key = 0; key < keys; key += 4 * lanes) {
      if ((key & -group) >= x.count) break;
      FOVEA_UNROLLED (r, Rows) {
        const Vec word = Int8Dot<Isa>::template word<signed_weights()>(
            [&](int j) FOVEA_LAMBDA { return Isa::load(scaled[r] + key + j * lanes); },
            [&](int) FOVEA_LAMBDA { return Isa::splat(factors.at[r]); });
        Isa::store(block.words[r] + key / 4, word);
        if (F::zero_code != 0)
          totals[r] =
              Isa::dot_i8(Isa::splat(bit_cast<float>(0x01010101U * F::zero_code)), word, totals[r]);
      }
    }
    const auto negate = [](auto total) FOVEA_LAMBDA { return 0U - total; };
    if (F::zero_code != 0)
      Isa::store(block.starts, Isa::on_bits(negate, reduce_each<AddIntegers>(totals)[0]));
  }

  // Takes a vector of each half of the block.
  template <int Rows>
  FOVEA_INLINE static void add_part(const StreamOperands& x, Index index, int part,
                                    const Block& block, Prefetcher& ahead) {
    constexpr bool crossed = Isa::interleaves_halves && F::code_offset(1) == F::code_offset(0) + 16;
    auto next = look_ahead<F, (32 - rounding_share) * 2 * lanes>(ahead);
    const char* const data = x.data + index * Base::block_bytes;
    auto sums = Vectors<Isa, 2 * Rows>::of([&](int i) FOVEA_LAMBDA {
      return Isa::splat(F::zero_code != 0 ? block.starts[i / 2] : 0);
    });
    const auto add_word = [&](const auto& dot, auto& to, const Index* rows,
                              Index word) FOVEA_LAMBDA {
      Vectors<Isa, 2> codes;
      if constexpr (crossed) {
        Isa::interleave_halves(rows, lanes, data + F::code_offset(0), part, codes.at);
      } else {
        codes = Vectors<Isa, 2>::of([&](int half) FOVEA_LAMBDA {
          return Base::codes_of(
              Isa::load_interleaved(rows, lanes, data + F::code_offset(half) + part * lanes), half);
        });
      }
      FOVEA_UNROLLED (i, 2 * Rows) {
        const Vec weights = Isa::splat(block.words[i / 2][word]);
        to[i] = signed_weights() ? dot(codes[i % 2], weights, to[i])
                                 : dot(weights, codes[i % 2], to[i]);
      }
    };
    for (Index first = 0; first < keys / 4 && first_key(first) < x.count; first += 8) {
      next.fetch();
      Base::add_byte_dots(sums, [&](const auto& dot, auto& to) FOVEA_LAMBDA {
        FOVEA_UNROLLED (word, 8)
          add_word(dot, to, x.keys + first_key(first) + first_key(word), first + word);
      });
    }
    FOVEA_UNROLLED (i, 2 * Rows) {
      Vec sum = sums[i];
      if constexpr (crossed)
        sum = i % 2 == 0 ? Isa::template deal<2, 0>(sum, sums[i | 1])
                         : Isa::template deal<2, 1>(sums[i & -2], sum);
      float* const total =
          x.features + i / 2 * x.pitch + index * quant_block + i % 2 * 16 + part * lanes;
      Isa::store(total, Isa::fma(Isa::from_integers(sum), Isa::splat(block.steps[i / 2]),
                                 Isa::load(total)));
    }
  }
};

}  // namespace fovea::detail::FOVEA_ABI
