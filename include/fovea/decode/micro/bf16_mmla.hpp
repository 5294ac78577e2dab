// Decode's products on bf16 matrix instructions, which multiply two rows by two keys or two
// features. A sum holds (row 0, item 0), (row 0, item 1), (row 1, item 0) and (row 1, item 1).
#pragma once

#include "fovea/decode/operands.hpp"
#include "fovea/product/dots.hpp"

namespace fovea::detail::FOVEA_ABI {

// Sums are [pair of rows][Items pairs]. A last odd row is paired with itself.
template <class Isa, int Rows, int Items>
struct RowPairs {
  using Vec = VecOf<Isa>;
  static constexpr int count = (Rows + 1) / 2;
  using Sums = Vectors<Isa, count * Items>;

  // The low or the high halves of a vector of each row.
  FOVEA_INLINE static Vec load(const float* x, Index pitch, int pair, int high) {
    return Isa::template zip<8>(high, Isa::load(x + 2 * pair * pitch),
                                Isa::load(x + min(2 * pair + 1, Rows - 1) * pitch));
  }

  FOVEA_INLINE static void store(const Sums& sums, float* to, Index pitch) {
    FOVEA_UNROLLED (r, Rows) {
      FOVEA_UNROLLED (v, Items / 2) {
        const int first = r / 2 * Items + 2 * v;
        Isa::store(to + r * pitch + 4 * v,
                   Isa::template zip<8>(r % 2, sums[first], sums[first + 1]));
      }
    }
  }

  // to[vector][half][pair]
  FOVEA_INLINE static float* pair_up(const float* x, Index pitch, Index floats, float* to) {
    for (Index i = 0; i < floats; i += 4) {
      FOVEA_UNROLL
      for (int j = 0; j < 2 * count; ++j, to += 4)
        Isa::store(to, load(x + i, pitch, j % count, j / count));
    }
    return to;
  }

  // For a vector of each of 2 * Items keys, and a vector of the paired queries.
  template <class KeyPairs>
  FOVEA_INLINE static void add_scores(Sums& sums, int high, const float* queries,
                                      const KeyPairs& key_pairs) {
    const auto q = Vectors<Isa, count>::of(
        [&](int r) FOVEA_LAMBDA { return Isa::load(queries + 4 * (high * count + r)); });
    FOVEA_UNROLLED (k, Items) {
      const Vec keys = key_pairs(k);
      FOVEA_UNROLLED (r, count)
        sums[r * Items + k] = Isa::matrix_bf16(q[r], keys, sums[r * Items + k]);
    }
  }
};

// 16 bytes of each of eight keys.
template <class Isa>
FOVEA_INLINE Vectors<Isa, 8> load_key_pairs(const Index* keys, const char* data) {
  return Vectors<Isa, 8>::of([&](int i) FOVEA_LAMBDA {
    const Index* const two = keys + i % 4 * 2;
    return Isa::template zip<8>(i / 4, Isa::load_quads(two, 1, data),
                                Isa::load_quads(two + 1, 1, data));
  });
}

template <class Isa>
struct Bf16MmlaQk : Product<4, 8> {
  using F = Format<DType::bf16>;
  static constexpr const char* name = "bf16_mmla";

  // As bf16, in order.
  static void pack_queries(const Queries& q, Index dim, float scale) {
    *q.factors = Bf16Words<Isa>::held(scale);
    scale_row<Isa>(q.data, dim, 1 / *q.factors);
    F::template encode<Isa>(q.data, padded(dim), reinterpret_cast<bf16*>(q.data), {});
  }

