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

  static bool is_transposed(const Problem& p) {
    return is_feature_major(p.k.values) || is_feature_major(p.v.values);
  }

  // Short, so that K and V stream side by side and stay in L1. A transposed tensor is read a line
  // of the pass at a time, and short lines stream badly.
  static Index pass_keys(const Problem& p, Index rows) {
    const Tensor& k = p.k.values;
    if (is_transposed(p)) return max_tile_keys;
    if (rows > 8) return piece_keys;
    const bool by_token = is_token_major(k) && is_token_major(p.v.values);
    // Byte dots take four vectors of keys at a time.
    if (info_of(k.dtype).has_codes || info_of(p.v.values.dtype).has_codes)
      return by_token ? 4 * max(Isa::lanes, 8) : piece_keys;
    const Index fit =
        by_token ? key_block : Isa::Tuning::decode_pass_bytes / bytes_of(k.dtype, k.extent.feature);
    const Index keys = fit * ceil_div(rows, 4);
    return keys >= piece_keys ? piece_keys : keys >= 2 * key_block ? 2 * key_block : key_block;
  }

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
        // Scores are the same in any order, so K is also read a page at a time.
        k_(p.k.values, task,
           is_token_major(p.k.values) ||
               (is_paged(p.addressing) && task.groups.size() > 1 && !is_feature_major(p.k.values)),
           nullptr, at_.k),
        v_(p.v.values, task, is_token_major(p.v.values), read_v, at_.v),
        pass_blocks_(pass_keys(p, task.rows.size()) / key_block) {
    load_queries();
  }

  FOVEA_NOINLINE void load(const VisibleTiles& tiles, bool finite_values) {
    tile_ = tiles.current();
    finite_values_ = finite_values;
    at_.live.locate(tile_, task_.sequence);
    k_.point_at(at_.live, false);
    v_.point_at(at_.live, finite_values);
    count_pairs(p_, task_.row_count(), keys_in(tile_.live));
    queue(tiles.upcoming());
    passed_ = 0;
  }

  // Moves to the tile's next pass that some row may see. Returns whether there is one.
  FOVEA_INLINE bool advance() {
    const Blocks rest = tile_.live & ~passed_;
    if (rest == 0) return false;
    pass_ = pass_at(tile_.live, rest);
    passed_ = through(rest);
    mask_ = {tile_.origin, tile_.keys, rest & passed_, tile_.full};
    return true;
  }

  const TileMask& mask() const { return mask_; }

  FOVEA_INLINE RowScores qk() {
    const RowScores scores{at_.scores, task_.row_count(), pass_.keys.size(), score_pitch};
    multiply<false>(at_.queries, nullptr);
    if (p_.k.scales.given) scale_scores(scores);
    return scores;
  }

  FOVEA_INLINE void pv(const RowScores& weights, const float* rescale, float* accumulators) {
    float offsets[most_rows];
    if (p_.v.scales.given) scale_weights(weights, offsets);
    // A product on codes reads a whole piece's weights.
    const bool is_short = info_of(p_.v.values.dtype).has_codes &&
                          weights.keys != max(pass_blocks_ * key_block, piece_keys);
    for (Index row = 0; is_short && row < weights.rows; ++row)
      fill_row<Isa>(weights.row(row) + weights.keys, piece_keys - key_block, 0);
    multiply<true>(accumulators, rescale);
    const Index dim = p_.shape.value_dim;
    for (Index row = 0; p_.v.zero_points.given && row < weights.rows; ++row)
      dequantize_row<Isa>(accumulators + row * padded(dim), dim, {1, offsets[row]});
  }

 private:
  // Every block up to the end of the pass that has the first of `rest`.
  FOVEA_INLINE Blocks through(Blocks rest) const {
    return block_bits(0, (__builtin_ctzll(rest) & -pass_blocks_) + pass_blocks_);
  }

  FOVEA_INLINE Pass pass_at(Blocks live, Blocks rest) const {
    const Blocks own = rest & through(rest);
    const Index before = keys_in(live & ~rest);
    return {{before, before + keys_in(own)}, own >> (__builtin_ctzll(rest) & -pass_blocks_)};
  }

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
    StreamOperands x{{}, {}, {}, {}, {}, {}, {}, pitch, {}, at_.scratch};
    tile.for_each_piece(at_.live, pass_, [&](const Piece& piece) FOVEA_INLINE_LAMBDA {
      const bool first = Values ? piece.is_first : piece.features.begin == 0;
      for (Index head = piece.heads.begin; head < piece.heads.end; ++head) {
        tile.point(x, at_.live, piece, head);
        for (Index row = (head - task_.groups.begin) * rows, end = row + rows; row < end;
             row += 4) {
          x.scores = at_.scores + row * score_pitch + (piece.keys.begin - pass_.keys.begin);
          x.features = features + row * pitch + piece.features.begin;
          x.rescale = !first ? unchanged : Values ? rescale + row : nullptr;
          (Values ? pv_ : qk_).multiply[min(end - row, 4) - 1](x, at_.ahead);
        }
      }
    });
  }

  // Queues this tile from a little way in, and then the start of the next, or else of the heads
  // that probably follow.
  FOVEA_NOINLINE void queue(TileMask next) {
    const Index shift = next.live != 0 ? 0 : task_.groups.size();
    if (shift != 0 && task_.groups.end + shift <= p_.shape.kv_heads) {
      const Range keys{task_.splits.first, task_.splits.first + task_.splits.tile_keys};
      next = tile_mask_in_order(visible_range(p_, task_.sequence, task_.tokens(task_.rows)),
                                keys.begin, keys);
    }
    if (next.live != 0) next.live &= through(next.live);
    at_.upcoming.locate(next, task_.sequence);
    at_.ahead.clear();
    const bool latent = starts_with(p_.k, p_.v);  // V is the first features of K
    const Index k = bytes_of(p_.k.values.dtype, p_.shape.key_dim);
    const Index v = latent ? 0 : bytes_of(p_.v.values.dtype, p_.shape.value_dim);
    const Index work = (p_.shape.key_dim + p_.shape.value_dim) * ceil_div(task_.rows.size(), 4);
    if (k_.is_one_sweep() && v_.is_one_sweep()) {
      // Unequal leads keep the two from crossing pages at once.
      queue_sweep(k_, at_.ahead.streams[0], task_.groups.size() > 1 ? 8 : 6, shift);
      if (!latent) queue_sweep(v_, at_.ahead.streams[1], task_.groups.size() > 1 ? 6 : 5, shift);
      at_.ahead.pace(max(k, v), work);
    } else {
      queue_pieces(next.live, shift, latent);
      at_.ahead.pace((k + v + 1) / 2, work);
    }
  }

  // A tensor is read in half the time that it is fetched in, so its stream leads by more than half
  // a pass: `eighths` of one. Several heads of K are read across the whole pass at once.
  void queue_sweep(const StreamedTile<Isa>& tile, PrefetchStream& stream, Index eighths,
                   Index shift) const {
    const Range heads = task_.groups;
    const Index lead = pass_blocks_ * key_block * eighths / 8;
    tile.queue(stream, at_.live, {heads, {lead, max_tile_keys}, {}, true}, 0);
    tile.queue(stream, at_.upcoming, {heads, {0, lead}, {}, true}, shift);
  }

  // The streams take the pieces in turn, two ahead of the products.
  void queue_pieces(Blocks upcoming, Index shift, bool latent) {
    Index index = 0;
    const auto add = [&](const LiveKeys& live, const Pass& pass, Index by, Index end) {
      for (int i = 0; i < (latent ? 1 : 2); ++i) {
        const StreamedTile<Isa>& tile = i == 0 ? k_ : v_;
        tile.for_each_piece(live, pass, [&](const Piece& piece) {
          if (++index > 2 && index <= end)
            tile.queue(at_.ahead.streams[index % 2], live, piece, by);
        });
      }
    };
    for (Blocks rest = tile_.live; rest != 0; rest &= ~through(rest))
      add(at_.live, pass_at(tile_.live, rest), 0, INT64_MAX);
    if (upcoming != 0) add(at_.upcoming, pass_at(upcoming, upcoming), shift, index + 2);
  }

  FOVEA_NOINLINE void scale_scores(const RowScores& scores) const {
    for (Index head = task_.groups.begin, row = 0; head < task_.groups.end; ++head) {
      const TokenScales<Isa> scales(p_.k, at_.live, pass_.keys, head, false);
      for (Index i = 0; i < task_.rows.size(); ++i, ++row)
        scales.scale_scores(scores.row(row), scores.keys, at_.query_sums[row]);
    }
  }

  FOVEA_NOINLINE void scale_weights(const RowScores& weights, float* offsets) const {
    for (Index head = task_.groups.begin, row = 0; head < task_.groups.end; ++head) {
      const TokenScales<Isa> scales(p_.v, at_.live, pass_.keys, head, finite_values_);
      for (Index i = 0; i < task_.rows.size(); ++i, ++row)
        offsets[row] = scales.scale_weights(weights.row(row), weights.keys);
    }
  }

  const Problem& p_;
  const Task& task_;
  Product<StreamOperands> qk_, pv_;
  Buffers at_;
  StreamedTile<Isa> k_, v_;
  Index pass_blocks_;
  TileMask tile_{}, mask_{};
  Pass pass_{};
  Blocks passed_ = 0;
  bool finite_values_ = false;
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
