// Decode's pv on byte dots.
//
// Four keys' codes lie side by side in each lane. V's scales go into the weights, which are rounded
// to bytes against their own largest, for each row and each block of features. So a hidden key,
// whose weight is 0, changes no rounding, and an outlying feature flattens no other block.
//
// A row goes through f32 instead if its bytes would lose weight, or if they are unsigned and it
// sees a negative scale.
#pragma once

#include "fovea/decode/micro/f32_rows.hpp"
#include "fovea/decode/micro/i8_dot.hpp"

namespace fovea::detail::FOVEA_ABI {

template <class Isa, class F>
struct I8DotPv : I8Dot<Isa, F> {
  using Base = I8Dot<Isa, F>;
  using Base::lanes, typename Base::Vec;
  // Vectors of each half of a block that are taken at once.
  static constexpr int width = min(16 / lanes, Isa::Tuning::decode_sums / 8);
  static constexpr int tile_columns = 2 * width * lanes;

  template <int Rows>
  static void multiply(const PieceOperands& operands, Prefetcher& ahead) {
    PieceOperands x = operands;  // a copy that the stores cannot alias
    static_assert(sizeof(Scratch) <= piece_scratch_bytes);
    auto& [blocks, filled] = *reinterpret_cast<Scratch*>(x.scratch);
    // A short piece is filled up to a whole step, with weights of 0.
    if (x.count % group != 0) {
      for (int r = 0; r < Rows; ++r) {
        fill_row<Isa>(filled + r * score_pitch, keys, 0);
        copy_bytes(filled + r * score_pitch, x.scores + r * score_pitch, 4 * x.count);
      }
      x.scores = filled;
      x.count = round_up(x.count, group);
    }
    Block* const end = blocks + (F::token_scales ? 1 : x.dim / quant_block);
    if constexpr (F::block > 1) gather_scales<4>(x, x.data, blocks, end, ahead);
    const unsigned inexact = round_weights<Rows>(x, blocks, end, ahead);
    if (inexact != (1U << Rows) - 1) {
      auto next =
          look_ahead<Isa, F, (F::token_scales ? 32 : 32 - 2 * share) * 2 * width * lanes, into_l1>(
              ahead);
      for (Index b = 0; b * quant_block < x.dim; ++b)
        FOVEA_UNROLLED (part, 16 / lanes / width)
          add_part<Rows>(x, b, part, blocks[F::token_scales ? 0 : b], next);
    }
    if (inexact == 0) return;
    for (int r = 0; r < Rows; ++r) {
      for (Index i = 0; i < x.count; ++i)
        filled[r * score_pitch + i] = (inexact >> r & 1U) != 0 ? x.scores[r * score_pitch + i] : 0;
    }
    x.scores = filled;  // past the blocks, whose scratch this product may now overwrite
    F32RowsPv<Isa, F>::template multiply<Rows>(x, ahead);
  }

 private:
  // In 7 bits, the weights of more keys would not keep the error under the bound.
  static constexpr int keys = piece_keys;
  // The time, and so the prefetches, that go to gathering scales, and again to rounding, in 32nds.
  static constexpr int share = 6;
  static constexpr int group = 4 * max(lanes, 8);  // keys in a step

  static constexpr bool signed_weights() { return !Base::signed_codes(); }

  // Word i of a row has the weights of key first_key(i) and of the keys 1, 2 and 3 vectors on.
  struct Block {
    f16 halves[keys];
    float scales[keys], words[4][keys / 4];
    float factors[max_lanes], steps[max_lanes], offsets[max_lanes];
  };

  struct Scratch {
    Block blocks[max_head_dim / quant_block];
    float filled[3 * score_pitch + keys];
  };

  FOVEA_INLINE static Index first_key(Index word) {
    return (word & -lanes) * 4 + (word & (lanes - 1));
  }