  template <int Rows>
  static void multiply(const PieceOperands& operands, Prefetcher& ahead) {
    using Pairs = RowPairs<Isa, Rows, 4>;
    const PieceOperands x = operands;  // a copy that the stores cannot alias
    float queries[2 * max_head_dim];
    const float* const end = Pairs::pair_up(x.features, query_pitch, padded(x.dim) / 2, queries);
    auto next = look_ahead<Isa, F, 8 * max_lanes>(ahead);
    for (Index key = 0; key < x.count; key += 8) {
      // Each half of a vector has sums of its own, for the latency.
      typename Pairs::Sums sums[] = {Pairs::Sums::filled(0), Pairs::Sums::filled(0)};
      const char* data = x.data;
      for (const float* q = queries; q != end;) {
        next.fetch();
        FOVEA_UNROLL
        for (int v = 0; v < 2; ++v, q += 8 * Pairs::count, data += 16) {
          const auto pairs = load_key_pairs<Isa>(x.keys + key, data);
          FOVEA_UNROLLED (high, 2)
            Pairs::add_scores(sums[high], high, q,
                              [&](int k) FOVEA_LAMBDA { return pairs[4 * high + k]; });
          hold_back_loads<Isa>();
        }
      }
      Pairs::store(Pairs::Sums::of([&](int i) FOVEA_LAMBDA { return sums[0][i] + sums[1][i]; }),
                   x.scores + key, score_pitch);
    }
  }
};

template <class Isa>
struct Bf16MmlaPv : Product<4, max_lanes> {
  using F = Format<DType::bf16>;
  using Vec = VecOf<Isa>;
  static constexpr const char* name = "bf16_mmla";

  // Of each eight keys, word i holds keys i and i + 4.
  static bool pack_weights(float* weights, Index count, float* /*rest*/) {
    for (Index i = 0; i < count; i += 8)
      Isa::store(weights + i, Isa::join_bf16(Isa::load(weights + i), Isa::load(weights + i + 4)));
    return false;
  }

  template <int Rows>
  static void multiply(const PieceOperands& operands, Prefetcher& ahead) {
    using Pairs = RowPairs<Isa, Rows, max_lanes / 2>;
    const PieceOperands x = operands;  // a copy that the stores cannot alias
    float weights[2 * piece_keys];
    for (Index key = 0; key < x.count; key += 8)
      Pairs::pair_up(x.scores + key, score_pitch, 4, weights + key * Pairs::count);
    auto next = look_ahead<Isa, F, 8 * max_lanes>(ahead);
    for (Index first = 0; first < x.dim; first += max_lanes) {
      const char* const data = x.data + bytes_in<F>(first);
      // The sums go on from the accumulators, so that the size of a piece changes no bit.
      auto sums = Pairs::Sums::of([&](int i) FOVEA_LAMBDA {
        return Pairs::load(x.features + first + i % 8 / 2 * 4, x.pitch, i / 8, i % 2);
      });
      for (Index key = 0; key < x.count; key += 8) {
        next.fetch();
        FOVEA_UNROLLED (high, 2)
          add_keys<Pairs::count>(sums, x.keys + key + 2 * high, data,
                                 weights + (key + 4 * high) * Pairs::count);
      }
      Pairs::store(sums, x.features + first, x.pitch);
    }
  }

 private:
  // Keys 0, 4, 1 and 5.
  template <int Pairs>
  FOVEA_INLINE static void add_keys(Vectors<Isa, 8 * Pairs>& sums, const Index* keys,
                                    const char* data, const float* weights) {
    const auto w =
        Vectors<Isa, Pairs>::of([&](int r) FOVEA_LAMBDA { return Isa::load(weights + 4 * r); });
    FOVEA_UNROLLED (v, 2) {
      const auto row = [&](int j)
                           FOVEA_LAMBDA { return Isa::load_quads(keys + j, 1, data + 16 * v); };
      FOVEA_UNROLLED (i, 4) {
        const Vec two = Isa::template zip<4>(i % 2, Isa::template zip<2>(i / 2, row(0), row(4)),
                                             Isa::template zip<2>(i / 2, row(1), row(5)));
        FOVEA_UNROLLED (r, Pairs)
          sums[8 * r + 4 * v + i] = Isa::matrix_bf16(w[r], two, sums[8 * r + 4 * v + i]);
      }
      hold_back_loads<Isa>();
    }
  }
};

}  // namespace fovea::detail::FOVEA_ABI
