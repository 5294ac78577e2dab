// The scores of a block of rows against all the keys that it may see, and the two GEMMs around
// them. Gemm and Gqa differ in how they block the rows and in what they do between the GEMMs.
#pragma once

#include "fovea/gemm/eigen_gemm.hpp"
#include "fovea/problem/visible_tiles.hpp"
#include "fovea/product/load.hpp"
#include "fovea/softmax/modify.hpp"
#include "fovea/softmax/update.hpp"

namespace fovea::detail::FOVEA_ABI {

inline constexpr Index gemm_tile_keys = 512;

template <class Isa>
class ScoreMatrix {
 public:
  // A stretch of live blocks in one tile, and their first column.
  struct Piece {
    TileMask mask;
    Index column;

    Index column_of(Index key) const { return column + key - mask.keys.begin; }
  };

  struct Buffers {
    Arena arena;
    const Shape& shape;
    Index rows;

    // Blocks at the edges of the pinned tokens and of the window also hold hidden keys.
    Index pitch = skewed(shape.max_kv_len + 4 * key_block + max_lanes);
    float* scores = arena.take<float>(rows * pitch);
    float* queries = arena.take<float>(rows * padded(shape.key_dim));
    float* tile =
        arena.take<float>(tile_floats(gemm_tile_keys, max(shape.key_dim, shape.value_dim)));
    float* line = arena.take<float>(gemm_tile_keys + max_lanes);
    Piece* pieces = arena.take<Piece>(pitch / key_block);
    EigenGemm product{arena};
  };

  // scores = scale * Q K^T
  ScoreMatrix(const Problem& p, const Task& task, ReadLines read_k, Arena arena)
      : p_(p), task_(task), at_{arena, p.shape, task.rows.size()} {
    load_queries<Isa>(p, task, {0, task.rows.size()}, at_.queries, padded(p.shape.key_dim));
    for (VisibleTiles tiles(p, task); tiles.advance();) {
      const TileMask& mask = tiles.current();
      mask.for_each_stretch(mask.live, mask.keys, [&](const Range& keys) {
        add_piece({mask.origin, keys, mask.live, mask.full}, read_k);
      });
    }
  }

  Row query(Index i) const { return task_.row(i); }
  float* row(Index i) const { return at_.scores + i * at_.pitch; }
  Index columns() const { return columns_; }
  const Piece* begin() const { return at_.pieces; }
  const Piece* end() const { return at_.pieces + piece_count_; }

  // Also hides the row's padding.
  void add_bias(Index i) const {
    for (const Piece& piece : *this) {
      const Blocks biased = p_.relative_bias.given ? piece.mask.live : piece.mask.partial();
      piece.mask.for_each_stretch(biased, piece.mask.keys, [&](const Range& keys) {
        fill_bias<Isa>(p_, task_.sequence, {query(i)}, keys, 0, at_.line);
        bias_row<Isa>(row(i) + piece.column_of(keys.begin), at_.line, keys.size());
      });
    }
    fill_row<Isa>(row(i) + columns_, max_lanes, -infinity);
  }

  // The softmax of some whole vectors of one row, which is the row's first and last.
  template <class Math>
  void softmax(Index i, const Range& columns, const SoftmaxState& state) const {
    // One longer sum would lose precision. The maximum comes first, to hold for every piece.
    constexpr Index piece = 2048;
    if (!columns.empty())
      state.max[i] = reduce_row<Isa, Larger>(row(i) + columns.begin, columns.size());
    for (Index first = columns.begin; first < columns.end; first += piece)
      update_rows<Isa, Math>(state.slice({i, i + 1}),
                             KeysInLanes<Isa, 1>{row(i) + first, min(piece, columns.end - first)});
  }

  // Adds scores * V to the accumulators, once the scores have become weights.
  void pv(ReadLines read_v, const SoftmaxState& state) {
    for (Index i = 0; state.shrinks && i < state.rows; ++i)
      scale_row<Isa>(row(i), columns_, state.factor[i]);
    for (const Piece& piece : *this) {
      const FloatTile v = load(p_.v, read_v, piece.mask.keys, task_.values == Values::finite);
      at_.product.add({state.accumulators, state.pitch, 1},
                      {at_.scores + piece.column, at_.pitch, 1},
                      {v.data, v.key_step, v.feature_step}, state.rows, p_.shape.value_dim,
                      piece.mask.keys.size());
    }
  }

 private:
  void add_piece(const TileMask& mask, ReadLines read_k) {
    const Index dim = p_.shape.key_dim;
    const Index rows = task_.rows.size();
    const Index count = mask.keys.size();
    const FloatTile k = load(p_.k, read_k, mask.keys, false);
    for (Index i = 0; i < rows; ++i) fill_zero(row(i) + columns_, count + max_lanes);
    at_.product.add({at_.scores + columns_, at_.pitch, 1}, {at_.queries, padded(dim), 1},
                    {k.data, k.feature_step, k.key_step}, rows, count, dim);
    count_pairs(p_, rows, count);
    at_.pieces[piece_count_++] = {mask, columns_};
    columns_ += count;
  }

  FloatTile load(const Operand& x, ReadLines read, const Range& keys, bool finite_only) const {
    const FloatTile tile =
        tile_in(at_.tile, is_feature_major(x.values), gemm_tile_keys, x.values.extent.feature);
    load_tile<Isa>(x, read, task_.sequence.slots, task_.heads().begin / p_.group, keys, finite_only,
                   tile);
    return tile;
  }

  const Problem& p_;
  const Task& task_;
  Buffers at_;
  Index piece_count_ = 0, columns_ = 0;
};

}  // namespace fovea::detail::FOVEA_ABI
