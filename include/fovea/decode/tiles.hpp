// Decode's operands for one task: a few rows each of one or more KV heads, and the tile in hand.
#pragma once

#include "fovea/decode/read_ahead.hpp"
#include "fovea/decode/token_scales.hpp"
#include "fovea/decode/widen.hpp"
#include "fovea/problem/visible_tiles.hpp"
#include "fovea/softmax/bias.hpp"

namespace fovea::detail::FOVEA_ABI {

inline bool is_transposed(const Problem& p) {
  return is_feature_major(p.k.values) || is_feature_major(p.v.values);
}

struct DecodeMethod : Method<PieceOperands> {
  PreparePiece prepare;
};

template <class Isa>
class DecodeTiles {
 public:
  struct Buffers {
    Arena arena;
    const Shape& shape;
    Index rows;

    float* queries = arena.take<float>(rows * query_pitch);
    float* query_factors = arena.take<float>(rows);
    float* query_sums = arena.take<float>(rows);
    float* block_sums = arena.take<float>(rows * max_blocks_in_row);
    float* scores = arena.take<float>(rows * score_pitch);
    float* rest = arena.take<float>(Isa::has_f16_fmas ? rows * score_pitch : 0);
    bool* unseen = arena.take<bool>(max_tile_keys);
    char* scratch = arena.take<char>(piece_scratch_bytes);
    LiveKeys live{arena}, upcoming{arena};
    Prefetcher ahead{arena};
    typename Pieces<Isa>::Buffers k{arena, shape.key_dim}, v{arena, shape.value_dim};
    WidePiece wide{arena, max(shape.key_dim, shape.value_dim)};
  };

  DecodeTiles(const Problem& p, const Task& task, const DecodeMethod& k, const DecodeMethod& v,
              Arena arena)
      : p_(p), task_(task), qk_(k), pv_(v), at_{arena, p.shape, task.row_count()} {
    prepare_queries();
  }

  FOVEA_NOINLINE void load(const VisibleTiles& tiles) {
    tile_ = tiles.current();
    const Values values = tiles.task().values;
    pass_ = {tile_.live, 0, pass_.size};
    at_.live.locate(tile_, task_.sequence);
    k_.point_at(at_.live, qk_.any_size, {});
    filter_ = {values == Values::seen ? find_unseen() : nullptr,
               values == Values::finite ? pv_.read : nullptr};
    if (p_.v.values.given) v_.point_at(at_.live, pv_.any_size, filter_);
    count_pairs(p_, task_.row_count(), keys_in(tile_.live));
    read_ahead_.queue(at_.live, tile_.live, tiles.upcoming());
  }

  // Moves to the tile's next pass that some row may see. Returns whether there is one.
  FOVEA_INLINE bool advance() { return pass_.advance(); }

  TileMask mask() const { return {tile_.origin, tile_.keys, pass_.blocks, tile_.full}; }

  FOVEA_INLINE RowScores qk() {
    const RowScores scores{at_.scores, task_.row_count(), pass_.keys.size()};
    multiply(
        k_, qk_, at_.queries, query_pitch, [&](const PieceOperands& x, Index row) FOVEA_LAMBDA {
          if (k_format_.has_offsets)
            add_key_offsets<Isa>(x, at_.wide.offsets, at_.block_sums + row * max_blocks_in_row);
        });
    for (Index i = 0; qk_.pack_queries != nullptr && i < scores.rows; ++i) {
      if (at_.query_factors[i] != 1)
        scale_row<Isa>(scores.row(i), scores.keys, at_.query_factors[i]);
    }
    if (p_.k.scales.given)
      scale_scores<Isa>(p_.k, task_, at_.live, pass_.keys, scores, at_.query_sums);
    return scores;
  }

  FOVEA_INLINE void pv(const RowScores& weights, float* accumulators) {
    if (p_.v.scales.given)
      scale_weights<Isa>(p_.v, task_, at_.live, pass_.keys, weights, filter_, accumulators);
    for (Index i = 0; v_format_.unit != 1 && i < weights.rows; ++i)
      scale_row<Isa>(weights.row(i), weights.keys, v_format_.unit);
    weigh(weights, accumulators);
  }

 private:
  const bool* find_unseen() const {
    fill_zero(at_.unseen, max_tile_keys);
    for_each_unseen<Isa>(p_, task_, tile_, {0, task_.sequence.key_count}, [&](Index key) {
      at_.unseen[tile_.live_before(key) + (key - tile_.origin) % key_block] = true;
    });
    return at_.unseen;
  }

