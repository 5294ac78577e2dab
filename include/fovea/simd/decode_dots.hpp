// Decode's passes over q8_0 and q4_0 blocks on integer dots, for Precision::fast.
#pragma once

#include "fovea/core/elements.hpp"
#include "fovea/simd/decode_blocks.hpp"
#include "fovea/simd/dots.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

// Queries are rounded to int16. That takes no more instructions than int8 with a scale per block.
template <class Isa, class Block>
class BlockScores {
 public:
  static void score(const DecodeSource& k, const DecodeOperands& x, Prefetcher& ahead) {
    const Index rows = x.heads * with_spare_row(x.rows);
    DecodeOperands words = x;
    words.features = k.scratch;
    words.feature_pitch = block_words;
    const Index block_pitch = rows * block_words;  // words are [block][row]
    float* const steps = k.scratch + rows * x.dim / 2;
    for (Index row = 0; row < rows; ++row) {
      steps[row] = pack_query(x.features + row * x.feature_pitch, x.dim,
                              {k.scratch + row * block_words, block_pitch});
    }
    for_each_group_size(words, ahead,
                        [&](auto size, auto stream, const RowGroups& groups)
                            FOVEA_INLINE_LAMBDA { score_rows<size>(k, groups, stream); });
    for (Index row = 0; row < rows; ++row)
      scale_row<Isa>(x.scores + row * decode_score_pitch, x.keys, steps[row]);
  }

 private:
  using Vec = VecOf<Isa>;
  static constexpr int lanes = Isa::lanes;
  static constexpr int block_words = quant_block / 2;
  static constexpr int parts = block_words / lanes;

  // Returns the value of one step of the codes.
  static float pack_query(const float* query, Index dim, const Matrix words) {
    constexpr float limit = 32000;
    Magnitude<Isa> sizes;
    for (Index i = 0; i < dim; i += lanes) sizes.add(Isa::load(query + i));
    const float size = sizes.overall();
    for (Index i = 0; i < dim; i += lanes) {
      float bits[max_lanes];
      Isa::store(bits, code_bits<Isa>(Isa::load(query + i), Isa::splat(limit / size)));
      std::uint16_t codes[max_lanes];
      for (int j = 0; j < lanes; ++j)
        codes[j] = static_cast<std::uint16_t>(bit_cast<std::uint32_t>(bits[j]));
      copy_bytes(words.data + i / quant_block * words.pitch + i % quant_block / 2, codes,
                 2 * lanes);
    }
    return size * (1 / limit);
  }

  template <int Rows, class Stream>
  FOVEA_NOINLINE static void score_rows(const DecodeSource& k, const RowGroups& x, Stream stream) {
    constexpr int count = Isa::decode_sums / Rows;
    const Index blocks = x.dim / quant_block;
    const Index block_pitch = x.heads * x.rows * block_words;
    const auto score_keys = [&](const auto key_at, const Matrix scores,
                                const Matrix queries) FOVEA_INLINE_LAMBDA {
      for (Index key = 0; key < decode_block; key += count) {
        auto sums = Vectors<Isa, Isa::decode_sums>::filled(0);
        for (Index b = 0; b < blocks; ++b) {
          stream.template step<count * Index{sizeof(Block)}>();
          FOVEA_UNROLL
          for (int line = 0; line < count; ++line) {
            const Block& block = reinterpret_cast<const Block*>(key_at(key + line))[b];
            Vectors<Isa, parts> codes;
            FOVEA_UNROLL
            for (int i = 0; i < parts; ++i) codes[i] = Isa::widen_codes(block, i);
            const Vec scale = Isa::splat_half(&block.d);
            FOVEA_UNROLL
            for (int r = 0; r < Rows; ++r) {
              const float* const query = queries.data + b * block_pitch + r * block_words;
              Vec dot = Isa::dot_i16(codes[0], Isa::load(query));
              FOVEA_UNROLL
              for (int i = 1; i < parts; ++i)
                dot = Isa::dot_i16(codes[i], Isa::load(query + i * lanes), dot);
              sums[r * count + line] =
                  Isa::fma(Isa::from_integers(dot), scale, sums[r * count + line]);
            }
          }
        }
        store_dots<Isa, Rows>(sums, {scores.data + key, scores.pitch});
      }
    };
    for_each_block<Rows>(k, x, blocks * Index{sizeof(Block)}, stream, score_keys);
  }
};

