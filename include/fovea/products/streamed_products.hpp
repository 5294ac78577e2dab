// Decode's operands for one task: a few rows each of one or more KV heads, and the tile in hand.
#pragma once

#include "fovea/problem/visible_tiles.hpp"
#include "fovea/products/token_scales.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

template <class Isa>
class StreamedProducts {
 public:
  static constexpr Index most_rows = Isa::Tuning::decode_task_rows;

  struct Buffers {
    Buffers(Arena& arena, const Shape& shape, Index rows)
        : queries(arena.take<float>(rows * query_pitch)),
          query_sums(arena.take<float>(rows)),
          scores(arena.take<float>(rows * score_pitch)),
          scratch(arena.take<float>(streamed_scratch_floats(shape.value_dim))),
          live(arena),
          upcoming(arena),
          ahead(arena),
          k(arena, shape.key_dim),
          v(arena, shape.value_dim) {}

    float *queries, *query_sums, *scores, *scratch;
    LiveKeys live, upcoming;
    Prefetcher ahead;
    typename StreamedTile<Isa>::Buffers k, v;
  };

  StreamedProducts(const Problem& p, const Task& task, const Product<StreamOperands>& qk,
                   const Product<StreamOperands>& pv, ReadLines read_v, Arena arena)
      : p_(p),
        task_(task),
        qk_(qk),
        pv_(pv),
        at_(arena, p.shape, task.row_count()),
        k_(p.k.values, task, nullptr, at_.k),
        v_(p.v.values, task, read_v, at_.v),
        latent_(starts_with(p.k, p.v)) {
    load_queries();
  }

  FOVEA_INLINE void load(const VisibleTiles& tiles, bool finite_values) {
    if (tiles.current().origin == upcoming_origin_) {
      const LiveKeys spare = at_.live;
      at_.live = at_.upcoming;
      at_.upcoming = spare;
    } else {
      at_.live.locate(tiles.current(), task_.sequence);
    }
    finite_values_ = finite_values;
    k_.point_at(at_.live, false);
    v_.point_at(at_.live, finite_values);
    count_pairs(p_, task_.row_count(), at_.live.count());
    look_ahead(tiles.upcoming());
  }

  FOVEA_INLINE RowScores qk() {
    const RowScores scores{at_.scores, task_.row_count(), at_.live.count(), score_pitch};
    multiply<false>(at_.queries, nullptr);
    if (p_.k.scales.given) scale_scores(scores);
    return scores;
  }

  FOVEA_INLINE void pv(const RowScores& weights, const float* rescale, float* accumulators) {
    float offsets[most_rows];
    if (p_.v.scales.given) scale_weights(weights, offsets);
    // A product may read a whole piece's weights.
    for (Index row = 0; row < weights.rows && weights.keys != task_.splits.tile_keys; ++row)
      fill_row<Isa>(weights.row(row) + weights.keys, piece_keys - key_block, 0);
    multiply<true>(accumulators, rescale);
    const Index dim = p_.shape.value_dim;
    for (Index row = 0; p_.v.zero_points.given && row < weights.rows; ++row)
      dequantize_row<Isa>(accumulators + row * padded(dim), dim, {1, offsets[row]});
  }

 private:
  static constexpr Index no_origin = INT64_MIN;

  FOVEA_NOINLINE void load_queries() const {
    const Index dim = p_.shape.key_dim;
    RowCursor row(task_, 0);
    for (Index i = 0; i < task_.row_count(); ++i, row.advance()) {
      float* const query = at_.queries + i * query_pitch;
      load_query<Isa>(p_, task_.sequence, row.head(), row.token(), query);
      VecOf<Isa> sum = Isa::splat(0);
      for (Index d = 0; p_.k.zero_points.given && d < dim; d += Isa::lanes)
        sum = sum + Isa::load(query + d);
      at_.query_sums[i] = reduce<Isa, Add>(sum);
      if (qk_.pack_queries != nullptr) qk_.pack_queries({query, 1, nullptr}, dim, p_.scale);
    }
  }

