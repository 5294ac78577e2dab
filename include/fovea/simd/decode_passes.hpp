// Decode's micro-kernels, which read the cache in place with its contiguous axis in the lanes.
//
// Two forms serve both products in both orientations:
//
//                  token- or head-major     feature-major
//   scores (K)     dot products             weighted sums
//   output (V)     weighted sums            dot products
#pragma once

#include "fovea/simd/convert.hpp"
#include "fovea/simd/decode_blocks.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

template <class Isa, class T>
class DecodePasses {
 public:
  static void score(const DecodeSource& k, const DecodeOperands& x, Prefetcher& ahead) {
    run<true>(k, x, ahead);
  }

  static void mix(const DecodeSource& v, const DecodeOperands& x, Prefetcher& ahead) {
    run<false>(v, x, ahead);
  }

 private:
  using Vec = VecOf<Isa>;
  using Format = Reader<Isa, T>;
  using Dots = Vectors<Isa, Isa::decode_sums>;
  static constexpr int lanes = Isa::lanes;
  static constexpr bool is_plain = !is_block(dtype_of<T>());

  // Lines per step of dot products, and vectors per step of weighted sums, for `Rows` rows.
  template <int Rows>
  static constexpr int abreast = Isa::decode_sums / Rows;
  template <int Rows>
  static constexpr int widest = abreast<Rows> < 8 ? abreast<Rows> : 8;

  FOVEA_INLINE static Index whole_steps(Index count) { return round_up(count, Format::step); }
  FOVEA_INLINE static constexpr Index bytes(Index count) {
    return count * Format::step_bytes / Format::step;
  }

  template <bool Scores>
  FOVEA_INLINE static void run(const DecodeSource& source, const DecodeOperands& all,
                               Prefetcher& prefetcher) {
    const auto run_groups = [&](auto rows, auto stream, RowGroups x) FOVEA_INLINE_LAMBDA {
      if (source.strip_count == 0) {
        if constexpr (Scores)
          return score_rows<rows>(source, x, stream);
        else
          return mix_rows<rows>(source, x, stream);
      }
      // Each group walks all the strips, so only the first finds them cold.
      if constexpr (is_plain) {
        for (; x.count > 0; --x.count, x.ahead = nullptr) {
          (Scores ? score_strips<rows> : mix_strips<rows>)(source, x, PrefetchStream(x.ahead));
          x.scores += decltype(rows)::value * decode_score_pitch;
          x.features += decltype(rows)::value * x.feature_pitch;
        }
      }
    };
    for_each_group_size(all, prefetcher, run_groups);
  }

  // sums[row][line] += line_at(line) * factors[row], lane by lane, over `length` elements.
  template <int Rows, class LineAt, class Stream>
  FOVEA_INLINE static void add_products(Dots& sums, const LineAt& line_at, Index length,
                                        const Matrix factors, Stream& stream) {
    constexpr int count = abreast<Rows>;
    const char* lines[decode_block];
    FOVEA_UNROLL
    for (int line = 0; line < count; ++line) lines[line] = line_at(line);
    Index offset = 0;
    const float* column = factors.data;
    const float* const end = column + length;
    do {
      stream.template step<count * Format::step_bytes>();
      FOVEA_UNROLL
      for (int within = 0; within < Format::step; within += lanes) {
        Vectors<Isa, Rows> factor;
        FOVEA_UNROLL
        for (int r = 0; r < Rows; ++r)
          factor[r] = in_register<count>(Isa::load(column + r * factors.pitch + within));
        FOVEA_UNROLL
        for (int line = 0; line < count; ++line) {
          const Vec x = in_register<Rows>(Format::load(lines[line] + offset, within));
          FOVEA_UNROLL
          for (int r = 0; r < Rows; ++r)
            sums[r * count + line] = Isa::fma(x, factor[r], sums[r * count + line]);
        }
      }
      offset += Format::step_bytes;
      column += Format::step;
    } while (column != end);
  }

  // Keeps the compiler from loading a value again for each of its uses.
  template <int Uses>
  FOVEA_INLINE static Vec in_register(Vec x) {
    return Uses > 1 && Isa::has_memory_operands ? Isa::opaque(x) : x;
  }