  // N blocks share each load of a key's offset. The scales are copied one by one, since putting
  // them into lanes takes vector ports.
  template <int N>
  FOVEA_INLINE static void gather_scales(const PieceOperands& x, const char* data, Block* block,
                                         const Block* end, Prefetcher& ahead) {
    for (auto next = look_ahead<Isa, F, share * 8 * N, into_l1>(ahead); end - block >= N;
         block += N, data += N * Base::block_bytes) {
      for (Index key = 0; key < x.count; key += 8) {
        next.fetch();
        FOVEA_UNROLLED (i, 4) {
          const char* const two[] = {opaque(data + x.keys[key + 2 * i]),
                                     opaque(data + x.keys[key + 2 * i + 1])};
          FOVEA_UNROLLED (j, 2 * N) {
            volatile std::uint16_t& to = block[j / 2].halves[key + 2 * i + j % 2].bits;
            to = scale_of<F>(two[j % 2] + j / 2 * Base::block_bytes).bits;
          }
        }
      }
    }
    if constexpr (N > 1) gather_scales<N / 2>(x, data, block, end, ahead);
  }

  // Returns a bit for each row that must go through f32, whose steps are then 0. Each block's
  // division overlaps the next block's work.
  template <int Rows>
  FOVEA_INLINE static unsigned round_weights(const PieceOperands& x, Block* blocks,
                                             const Block* end, Prefetcher& ahead) {
    const Vec zero = Isa::opaque(Isa::splat(0));
    const auto weight = [&](Index r, Index key, Vec scales) FOVEA_LAMBDA {
      return Isa::fma(Isa::load(x.scores + r * score_pitch + key), scales, zero);  // never -0
    };
    auto sums = Vectors<Isa, 2 * Rows>::filled(0);  // of each row's sizes, and then of the rounded
    Vec largest = zero;                             // in bits, so negative if any weight is
    auto next = look_ahead<Isa, F, share * group, into_l1>(ahead);
    for (Block* block = blocks; block != end; ++block) {
      auto sizes = Vectors<Isa, Rows>::filled(0);
      for (Index first = 0; first < x.count; first += group) {
        if (F::block > 1) next.fetch();
        FOVEA_UNROLLED (i, group / lanes) {
          const Index key = first + i * lanes;
          const Vec scales = F::block > 1 ? Isa::load(block->halves + key) : Isa::splat(1);
          Isa::store(block->scales + key, scales);
          FOVEA_UNROLLED (r, Rows) {
            Vec w = weight(r, key, signed_weights() ? size_of<Isa>(scales) : scales);
            if (signed_weights() && F::token_scales) w = size_of<Isa>(w);
            sizes[r] = LargerSize<Isa>::of(sizes[r], w), sums[r] = Add<Isa>::of(sums[r], w);
          }
        }
      }
      const Vec size = reduce_each<LargerSize>(sizes)[0];
      const Quantizer<Isa> quantizer(size, (signed_weights() ? 127 : Isa::most_byte) - 0.01F);
      largest = LargerSize<Isa>::of(largest, size);
      Isa::store(block->steps, quantizer.step);
      Isa::store(block->factors, quantizer.factor);
    }
    for (Block* block = blocks; block != end; ++block)
      write_words<Rows>(weight, x.count, *block, sums.at + Rows);
    const Lanes totals(reduce_each<Add>(sums));
    const auto signs = lanes_of<Isa>(largest);
    unsigned inexact = 0;
    FOVEA_UNROLLED (r, Rows) {
      const float lost = __builtin_fabsf(totals.at[r] - totals.at[Rows + r]);
      if (!(lost > most_lost_weight * totals.at[r]) && !__builtin_signbit(signs.at[r])) continue;
      inexact |= 1U << r;
      for (Block* block = blocks; block != end; ++block) block->steps[r] = 0;
    }
    return inexact;
  }

  FOVEA_INLINE static Vec sizes_of_bytes(Vec word) {
    const auto sizes = [](auto bits) FOVEA_LAMBDA {
      using Signed FOVEA_VECTOR(sizeof bits) = std::int8_t;
      using Bytes FOVEA_VECTOR(sizeof bits) = std::uint8_t;  // a NaN's code may be -128
      const auto bytes = bit_cast<Bytes>(bits);
      return bit_cast<decltype(bits)>(bit_cast<Signed>(bits) < 0 ? -bytes : bytes);
    };
    return Isa::on_bits(sizes, word);
  }

