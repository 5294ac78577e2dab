// The scores of a block of rows against all the keys that it may see, and the two GEMMs around
// them. Gemm and Gqa differ in how they block the rows and in what they do between the GEMMs.
#pragma once

#include "fovea/kernels/bias.hpp"
#include "fovea/kernels/eigen_product.hpp"
#include "fovea/kernels/loading.hpp"
#include "fovea/kernels/state.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

template <class Isa>
class ScoreMatrix {
 public:
  static constexpr Index max_rows = 128;

  // A stretch of live blocks in one tile, and their first column.
  struct Piece {
    Cover cover;
    Index column;

    Blocks partial() const { return blocks_touching(cover.origin, cover.keys) & cover.partial(); }
    Index column_of(Index key) const { return column + key - cover.keys.begin; }
  };

  struct Buffers {
    Buffers(Arena& arena, const Shape& shape)
        // Blocks at the edges of the pinned tokens and of the window also hold hidden keys.
        : pitch(skewed(shape.max_kv_len + 4 * key_block + max_lanes)),
          scores(arena.take<float>(state_rows(shape) * pitch)),
          queries(arena.take<float>(state_rows(shape) * padded(shape.key_dim))),
          tile(arena.take<float>(tile_floats(max_tile_keys, max(shape.key_dim, shape.value_dim)))),
          line(arena.take<float>(max_tile_keys + max_lanes)),
          pieces(arena.take<Piece>(pitch / key_block)),
          product(arena) {}

    Index pitch;
    float *scores, *queries, *tile, *line;
    Piece* pieces;
    EigenProduct product;
  };

  static Index state_rows(const Shape& shape) { return min(rows_per_head(shape), max_rows); }
  static Index scratch_bytes(const Shape& shape) { return bytes_for<Buffers>(shape); }

  template <class K, class V>
  static Formats formats(const Problem& p) {
    return tile_readers<Isa, K, V>(p);
  }

  // scores = alpha * Q K^T
  ScoreMatrix(const Problem& p, const Formats& formats, const Task& task, Arena& arena, float alpha)
      : p_(p), formats_(formats), task_(task), at_(arena, p.shape) {
    const Index dim = p.shape.key_dim;
    const Index rows = task.rows.size();
    for (Index i = 0; i < rows; ++i) {
      load_query<Isa>(p, task.sequence, head(i), token(i), 1, at_.queries + i * padded(dim));
    }
    for_each_tile(p, task, max_tile_keys, [&](Index origin, const Range& keys) {
      const Cover cover =
          cover_of(p, task.sequence, task.heads(), task.tokens(task.rows), origin, keys);
      cover.for_each_stretch(cover.live, cover.keys, [&](const Range& stretch) {
        add_piece({origin, stretch, cover.live, cover.full}, alpha);
      });
    });
  }

  Index head(Index i) const { return task_.head(task_.groups.begin, task_.rows.begin + i); }
  Index token(Index i) const { return task_.token(task_.rows.begin + i); }
  float* row(Index i) const { return at_.scores + i * at_.pitch; }
  Index columns() const { return columns_; }
  const Piece* begin() const { return at_.pieces; }
  const Piece* end() const { return at_.pieces + piece_count_; }

  // Also hides the row's padding.
  void add_bias(Index i) const {
    for (const Piece& piece : *this) {
      piece.cover.for_each_stretch(piece.partial(), piece.cover.keys, [&](const Range& keys) {
        fill_bias<Isa>(p_, task_.sequence, head(i), token(i), keys, 0, at_.line);
        bias_row<Isa>(row(i) + piece.column_of(keys.begin), at_.line, keys.size());
      });
    }
    fill_row<Isa>(row(i) + columns_, max_lanes, -infinity);
  }

  // Adds scores * V to the state's values, once the scores have become weights.
  void mix(const State& state) {
    const Index dim = p_.shape.value_dim;
    for (const Piece& piece : *this) {
      const Index count = piece.cover.keys.size();
      const Tile v = load(p_.v, formats_.read_v, piece.cover.keys);
      if (piece.partial() != 0 && !all_finite<Isa>(v, count, dim))
        take_out_non_finite(piece, v, state);
      at_.product.add({state.values, state.pitch, 1}, 1, {at_.scores + piece.column, at_.pitch, 1},
                      {v.data, v.key_step, v.feature_step}, state.rows, dim, count);
    }
  }

 private:
  void add_piece(const Cover& cover, float alpha) {
    const Index dim = p_.shape.key_dim;
    const Index rows = task_.rows.size();
    const Index count = cover.keys.size();
    const Tile k = load(p_.k, formats_.read_k, cover.keys);
    for (Index i = 0; i < rows; ++i) fill_zero(row(i) + columns_, count + max_lanes);
    at_.product.add({at_.scores + columns_, at_.pitch, 1}, alpha, {at_.queries, padded(dim), 1},
                    {k.data, k.feature_step, k.key_step}, rows, count, dim);
    count_pairs(p_, rows, count);
    at_.pieces[piece_count_++] = {cover, columns_};
    columns_ += count;
  }

  Tile load(const Operand& x, ReadLines read, const Range& keys) const {
    const Tile tile = tile_for(x.values, max_tile_keys, at_.tile);
    load_tile<Isa>(x, read, task_.sequence.slots, task_.heads().begin / p_.group, keys, tile);
    return tile;
  }

  // In the GEMM, 0 * NaN would carry a hidden value into a row. So add each such value to the rows
  // that see it, and leave a zero in the tile.
  void take_out_non_finite(const Piece& piece, const Tile& v, const State& state) const {
    const Index dim = p_.shape.value_dim;
    const Index count = piece.cover.keys.size();
    for (Index i = 0; i < state.rows; ++i) {
      fill_bias<Isa>(p_, task_.sequence, head(i), token(i), piece.cover.keys, 0, at_.line);
      for (Index key = 0; key < count; ++key) {
        for (Index d = 0; d < dim && at_.line[key] != -infinity; ++d) {
          if (!is_finite(v.at(key, d)))
            state.row(i)[d] += row(i)[piece.column + key] * v.at(key, d);
        }
      }
    }
    for (Index key = 0; key < count; ++key) {
      for (Index d = 0; d < dim; ++d) {
        if (!is_finite(v.at(key, d))) v.at(key, d) = 0;
      }
    }
  }

  const Problem& p_;
  const Formats& formats_;
  const Task& task_;
  Buffers at_;
  Index piece_count_ = 0;
  Index columns_ = 0;
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