  // out[row][column] += sum over `count` lines of weights[row][line] * line_at(line)[column].
  // Takes `Width` vectors of columns at a time, then halves it for what is left. The columns are a
  // multiple of `Multiple`.
  template <int Rows, int Width, int Multiple, class LineAt, class Stream>
  FOVEA_INLINE static void add_weighted(const LineAt& line_at, Index count, const Matrix weights,
                                        const Matrix out, Index column, Index end, Stream& stream) {
    for (; column + Width * lanes <= end; column += Width * lanes) {
      const Index offset = bytes(column & -Index{Format::step});
      const Index within = Width * lanes < Format::step ? column & (Format::step - 1) : 0;
      float* const to = out.data + column;
      Vectors<Isa, Rows * Width> sums;
      FOVEA_UNROLL
      for (int i = 0; i < Rows * Width; ++i)
        sums[i] = Isa::load(to + i / Width * out.pitch + i % Width * lanes);
      for (Index line = 0; line < count; ++line) {
        stream.template step<bytes(Width * lanes)>();
        const char* const at = line_at(line) + offset;

        decltype(Isa::factor(0)) weight[4];
        FOVEA_UNROLL
        for (int r = 0; r < Rows; ++r)
          weight[r] = Isa::factor(weights.data[r * weights.pitch + line]);
        FOVEA_UNROLL
        for (int c = 0; c < Width; ++c) {
          const Vec x =
              in_register<Rows>(Format::load(at + c * lanes / Format::step * Format::step_bytes,
                                             within + c * lanes % Format::step));
          FOVEA_UNROLL
          for (int r = 0; r < Rows; ++r)
            sums[r * Width + c] = Isa::fma(x, weight[r], sums[r * Width + c]);
        }
      }
      FOVEA_UNROLL
      for (int i = 0; i < Rows * Width; ++i)
        Isa::store(to + i / Width * out.pitch + i % Width * lanes, sums[i]);
    }
    if constexpr (Width * lanes > Multiple)
      add_weighted<Rows, Width / 2, Multiple>(line_at, count, weights, out, column, end, stream);
  }

  template <int Rows, class Stream>
  FOVEA_NOINLINE static void score_rows(const DecodeSource& k, const RowGroups& x, Stream stream) {
    const Index length = whole_steps(x.dim);
    const auto score_keys = [&](const auto key_at, const Matrix scores,
                                const Matrix queries) FOVEA_INLINE_LAMBDA {
      for (Index key = 0; key < decode_block; key += abreast<Rows>) {
        Dots sums = Dots::filled(0);
        add_products<Rows>(
            sums, [&](int i) FOVEA_INLINE_LAMBDA { return key_at(key + i); }, length, queries,
            stream);
        store_dots<Isa, Rows>(sums, {scores.data + key, scores.pitch});
      }
    };
    for_each_block<Rows>(k, x, bytes(x.dim), stream, score_keys);
  }

  template <int Rows, class Stream>
  FOVEA_NOINLINE static void mix_rows(const DecodeSource& v, const RowGroups& x, Stream stream) {
    const Index length = whole_steps(x.dim);
    const auto mix_keys = [&](const auto key_at, const Matrix weights, const Matrix out)
                              FOVEA_INLINE_LAMBDA {
                                add_weighted<Rows, widest<Rows>, Format::step>(
                                    key_at, decode_block, weights, out, 0, length, stream);
                              };
    for_each_block<Rows>(v, x, bytes(x.dim), stream, mix_keys);
  }

  template <int Rows>
  FOVEA_NOINLINE static void score_strips(const DecodeSource k, const DecodeOperands x,
                                          PrefetchStream stream) {
    // Few enough lines that a power-of-two pitch does not overflow one set of the L1 cache.
    constexpr Index lines = 8;
    constexpr Index piece = 64;
    float* scores = x.scores;
    for (const Strip* next = k.strips; next != k.strips + k.strip_count; scores += next++->keys) {
      const Strip strip = *next;
      for (Index feature = 0; feature < x.dim; feature += lines) {
        const char* const first = strip.data + feature * strip.pitch_bytes;
        const Index count = min(lines, x.dim - feature);
        for (Index key = 0; key < strip.keys; key += piece) {
          const Index end = min(key + piece, strip.keys);
          stream.begin(count * bytes(end - key), first);
          add_weighted<Rows, widest<Rows>, decode_block>(
              [&](Index i) FOVEA_INLINE_LAMBDA { return first + i * strip.pitch_bytes; }, count,
              {x.features + feature, x.feature_pitch}, {scores, decode_score_pitch}, key, end,
              stream);
        }
      }
    }
  }