  // Weights that were too small to pack go in later rounds, with the accumulators scaled alike.
  FOVEA_INLINE void weigh(const RowScores& weights, float* accumulators) {
    const Index pitch = padded(p_.shape.value_dim);
    for (int round = 0;; ++round) {
      bool more = false;
      for (Index i = 0; pv_.pack_weights != nullptr && i < weights.rows; ++i)
        more |= pv_.pack_weights(weights.row(i), weights.keys, at_.rest + i * score_pitch);
      multiply(v_, pv_, accumulators, pitch, [&](const PieceOperands& x, Index) FOVEA_LAMBDA {
        if (v_format_.has_offsets) add_value_offsets<Isa>(x, at_.wide.offsets);
      });
      if (!Isa::has_f16_fmas || !more || round == 3) {
        for (; round > 0; --round)
          scale_row<Isa>(accumulators, weights.rows * pitch, 1 / rest_gain);
        return;
      }
      scale_row<Isa>(accumulators, weights.rows * pitch, rest_gain);
      for (Index i = 0; i < weights.rows; ++i)
        copy_bytes(weights.row(i), at_.rest + i * score_pitch, 4 * weights.keys);
    }
  }

  bool rounds(const Operand& x) const {
    return p_.precision == Precision::fast && info_of(x.values.dtype).has_codes;
  }

  // Of a piece, and of a pass that is not transposed: K and V then stream together and stay in L1.
  Index most_blocks() const {
    const Tensor& k = p_.k.values;
    // A piece of V cannot shrink to fit all its heads. Byte dots take four vectors of keys.
    if (rounds(p_.v) && is_token_major(p_.v.values) && task_.rows.size() <= 8)
      return clamp(Isa::lanes / 4, 2, 4);
    const Index rows = task_.rows.size();
    const Index bytes = rows == 1 ? Isa::Tuning::lone_row_pass_bytes
                                  : Isa::Tuning::decode_pass_bytes * ceil_div(rows, 4);
    const Index fit = bytes / bytes_of(k_format_.read_as, k.extent.feature);
    return fit >= piece_keys ? 4 : fit >= 2 * key_block ? 2 : 1;
  }

  FOVEA_NOINLINE void prepare_queries() const {
    const Index dim = p_.shape.key_dim;
    load_queries<Isa>(p_, task_, {0, task_.row_count()}, at_.queries, query_pitch);
    for (Index i = 0; i < task_.row_count(); ++i) {
      float* const query = at_.queries + i * query_pitch;
      at_.query_sums[i] = p_.k.zero_points.given ? reduce_row<Isa, Add>(query, dim) : 0;
      for (Index b = 0; k_format_.has_offsets && b * quant_block < dim; ++b)
        at_.block_sums[i * max_blocks_in_row + b] =
            reduce_row<Isa, Add>(query + b * quant_block, quant_block);
      if (k_format_.unit != 1) scale_row<Isa>(query, dim, k_format_.unit);
      at_.query_factors[i] = 1;
      if (qk_.pack_queries != nullptr)
        qk_.pack_queries({query, 1, at_.query_factors + i}, dim, p_.scale);
    }
  }

  // A piece at a time, and in it four rows at a time. The later ones find it in the CPU's caches.
  // A prepared piece then goes to finish(operands, row) for each row.
  template <class Finish>
  FOVEA_INLINE void multiply(const Pieces<Isa>& tile, const DecodeMethod& method, float* features,
                             Index pitch, const Finish& finish) {
    const Index rows = task_.rows.size();
    tile.for_each_piece(at_.live, pass_, [&](const Piece& piece) FOVEA_LAMBDA {
      for (Index head = piece.heads.begin; head < piece.heads.end; ++head) {
        PieceOperands x;
        tile.point(x, at_.live, piece, head);
        if (method.prepare != nullptr)
          method.prepare(x, tile.lines.by_feature, at_.wide, at_.ahead);
        if (method.any_size) x.count = min(x.count, (at_.live.used() - piece.keys.begin + 3) & -4);
        x.pitch = pitch;
        x.scratch = at_.scratch;
        const auto from_row = [&](Index row) FOVEA_LAMBDA -> const PieceOperands& {
          x.scores = at_.scores + row * score_pitch + (piece.keys.begin - pass_.keys.begin);
          x.features = features + row * pitch + piece.features.begin;
          return x;
        };
        const Index first = (head - task_.groups.begin) * rows, end = first + rows;
        for (Index row = first; row < end; row += 4)
          method.multiply[min(end - row, 4) - 1](from_row(row), at_.ahead);
        for (Index row = first; method.prepare != nullptr && row < end; ++row)
          finish(from_row(row), row);
      }
    });
  }

  const Problem& p_;
  const Task& task_;
  DecodeMethod qk_, pv_;
  const FormatRow &k_format_ = info_of(p_.k.values.dtype), &v_format_ = info_of(p_.v.values.dtype);
  Buffers at_;
  // A transposed tensor is read a line of the pass at a time, and short lines stream badly.
  Parts pass_{0, 0, is_transposed(p_) ? max_tile_keys / key_block : most_blocks()};
  // A piece's size changes no bit unless weights are rounded, or offsets summed.
  Pieces<Isa> k_{p_.k.values, task_, 1, most_blocks(), at_.k};
  Pieces<Isa> v_{p_.v.values, task_, rounds(p_.v) || v_format_.has_offsets ? 4 : 1, most_blocks(),
                 at_.v};
  ReadAhead<Isa> read_ahead_{p_, task_, k_, v_, pass_.size, at_.upcoming, at_.ahead};
  TileMask tile_{};
  Filter filter_{};
};

}  // namespace fovea::detail::FOVEA_ABI
