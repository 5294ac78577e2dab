// Decode's products on byte dots, for Precision::fast on a quantized cache.
#pragma once

#include "fovea/products/dots.hpp"
#include "fovea/products/streamed.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

template <class Isa, class F>
struct StreamedDots : StreamedCodes {
 protected:
  using Vec = VecOf<Isa>;
  static constexpr int lanes = Isa::lanes;
  static constexpr Index block_bytes = bytes_in<F>(quant_block);

  // sums + the `Steps` calls of dot_i8 that `steps(dot, sums)` makes on each sum. Eight steps of
  // small codes fit 16 bits, which saves an instruction in each where the ISA has no real dot.
  template <int Steps, int N, class AddSteps>
  FOVEA_INLINE static void add_byte_dots(Vectors<Isa, N>& sums, const AddSteps& steps) {
    constexpr int size = max(F::most_code, -F::least_code);
    if constexpr (Isa::has_pair_sums && Steps * 2 * size * 127 <= INT16_MAX) {
      auto pairs = Vectors<Isa, N>::filled(0);
      steps([](Vec a, Vec b, Vec sum) FOVEA_INLINE_LAMBDA { return Isa::add_pairs(a, b, sum); },
            pairs);
      FOVEA_UNROLL
      for (int i = 0; i < N; ++i) sums[i] = Isa::widen_pairs(pairs[i], sums[i]);
    } else {
      steps([](Vec a, Vec b, Vec sum) FOVEA_INLINE_LAMBDA { return Isa::dot_i8(a, b, sum); }, sums);
    }
  }

  FOVEA_INLINE static Vec codes_of(Vec stored, int half) {
    return Isa::on_bits([&](auto x) FOVEA_INLINE_LAMBDA { return F::codes(x, half); }, stored);
  }
};

// Keys are transposed into the lanes, so a block's scale is one multiply for a vector of keys and
// nothing is reduced. Queries are rounded in blocks of 32, with a scale for each.
template <class Isa, class F>
class StreamedDotsQk : public StreamedDots<Isa, F> {
  using Base = StreamedDots<Isa, F>;
  using Base::lanes;
  using typename Base::Vec;