  // A piece at a time, and in it four rows at a time. The later ones find it in the CPU's caches.
  template <bool Values>
  FOVEA_INLINE void multiply(float* features, const float* rescale) {
    const StreamedTile<Isa>& tile = Values ? v_ : k_;
    const Index rows = task_.rows.size();
    const Index pitch = Values ? padded(p_.shape.value_dim) : query_pitch;
    const auto multiply_head = [&](const Piece& piece, Index head,
                                   StreamOperands& x) FOVEA_INLINE_LAMBDA {
      x.pitch = pitch;
      x.scratch = at_.scratch;
      const bool first = Values ? piece.has_first_key : piece.features.begin == 0;
      if (piece.keys.empty() && !first) return;
      for (Index row = head * rows, end = row + rows; row < end; row += 4) {
        x.scores = at_.scores + row * score_pitch + piece.keys.begin;
        x.features = features + row * pitch + piece.features.begin;
        x.rescale = !first ? unchanged : Values ? rescale + row : nullptr;
        (Values ? pv_ : qk_).multiply[min(end - row, 4) - 1](x, at_.ahead);
      }
    };
    const Index first = Values ? k_pieces_ : 0;
    for (Index index = first; index < (Values ? pieces_ : k_pieces_); ++index) {
      if (index % 2 == 0) queue_two(min(index + 2, pieces_));
      tile.for_each_head(at_.live, tile.piece(at_.live, index - first), multiply_head);
    }
  }

  // The next tile, or after the last one the first tile of the heads that probably follow.
  FOVEA_INLINE void look_ahead(TileMask next) {
    k_pieces_ = k_.pieces(at_.live);
    pieces_ = k_pieces_ + v_.pieces(at_.live);
    upcoming_origin_ = next.live != 0 ? next.origin : no_origin;
    upcoming_shift_ = next.live != 0 ? 0 : task_.groups.size();
    // The prefetcher reads a little, so it too keeps out of hidden blocks.
    if (next.live == 0 && task_.groups.end + upcoming_shift_ <= p_.shape.kv_heads &&
        !p_.dense.values.given && !task_.sequence.slots.has_positions()) {
      const Range keys{task_.splits.first, task_.splits.first + task_.splits.tile_keys};
      next = tile_mask_in_order(visible_range(p_, task_.sequence, task_.tokens(task_.rows)),
                                keys.begin, keys);
    }
    at_.upcoming.locate(next, task_.sequence);
  }

  // Two pieces are prefetched during the two before them. `first` counts on from K to V, and from
  // this tile to the next.
  FOVEA_INLINE void queue_two(Index first) {
    at_.ahead.clear();
    Index values = 1;
    for (Index i = 0; i < 2; ++i) {
      const bool later = first + i >= pieces_;
      const LiveKeys& live = later ? at_.upcoming : at_.live;
      const Index index = first + i - (later ? pieces_ : 0);
      const Index of_k = later ? k_.pieces(live) : k_pieces_;
      const StreamedTile<Isa>& tile = index < of_k ? k_ : v_;
      Piece piece = tile.piece(live, index < of_k ? index : index - of_k);
      values += piece.heads.size() * piece.keys.size() * piece.features.size();
      if (later)
        piece.heads = {piece.heads.begin + upcoming_shift_, piece.heads.end + upcoming_shift_};
      if (index < of_k || !latent_) tile.queue(at_.ahead.streams[i], live, piece);
    }
    at_.ahead.pace(values * ceil_div(task_.rows.size(), 4));
  }

  FOVEA_NOINLINE void scale_scores(const RowScores& scores) const {
    for (Index head = task_.groups.begin, row = 0; head < task_.groups.end; ++head) {
      const TokenScales<Isa> scales(p_.k, at_.live, head, false);
      for (Index i = 0; i < task_.rows.size(); ++i, ++row)
        scales.scale_scores(scores.row(row), scores.keys, at_.query_sums[row]);
    }
  }

  FOVEA_NOINLINE void scale_weights(const RowScores& weights, float* offsets) const {
    for (Index head = task_.groups.begin, row = 0; head < task_.groups.end; ++head) {
      const TokenScales<Isa> scales(p_.v, at_.live, head, finite_values_);
      for (Index i = 0; i < task_.rows.size(); ++i, ++row)
        offsets[row] = scales.scale_weights(weights.row(row), weights.keys);
    }
  }

  const Problem& p_;
  const Task& task_;
  Product<StreamOperands> qk_, pv_;
  Buffers at_;
  StreamedTile<Isa> k_, v_;
  bool latent_;  // V is the first features of K, as in multi-head latent attention
  bool finite_values_ = false;
  Index k_pieces_ = 0, pieces_ = 0;
  Index upcoming_origin_ = no_origin, upcoming_shift_ = 0;
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
