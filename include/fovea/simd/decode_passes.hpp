// Decode's micro-kernels, which read the cache in place with its contiguous axis in the lanes.
//
// Two forms serve both products in both orientations:
//
//                  token- or head-major     feature-major
//   scores (K)     dot products             weighted sums
//   output (V)     weighted sums            dot products
#pragma once

#include <type_traits>

#include "fovea/simd/convert.hpp"
#include "fovea/simd/prefetch.hpp"
#include "fovea/simd/rows.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

// Keys come in blocks of this many, and lines are summed this many at a time.
inline constexpr Index decode_block = 16;

// Consecutive keys of a feature-major tensor: whole blocks.
struct Strip {
  const char* data;
  Index pitch_bytes, keys;
};

// One tile of K or V: either a pointer per key, or strips.
struct DecodeSource {
  const char* const* key_rows;
  Index head_bytes;  // from one head's row to the next
  const Strip* strips;
  Index strip_count;
  float* lane_sums;  // scratch for strips of V: a vector for each feature of four rows
};

// Rows are taken four at a time. Three are cheaper with a spare row than as two and one.
FOVEA_INLINE constexpr Index with_spare_row(Index rows) { return rows % 4 == 3 ? rows + 1 : rows; }

// scores[head][row][key] and features[head][row][feature], with room for a spare row per head.
// The K pass reads queries from `features` and gives `scores`; the V pass does the reverse.
// Dot products overwrite their result, and weighted sums add to it.
struct DecodeOperands {
  Index heads, rows, keys, dim;
  float* scores;
  float* features;
  Index feature_pitch;
};

// One serial sum, so that leaving hidden blocks out of a tile changes no rounding.
inline constexpr Index max_decode_keys = max_serial_sum;
inline constexpr Index decode_score_pitch = max_decode_keys + max_lanes;

using DecodePass = void (*)(const DecodeSource&, const DecodeOperands&, Prefetcher&);

template <class Isa, class T>
class DecodePasses {
 public:
  static void score(const DecodeSource& k, const DecodeOperands& x, Prefetcher& ahead) {
    for_each_row_group(
        x, [&](auto rows, const DecodeOperands& group, Index first_row) FOVEA_INLINE_LAMBDA {
          Stream stream{first_row == 0 ? &ahead : nullptr};
          if constexpr (is_plain) {
            if (k.strip_count > 0) return score_strips<rows>(k, group, stream);
          }
          score_rows<rows>(k, group, stream);
        });
  }