 public:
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
    for (Index key = 0; key < x.count; key += keys) {
      auto next = look_ahead<F, keys * quant_block>(ahead, x.dim / quant_block);
      auto scores = Vectors<Isa, Rows * width>::filled(0);
      Index offset = x.offset;
      for (const float* q = x.features; q != x.features + x.dim;
           q += quant_block, offset += Base::block_bytes) {
        next.fetch();
        auto sums = Vectors<Isa, Rows * width>::of([&](int i) FOVEA_INLINE_LAMBDA {
          return Isa::splat(q[i / width * query_pitch + start_at]);
        });
        Base::template add_byte_dots<8>(sums, [&](const auto& dot, auto& to) FOVEA_INLINE_LAMBDA {
          add_block<Rows, width>(dot, to, x.keys + key, offset, q);
        });
        const auto scales = Vectors<Isa, width>::of([&](int v) FOVEA_INLINE_LAMBDA {
          return gather_scales<Isa, F>(x.keys + key + v * lanes, offset);
        });
        FOVEA_UNROLL
        for (int i = 0; i < Rows * width; ++i) {
          const Vec step =
              Isa::opaque(Isa::splat(q[i / width * query_pitch + step_at]) * scales[i % width]);
          scores[i] = Isa::fma(Isa::from_integers(sums[i]), step, scores[i]);
        }
      }
      FOVEA_UNROLL
      for (int i = 0; i < Rows * width; ++i)
        Isa::store(x.scores + i / width * score_pitch + key + i % width * lanes, scores[i]);
    }
  }

 private:
  static constexpr int step_at = 8, start_at = 9;

  // What is added to each code to bring it into the range of dot_i8's first operand.
  static constexpr int bias() {
    return F::least_code < Isa::least_byte && !Isa::moves_signs ? 128 : 0;
  }

  template <int Rows, int Width, class Dot>
  FOVEA_INLINE static void add_block(const Dot& dot, Vectors<Isa, Rows * Width>& sums,
                                     const char* const* keys, Index offset, const float* q) {
    Vectors<Isa, 4> stored[static_cast<unsigned>(Width)];
    FOVEA_UNROLL
    for (int word = 0; word < 8; ++word) {
      const int half = word / 4;
      const auto codes = Vectors<Isa, Width>::of([&](int v) FOVEA_INLINE_LAMBDA {
        if (word == 0 || (word == 4 && F::code_offset(1) != F::code_offset(0))) {
          stored[v] = Vectors<Isa, 4>::of([&](int i) FOVEA_INLINE_LAMBDA {
            return Isa::load_quads(keys + v * lanes + i, 4, offset + F::code_offset(half));
          });
          transpose(stored[v]);
        }
        return Isa::on_bits([](auto x) FOVEA_INLINE_LAMBDA { return x ^ 0x01010101U * bias(); },
                            Base::codes_of(stored[v][word % 4], half));
      });
      FOVEA_UNROLL
      for (int i = 0; i < Rows * Width; ++i) {
        const Vec query = Isa::splat(q[i / Width * query_pitch + word]);
        if constexpr (F::least_code + bias() < Isa::least_byte) {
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
class StreamedDotsPv : public StreamedDots<Isa, F> {
  using Base = StreamedDots<Isa, F>;
  using Base::lanes;
  using typename Base::Vec;

 public:
  static constexpr const char* name = "streamed int8 dots pv";

  template <class>
  static constexpr bool takes = F::has_codes&& Isa::has_i8_dots;
  // A zero point would multiply the rounding of the weights.
  static bool serves(const Use& use) { return Base::serves(use) && !use.zero_points; }

  template <int Rows>
  static void multiply(const StreamOperands& operands, Prefetcher& ahead) {
    StreamOperands x = operands;  // a copy that the stores cannot alias
    auto* const blocks = reinterpret_cast<Block*>(x.scratch);
    const Index scaled = F::token_scales ? 1 : x.dim / quant_block;
    // Unsigned weights cannot carry a scale's sign, so the rare negative ones take a second pass.
    for (int pass = 0; pass < 2; ++pass) {
      const float sign = pass == 0 ? 1 : -1;
      Vec signs = Isa::splat(0);
      for (Index b = 0; b < scaled; ++b) round_weights<Rows>(x, b, sign, blocks[b], signs);
      for (Index b = 0; b * quant_block < x.dim; ++b) {
        FOVEA_UNROLL
        for (int part = 0; part < 16 / lanes; ++part)
          add_part<Rows>(x, b, part, blocks[F::token_scales ? 0 : b], ahead);
      }
      if (signed_weights() || !__builtin_signbit(reduce<Isa, LargerSize>(signs))) return;
      x.rescale = unchanged;
    }
  }

 private:
  // In 7 bits, the weights of more keys would not keep the error under the bound.
  static constexpr int keys = piece_keys;
  static constexpr int vectors = keys / lanes;

  // One operand of a dot is unsigned: the codes if they can be.
  static constexpr bool signed_weights() { return F::least_code >= Isa::least_byte; }

  // Word i of a row has the weights of key first_key(i) and of the keys 1, 2 and 3 vectors on.
  struct Block {
    float words[4][keys / 4];
    float steps[max_lanes], starts[max_lanes];
  };
  static_assert(sizeof(Block) <= 4 * streamed_scratch_floats(quant_block));

  FOVEA_INLINE static Index first_key(Index word) {
    return (word & -lanes) * 4 + (word & (lanes - 1));
  }

  template <int Rows>
  FOVEA_INLINE static void round_weights(const StreamOperands& x, Index index, float sign,
                                         Block& block, Vec& signs) {
    const auto signed_part = [&](Vec factor) FOVEA_INLINE_LAMBDA {
      if (signed_weights()) return factor;
      signs = LargerSize<Isa>::of(signs, factor);
      return size_of<Isa>(Isa::max(Isa::splat(0), factor * Isa::splat(sign)));  // never -0
    };
    const auto scales = Vectors<Isa, vectors>::of([&](int v) FOVEA_INLINE_LAMBDA {
      if (v * lanes >= x.count) return Isa::splat(0);  // those weights are another piece's
      if constexpr (F::block > 1)
        return signed_part(
            gather_scales<Isa, F>(x.keys + v * lanes, x.offset + index * Base::block_bytes));
      return Isa::splat(1);
    });
    const auto weight = [&](int r, int v) FOVEA_INLINE_LAMBDA {
      const Vec w = Isa::load(x.scores + r * score_pitch + v * lanes);
      return F::token_scales ? signed_part(w) : w;  // which has its token's scale already
    };
    auto sizes = Vectors<Isa, Rows>::filled(0);
    FOVEA_UNROLL
    for (int i = 0; i < vectors * Rows; ++i) {
      Vec size = weight(i % Rows, i / Rows) *
                 (signed_weights() ? size_of<Isa>(scales[i / Rows]) : scales[i / Rows]);
      if (signed_weights() && F::token_scales) size = size_of<Isa>(size);
      sizes[i % Rows] = i < Rows ? size : LargerSize<Isa>::of(sizes[i % Rows], size);
    }
    const Quantizer<Isa> quantizer(reduce_each<LargerSize>(sizes)[0],
                                   (signed_weights() ? 127 : Isa::most_byte) - 0.01F);
    Isa::store(block.steps, quantizer.step * Isa::splat(sign));
    const auto factors = lanes_of<Isa>(quantizer.factor);
    auto totals = Vectors<Isa, Rows>::filled(0);
    FOVEA_UNROLL
    for (int i = 0; i < vectors / 4 * Rows; ++i) {
      const int r = i % Rows;
      const int first = i / Rows * 4;
      const Vec word = integer_word<Isa, 4, signed_weights()>(
          [&](int j)
              FOVEA_INLINE_LAMBDA { return Isa::opaque(weight(r, first + j) * scales[first + j]); },
          [&](int) FOVEA_INLINE_LAMBDA { return Isa::splat(factors.at[r]); });
      Isa::store(block.words[r] + i / Rows * lanes, word);
      if (F::zero_code != 0)
        totals[r] =
            Isa::dot_i8(Isa::splat(bit_cast<float>(0x01010101U * F::zero_code)), word, totals[r]);
    }
    const auto negate = [](auto total) FOVEA_INLINE_LAMBDA { return 0U - total; };
    if (F::zero_code != 0)
      Isa::store(block.starts, Isa::on_bits(negate, reduce_each<AddIntegers>(totals)[0]));
  }

  // Takes a vector of each half of the block.
  template <int Rows>
  FOVEA_INLINE static void add_part(const StreamOperands& x, Index index, int part,
                                    const Block& block, Prefetcher& ahead) {
    constexpr bool crossed = Isa::interleaves_halves && F::code_offset(1) == F::code_offset(0) + 16;
    auto next = look_ahead<F, 32 * 2 * lanes>(
        ahead, ceil_div(x.count, 4 * max(lanes, 8)) * max(lanes / 8, 1));
    const Index offset = x.offset + index * Base::block_bytes;
    auto sums = Vectors<Isa, 2 * Rows>::of([&](int i) FOVEA_INLINE_LAMBDA {
      return Isa::splat(F::zero_code != 0 ? block.starts[i / 2] : 0);
    });
    const auto add_word = [&](const auto& dot, auto& to, const char* const* rows,
                              Index word) FOVEA_INLINE_LAMBDA {
      Vectors<Isa, 2> codes;
      if constexpr (crossed) {
        Isa::interleave_halves(rows, lanes, offset + F::code_offset(0), part, codes.at);
      } else {
        codes = Vectors<Isa, 2>::of([&](int half) FOVEA_INLINE_LAMBDA {
          return Base::codes_of(
              Isa::load_interleaved(rows, lanes, offset + F::code_offset(half) + part * lanes),
              half);
        });
      }
      FOVEA_UNROLL
      for (int i = 0; i < 2 * Rows; ++i) {
        const Vec weights = Isa::splat(block.words[i / 2][word]);
        to[i] = signed_weights() ? dot(codes[i % 2], weights, to[i])
                                 : dot(weights, codes[i % 2], to[i]);
      }
    };
    for (Index first = 0; first < keys / 4 && first_key(first) < x.count; first += 8) {
      next.fetch();
      Base::template add_byte_dots<8>(sums, [&](const auto& dot, auto& to) FOVEA_INLINE_LAMBDA {
        FOVEA_UNROLL
        for (int word = 0; word < 8; ++word)
          add_word(dot, to, x.keys + first_key(first) + first_key(word), first + word);
      });
    }
    FOVEA_UNROLL
    for (int i = 0; i < 2 * Rows; ++i) {
      Vec sum = sums[i];
      if constexpr (crossed)
        sum = i % 2 == 0 ? Isa::template evens<2>(sum, sums[i | 1])
                         : Isa::template odds<2>(sums[i & -2], sum);
      float* const total =
          x.features + i / 2 * x.pitch + index * quant_block + i % 2 * 16 + part * lanes;
      const Vec kept = Isa::opaque(Isa::load(total) * Isa::splat(x.rescale[i / 2]));
      Isa::store(total, Isa::fma(Isa::from_integers(sum), Isa::splat(block.steps[i / 2]), kept));
    }
  }
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