  // Adds the sizes of each row's rounded weights to `kept`.
  template <int Rows, class Weight>
  FOVEA_INLINE static void write_words(const Weight& weight, Index count, Block& block, Vec* kept) {
    const Vec ones = I8Words<Isa>::ones();
    auto totals = Vectors<Isa, Rows>::filled(0), sizes = totals;
    FOVEA_UNROLLED (step, keys / (4 * lanes)) {
      const Index key = step * 4 * lanes;
      if (key >= count) continue;  // with a break, Clang does not unroll
      FOVEA_UNROLLED (r, Rows) {
        const Vec word = I8Words<Isa>::template word<signed_weights()>(
            [&](int j) FOVEA_LAMBDA {
              return weight(r, key + j * lanes, Isa::load(block.scales + key + j * lanes));
            },
            [&](int) FOVEA_LAMBDA { return Isa::splat(block.factors[r]); });
        Isa::store(block.words[r] + key / 4, word);
        totals[r] = signed_weights() ? Isa::dot_i8(ones, word, totals[r])
                                     : Isa::dot_i8(word, ones, totals[r]);
        if (signed_weights()) sizes[r] = Isa::dot_i8(ones, sizes_of_bytes(word), sizes[r]);
      }
    }
    FOVEA_UNROLLED (r, Rows) {
      kept[r] = Isa::fma(Isa::from_integers(signed_weights() ? sizes[r] : totals[r]),
                         Isa::splat(block.steps[r]), kept[r]);
      totals[r] = Isa::from_integers(totals[r]);
    }
    if (F::zero_code != 0)
      Isa::store(block.offsets, reduce_each<Add>(totals)[0] * Isa::splat(F::zero_code));
  }

  template <int Rows, class Next>
  FOVEA_INLINE static void add_part(const PieceOperands& x, Index index, int part,
                                    const Block& block, Next& next) {
    constexpr bool crossed = Isa::interleaves_halves && F::code_offset(1) == F::code_offset(0) + 16;
    constexpr int n = 2 * width;
    const char* const data = x.data + index * Base::block_bytes;
    auto sums = Vectors<Isa, n * Rows>::filled(0);
    const auto add_word = [&](const auto& dot, auto& to, const Index* rows,
                              Index word) FOVEA_LAMBDA {
      Vectors<Isa, n> codes;
      if constexpr (crossed) {
        Isa::interleave_halves(rows, lanes, data + F::code_offset(0), part, codes.at);
      } else {
        FOVEA_UNROLLED (v, n) {
          const char* const half = data + F::code_offset(v / width);
          codes[v] = Base::codes_of(
              Isa::load_interleaved(rows, lanes, half, part * width + v % width), v / width);
        }
      }
      FOVEA_UNROLLED (i, n * Rows) {
        const float& weights = block.words[i / n][word];
        to[i] = !signed_weights()           ? dot(Isa::splat(weights), codes[i % n], to[i])
                : Isa::Tuning::shares_words ? dot(codes[i % n], Isa::splat(weights), to[i])
                                            : dot(codes[i % n], Isa::word(weights), to[i]);
      }
      hold_back_loads<Isa>();
    };
    Index first = 0;
    do {
      next.fetch();
      Base::add_byte_dots(sums, [&](const auto& dot, auto& to) FOVEA_LAMBDA {
        FOVEA_UNROLLED (word, 8)
          add_word(dot, to, x.keys + first_key(first) + first_key(word), first + word);
      });
    } while (first_key(first += 8) < x.count);
    FOVEA_UNROLLED (i, n * Rows) {
      Vec sum = sums[i];
      if constexpr (crossed)
        sum = i % 2 == 0 ? Isa::template deal<2, 0>(sum, sums[i | 1])
                         : Isa::template deal<2, 1>(sums[i & -2], sum);
      float* const total = x.features + i / n * x.pitch + index * quant_block + i % n / width * 16 +
                           (part * width + i % width) * lanes;
      sum = Isa::from_integers(sum);
      if (F::zero_code != 0) sum = Isa::opaque(sum - Isa::splat(block.offsets[i / n]));
      Isa::store(total, Isa::fma(sum, Isa::splat(block.steps[i / n]), Isa::load(total)));
    }
  }
};

}  // namespace fovea::detail::FOVEA_ABI