  // The lane sums of V are laid out as [group of features][row][feature of the group].
  FOVEA_INLINE static Dots load_sums(const float* from) {
    Dots sums;
    FOVEA_UNROLL
    for (int i = 0; i < Isa::decode_sums; ++i) sums[i] = Isa::load(from + i * lanes);
    return sums;
  }

  // A long strip keeps the sums of a few features in registers while it walks the keys.
  template <int Rows>
  FOVEA_INLINE static void mix_long_strip(const Strip strip, float* weights, Index dim,
                                          float* lane_sums, PrefetchStream& stream) {
    // Short enough that the prefetcher's bytes usually lie in one row.
    constexpr Index piece = max(1024 / bytes(abreast<Rows>), decode_block);
    for (Index feature = 0; feature < dim;
         feature += abreast<Rows>, lane_sums += Isa::decode_sums * lanes) {
      Dots sums = load_sums(lane_sums);
      for (Index key = 0; key < strip.keys; key += piece) {
        const Index length = min(piece, strip.keys - key);
        // Past the last feature, repeat it: those sums land in the padding.
        const auto line_at = [&](int i) FOVEA_INLINE_LAMBDA {
          return strip.data + min(feature + i, dim - 1) * strip.pitch_bytes + bytes(key);
        };
        stream.begin(abreast<Rows> * bytes(length), line_at(0));
        add_products<Rows>(sums, line_at, length, {weights + key, decode_score_pitch}, stream);
      }
      FOVEA_UNROLL
      for (int i = 0; i < Isa::decode_sums; ++i) Isa::store(lane_sums + i * lanes, sums[i]);
    }
  }

  // One block, such as a small page, keeps its weights in registers while it walks the features.
  // Each lane adds its keys in the same order as in a long strip.
  template <int Rows>
  FOVEA_INLINE static void mix_block(const char* line, Index pitch_bytes, const float* weights,
                                     Index dim, float* lane_sums, PrefetchStream& stream) {
    constexpr int width = decode_block / lanes;
    Vectors<Isa, Rows * width> weight;
    FOVEA_UNROLL
    for (int i = 0; i < Rows * width; ++i)
      weight[i] = Isa::load(weights + i / width * decode_score_pitch + i % width * lanes);
    stream.begin(dim * bytes(decode_block), line);
    for (Index left = dim; left > 0; left -= abreast<Rows>, lane_sums += Isa::decode_sums * lanes) {
      stream.template step<abreast<Rows> * bytes(decode_block)>();
      const Index count = min(abreast<Rows>, left);
#pragma GCC unroll 2
      for (Index i = 0; i < count; ++i, line += pitch_bytes) {
        Vectors<Isa, width> x;
        FOVEA_UNROLL
        for (int c = 0; c < width; ++c)
          x[c] = in_register<Rows>(Format::load(line + c * Format::step_bytes, 0));
        FOVEA_UNROLL
        for (int r = 0; r < Rows; ++r) {
          float* const at = lane_sums + (r * abreast<Rows> + i) * lanes;
          Vec sum = Isa::load(at);
          FOVEA_UNROLL
          for (int c = 0; c < width; ++c) sum = Isa::fma(x[c], weight[r * width + c], sum);
          Isa::store(at, sum);
        }
      }
    }
  }

  template <int Rows>
  FOVEA_NOINLINE static void mix_strips(const DecodeSource v, const DecodeOperands x,
                                        PrefetchStream stream) {
    fill_zero(v.scratch, round_up(x.dim, abreast<Rows>) * Rows * lanes);
    float* weights = x.scores;
    for (const Strip* next = v.strips; next != v.strips + v.strip_count; weights += next++->keys) {
      if (next->keys > decode_block) {
        mix_long_strip<Rows>(*next, weights, x.dim, v.scratch, stream);
      } else {
        mix_block<Rows>(next->data, next->pitch_bytes, weights, x.dim, v.scratch, stream);
      }
    }
    for (Index feature = 0; feature < x.dim; feature += abreast<Rows>) {
      store_dots<Isa, Rows>(load_sums(v.scratch + feature * Rows * lanes),
                            {x.features + feature, x.feature_pitch});
    }
  }
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