// The values' scales go into the weights, which are rounded to 7 or 8 bits. They have one scale for
// each row and block of keys, so that skipping a block changes no rounding.
template <class Isa, class Block>
class BlockMixer {
 public:
  static void mix(const DecodeSource& source, const DecodeOperands& operands, Prefetcher& ahead) {
    const DecodeSource v = source;  // copies that the stores cannot alias
    const DecodeOperands x = operands;
    const Index blocks = x.dim / quant_block;
    float* const words = v.scratch;  // [block][quad][feature]
    PrefetchStream stream(&ahead);
    Scales scales;
    for (Index key = 0; key < x.keys; key += decode_block) {
      for (Index head = 0; head < x.heads; ++head) {
        const Index offset = head * v.head_bytes;
        stream.begin(decode_block * blocks * Index{sizeof(Block)}, v.key_rows[key] + offset);
        gather(v.key_rows + key, offset, blocks, words, scales, stream);
        const Index first = head * with_spare_row(x.rows);
        for (Index row = first; row < first + x.rows; ++row) {
          add_row(x.scores + row * decode_score_pitch + key, scales, blocks, words,
                  x.features + row * x.feature_pitch);
        }
      }
    }
  }

 private:
  using Vec = VecOf<Isa>;
  using Dot = Int8Dot<Isa>;
  static constexpr int lanes = Isa::lanes;
  static constexpr int parts = decode_block / lanes;
  static constexpr int quads = decode_block / Dot::group;
  static constexpr Index max_blocks = max_head_dim / quant_block;

  // For each key of a block of keys: the sizes of its scales, and the largest of them.
  struct Scales {
    f16 stored[max_blocks][decode_block];
    float of_block[max_blocks][decode_block];
    float largest[decode_block];
  };

  FOVEA_INLINE static void gather(const char* const* rows, Index offset, Index blocks, float* words,
                                  Scales& scales, PrefetchStream& stream) {
    for (int quad = 0; quad < quads; ++quad) {
      const Block* keys[Dot::group];
      FOVEA_UNROLL
      for (int j = 0; j < Dot::group; ++j)
        keys[j] = reinterpret_cast<const Block*>(rows[quad * Dot::group + j] + offset);
      for (Index b = 0; b < blocks; ++b) {
        stream.template step<Dot::group * Index{sizeof(Block)}>();
        Isa::interleave_codes(keys, words + (b * quads + quad) * quant_block);
        FOVEA_UNROLL
        for (int j = 0; j < Dot::group; ++j) scales.stored[b][quad * Dot::group + j] = keys[j]++->d;
      }
    }
    for (int i = 0; i < decode_block; i += lanes) {
      Magnitude<Isa> largest;
      for (Index b = 0; b < blocks; ++b) {
        const Vec scale = Isa::load(scales.stored[b] + i);
        largest.add(scale);
        Isa::store(scales.of_block[b] + i, Isa::max(Isa::splat(0) - scale, scale));
      }
      Isa::store(scales.largest + i, largest.by_lane());
    }
  }

  FOVEA_INLINE static void add_row(const float* weights, const Scales& scales, Index blocks,
                                   const float* words, float* out) {
    Vectors<Isa, parts> weight;
    Vec top = Isa::splat(Magnitude<Isa>::least);
    Vec poison = Isa::splat(0);
    FOVEA_UNROLL
    for (int i = 0; i < parts; ++i) {
      weight[i] = Isa::load(weights + i * lanes);
      const Vec scaled = Isa::opaque(weight[i] * Isa::load(scales.largest + i * lanes));
      top = Isa::max(top, scaled);
      poison = poison + scaled;
    }
    top = across_lanes<Isa>(top, [](Vec a, Vec b) { return Isa::max(a, b); });
    const Vec factor = Isa::splat(Dot::lane_limit(decode_block)) / top;
    const Vec step =
        Isa::fma(across_lanes<Isa>(poison, [](Vec a, Vec b) { return a + b; }),
                 Isa::opaque(Isa::splat(0)), top * Isa::splat(1 / Dot::lane_limit(decode_block)));
    float codes[max_blocks][quads];
    for (Index b = 0; b < blocks; ++b) {
      Vectors<Isa, parts> bits;
      FOVEA_UNROLL
      for (int i = 0; i < parts; ++i) {
        bits[i] = code_bits<Isa>(Isa::opaque(weight[i] * Isa::load(scales.of_block[b] + i * lanes)),
                                 factor);
      }
      Isa::store_low_bytes(codes[b], bits.at);
    }
    for (Index b = 0; b < blocks; ++b, words += quads * quant_block, out += quant_block) {
      Vectors<Isa, quads> code;
      FOVEA_UNROLL
      for (int quad = 0; quad < quads; ++quad) code[quad] = Isa::splat(codes[b][quad]);
      FOVEA_UNROLL
      for (int i = 0; i < quant_block; i += lanes) {
        Vec sum = Isa::splat(0);
        FOVEA_UNROLL
        for (int quad = 0; quad < quads; ++quad)
          sum = Isa::dot_i8(code[quad], Isa::load(words + quad * quant_block + i), sum);
        Isa::store(out + i, Isa::fma(Isa::from_integers(sum), step, Isa::load(out + i)));
      }
    }
  }
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