  static void mix(const DecodeSource& v, const DecodeOperands& x, Prefetcher& ahead) {
    for_each_row_group(
        x, [&](auto rows, const DecodeOperands& group, Index first_row) FOVEA_INLINE_LAMBDA {
          Stream stream{first_row == 0 ? &ahead : nullptr};
          if constexpr (is_plain) {
            if (v.strip_count > 0) return mix_strips<rows>(v, group, stream);
          }
          mix_rows<rows>(v, group, stream);
        });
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

  struct Matrix {
    float* data;
    Index pitch;
  };

  // Prefetches as many bytes as the loops read. Later groups of rows find them in the cache.
  using Stream = PrefetchStream;

  FOVEA_INLINE static Index whole_steps(Index count) { return round_up(count, Format::step); }
  FOVEA_INLINE static constexpr Index bytes(Index count) {
    return count * Format::step_bytes / Format::step;
  }

  // In what `visit` gets, `rows` is the distance in rows from one head to the next.
  template <class Visit>
  FOVEA_INLINE static void for_each_row_group(const DecodeOperands& x, const Visit& visit) {
    const auto from = [&](Index row) FOVEA_INLINE_LAMBDA {
      return DecodeOperands{x.heads,
                            with_spare_row(x.rows),
                            x.keys,
                            x.dim,
                            x.scores + row * decode_score_pitch,
                            x.features + row * x.feature_pitch,
                            x.feature_pitch};
    };
    Index row = 0;
    for (; row + 3 <= x.rows; row += 4) visit(std::integral_constant<int, 4>{}, from(row), row);
    if (x.rows - row == 2) visit(std::integral_constant<int, 2>{}, from(row), row);
    if (x.rows - row == 1) visit(std::integral_constant<int, 1>{}, from(row), row);
  }

  // sums[row][line] += line_at(line) * factors[row], lane by lane, over `length` elements.
  template <int Rows, class LineAt>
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

  template <int Rows>
  FOVEA_INLINE static void store_dots(const Dots& sums, const Matrix to) {
    constexpr int count = abreast<Rows>;
    float dots[max_lanes];
    store_sums<Isa>(dots, sums);
    FOVEA_UNROLL
    for (int r = 0; r < Rows; ++r)
      copy_bytes(to.data + r * to.pitch, dots + r * count, Index{4} * count);
  }

  // out[row][column] += sum over `count` lines of weights[row][line] * line_at(line)[column].
  // Takes `Width` vectors of columns at a time, then halves it for what is left. The columns are a
  // multiple of `Multiple`.
  template <int Rows, int Width, int Multiple, class LineAt>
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

  // Heads are the inner loop, so that a token-major cache is read in the order of its addresses.
  template <class Visit>
  FOVEA_INLINE static void for_each_block(const DecodeSource source, const DecodeOperands x,
                                          Stream& stream, const Visit& visit) {
    for (Index key = 0; key < x.keys; key += decode_block) {
      const char* const* const keys = source.key_rows + key;
      for (Index head = 0; head < x.heads; ++head) {
        const Index offset = head * source.head_bytes;
        stream.begin(decode_block * bytes(x.dim), keys[0] + offset);
        visit([=](Index i) FOVEA_INLINE_LAMBDA { return keys[i] + offset; },
              Matrix{x.scores + head * x.rows * decode_score_pitch + key, decode_score_pitch},
              Matrix{x.features + head * x.rows * x.feature_pitch, x.feature_pitch});
      }
    }
  }

  template <int Rows>
  FOVEA_NOINLINE static void score_rows(const DecodeSource& k, const DecodeOperands& x,
                                        Stream stream) {
    const Index length = whole_steps(x.dim);
    for_each_block(k, x, stream,
                   [&](const auto key_at, const Matrix scores, const Matrix queries)
                       FOVEA_INLINE_LAMBDA {
                         for (Index key = 0; key < decode_block; key += abreast<Rows>) {
                           Dots sums = Dots::filled(0);
                           add_products<Rows>(
                               sums, [&](int i) FOVEA_INLINE_LAMBDA { return key_at(key + i); },
                               length, queries, stream);
                           store_dots<Rows>(sums, {scores.data + key, scores.pitch});
                         }
                       });
  }

  template <int Rows>
  FOVEA_NOINLINE static void mix_rows(const DecodeSource& v, const DecodeOperands& x,
                                      Stream stream) {
    const Index length = whole_steps(x.dim);
    for_each_block(v, x, stream,
                   [&](const auto key_at, const Matrix weights, const Matrix out)
                       FOVEA_INLINE_LAMBDA {
                         add_weighted<Rows, widest<Rows>, Format::step>(
                             key_at, decode_block, weights, out, 0, length, stream);
                       });
  }

  template <int Rows>
  FOVEA_NOINLINE static void score_strips(const DecodeSource k, const DecodeOperands x,
                                          Stream stream) {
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
                                          float* lane_sums, Stream& stream) {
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
                                     Index dim, float* lane_sums, Stream& stream) {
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
                                        Stream stream) {
    fill_zero(v.lane_sums, round_up(x.dim, abreast<Rows>) * Rows * lanes);
    float* weights = x.scores;
    for (const Strip* next = v.strips; next != v.strips + v.strip_count; weights += next++->keys) {
      if (next->keys > decode_block) {
        mix_long_strip<Rows>(*next, weights, x.dim, v.lane_sums, stream);
      } else {
        mix_block<Rows>(next->data, next->pitch_bytes, weights, x.dim, v.lane_sums, stream);
      }
    }
    for (Index feature = 0; feature < x.dim; feature += abreast<Rows>) {
      store_dots<Rows>(load_sums(v.lane_sums + feature * Rows * lanes),
                       {x.features + feature, x.feature_pitch});
    }
  }
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
