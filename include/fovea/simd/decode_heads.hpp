// Decode's passes for one or two rows a head, where only memory binds. They read several heads of a
// head-major tensor side by side, and leave prefetching to the hardware, which runs ahead of each:
// that is much faster than any one stream. They add in the same order as DecodePasses.
#pragma once

#include "fovea/simd/convert.hpp"
#include "fovea/simd/decode_blocks.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

inline constexpr Index most_streamed_rows = 2;
inline constexpr int streamed_heads = 4;  // eight were slower

template <class Isa, class T>
class HeadStreams {
 public:
  static void score(const DecodeSource& k, const DecodeOperands& x, Prefetcher& /*ahead*/) {
    (x.rows == 1 ? score_heads<1> : score_heads<2>)(k, x);
  }

  static void mix(const DecodeSource& v, const DecodeOperands& x, Prefetcher& /*ahead*/) {
    for (Index first = 0; first < x.heads; first += streamed_heads)
      (x.rows == 1 ? mix_heads<1> : mix_heads<2>)(v, x, first,
                                                  min(first + streamed_heads, x.heads));
  }

 private:
  using Vec = VecOf<Isa>;
  static constexpr int lanes = Isa::lanes;

  FOVEA_INLINE static const T* row_of(const DecodeSource& source, Index head, Index key) {
    return reinterpret_cast<const T*>(source.key_rows[key] + head * source.head_bytes);
  }

  template <int Rows>
  FOVEA_NOINLINE static void score_heads(const DecodeSource k, const DecodeOperands x) {
    constexpr int keys = Isa::decode_sums / Rows / streamed_heads;
    for (Index first = 0; first < x.heads; first += streamed_heads) {
      for (Index key = 0; key < x.keys; key += keys) {
        // Past the last head, repeat it.
        const auto head = [&](int h) FOVEA_INLINE_LAMBDA { return min(first + h, x.heads - 1); };
        auto sums = Vectors<Isa, Isa::decode_sums>::filled(0);  // [head][row][key]
        for (Index i = 0; i < x.dim; i += lanes) {
          FOVEA_UNROLL
          for (int s = 0; s < Isa::decode_sums; ++s) {
            const Index h = head(s / keys / Rows);
            const float* const query = x.features + (h * Rows + s / keys % Rows) * x.feature_pitch;
            sums[s] = Isa::fma(Isa::load(row_of(k, h, key + s % keys) + i), Isa::load(query + i),
                               sums[s]);
          }
        }
        float dots[max_lanes];
        store_sums<Isa>(dots, sums);
        FOVEA_UNROLL
        for (int line = 0; line < streamed_heads * Rows; ++line) {
          copy_bytes(x.scores + (head(line / Rows) * Rows + line % Rows) * decode_score_pitch + key,
                     dots + line * keys, 4 * keys);
        }
      }
    }
  }

  template <int Rows>
  FOVEA_NOINLINE static void mix_heads(const DecodeSource v, const DecodeOperands x, Index first,
                                       Index end) {
    constexpr int keys = 2;
    for (Index key = 0; key < x.keys; key += keys) {
      for (Index head = first; head < end; ++head) {
        Vectors<Isa, Rows * keys> weights;
        const T* values[keys];
        FOVEA_UNROLL
        for (int j = 0; j < Rows * keys; ++j) {
          weights[j] =
              Isa::splat(x.scores[(head * Rows + j / keys) * decode_score_pitch + key + j % keys]);
          values[j % keys] = row_of(v, head, key + j % keys);
        }
        for (Index i = 0; i < x.dim; i += lanes) {
          Vectors<Isa, keys> value;
          FOVEA_UNROLL
          for (int j = 0; j < keys; ++j) value[j] = Isa::load(values[j] + i);
          FOVEA_UNROLL
          for (int r = 0; r < Rows; ++r) {
            float* const at = x.features + (head * Rows + r) * x.feature_pitch + i;
            Vec sum = Isa::load(at);
            FOVEA_UNROLL
            for (int j = 0; j < keys; ++j) sum = Isa::fma(value[j], weights[r * keys + j], sum);
            Isa::store(at, sum);
          }
        }
      }
    }
  }
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
