// Decode: scores, softmax and weighted sum as three passes that stream the cache in place, for one
// or a few tokens. Every row of a KV head shares each load. Long rows are split along the keys.
#pragma once

#include "fovea/kernels/bias.hpp"
#include "fovea/kernels/decode_tile.hpp"
#include "fovea/kernels/state.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

template <class Isa>
class DecodeKernel {
 public:
  static constexpr bool writes_weights = false;

  template <class K, class V>
  static Formats formats(const Problem& p) {
    return with_decode_passes<Isa, K, V>(p, {});
  }

  static Index state_rows(const Shape& shape) {
    return min(task_rows, shape.q_heads * shape.max_q_len);
  }

  static Index scratch_bytes(const Shape& shape) { return bytes_for<Buffers>(shape); }

  static Blocking blocking(const Job& job, const Sequence& s) {
    const Problem& p = job.problem;
    const Index rows = min(s.q_len * p.group, task_rows);
    const Index most_heads = min(p.shape.kv_heads, task_rows / rows);
    const bool together =
        walks_heads_together(p, p.k.values) || walks_heads_together(p, p.v.values);
    const bool streams = streams_heads(p, p.k.values, rows, most_heads) ||
                         streams_heads(p, p.v.values, rows, most_heads);
    Index heads = together ? most_heads : min(most_heads, streams ? streamed_heads : 1);
    // Short rows are split finely enough for a few workers even if one task has all the heads, but
    // a feature-major tensor keeps long pieces.
    const Index length = visible_keys(p, s, {0, s.q_len}).window.size();
    const Index wanted = ceil_div(is_transposed(p) ? 2 : 8, ceil_div(p.shape.kv_heads, heads));
    const Index longest = clamp(ceil_div(length, wanted), 256, tile_keys(p));
    const Splits splits = split_evenly(p, s, longest, most_splits(heads * rows, p.shape.value_dim));
    // Walking fewer heads together is slower, but an idle worker is much slower.
    for (; heads > 1; heads = ceil_div(heads, 2)) {
      const Index tasks = p.sequences * splits.count * ceil_div(p.shape.kv_heads, heads);
      if (3 * round_up(tasks, job.workers) <= 4 * tasks) break;
    }
    return {p.group, heads, rows, splits};
  }

  static void attend(const Problem& p, const Formats& formats, const Task& task, const State& state,
                     Arena arena) {
    DecodeKernel kernel(p, formats, task, state, arena);
    kernel.load_queries();
    state.clear();
    for_each_tile(p, task, tile_keys(p), [&](Index origin, const Range& keys) {
      if (kernel.select(origin, keys)) kernel.attend_tile();
    });
  }

 private:
  using Vec = VecOf<Isa>;
  using Source = DecodeTile<Isa>;
  static constexpr Index task_rows = 32;

  // A feature-major tensor is read a row of the tile at a time, and memory streams well only if
  // that is a whole page.
  static Index tile_keys(const Problem& p) {
    const auto wanted = [](const Tensor& t) {
      return is_feature_major(t) ? 4096 / bytes_of(t.dtype, 1) : 0;
    };
    return clamp(max(wanted(p.k.values), wanted(p.v.values)), 1024, max_decode_keys);
  }

  static bool is_transposed(const Problem& p) {
    return is_feature_major(p.k.values) || is_feature_major(p.v.values);
  }

  // Whether the heads of a block of keys lie closer together than the blocks of a head.
  static bool walks_heads_together(const Problem& p, const Tensor& t) {
    const bool small_pages = is_paged(p.addressing) && t.extent.token <= key_block;
    return Source::rows_in_place(t) && (small_pages || is_token_major(t));
  }

  // Whether HeadStreams reads the tensor. Pages would cut its streams short.
  static bool streams_heads(const Problem& p, const Tensor& t, Index rows, Index heads) {
    return rows <= most_streamed_rows && heads >= streamed_heads && !is_block(t.dtype) &&
           !is_paged(p.addressing) && Source::rows_in_place(t) &&
           t.stride.token == t.extent.feature;
  }

  bool streams_heads(const Tensor& t) const {
    return streams_heads(p_, t, task_.rows.size(), task_.groups.size());
  }

  struct Buffers {
    Buffers(Arena& arena, const Shape& shape)
        : rows(state_rows(shape) * 4 / 3 + 1),  // with spare rows
          queries(arena.take<float>(rows * padded(shape.key_dim))),
          scores(arena.take<float>(rows * decode_score_pitch)),
          sums(arena.take<float>(rows * padded(shape.value_dim))),
          bias(arena.take<float>(decode_score_pitch)),
          scalings(arena.take<float>(4 * max_decode_keys)),
          rescale(arena.take<float>(rows)),
          offsets(arena.take<float>(rows)),
          segments(arena.take<ReadQueue::Segment>(ReadQueue::capacity)),
          tile(arena, shape, rows) {}

    Index rows;
    float *queries, *scores, *sums, *bias;
    float* scalings;  // int8: the scales and zero points of K, then of V
    float* rescale;   // what the tile's maximum owes each row's earlier sums
    float* offsets;   // int8: what V's zero points take from each feature of a row
    ReadQueue::Segment* segments;
    Source tile;
  };

  struct Row {
    Index kv_head, head, token;
    Index in_state, in_scratch;
  };

  DecodeKernel(const Problem& p, const Formats& formats, const Task& task, const State& state,
               Arena& arena)
      : p_(p),
        formats_(formats),
        task_(task),
        state_(state),
        at_(arena, p.shape),
        queue_(at_.segments),
        stride_(with_spare_row(task.rows.size())) {}

  template <class Visit>
  FOVEA_INLINE void for_each_row(const Visit& visit) const {
    for (Index g = 0, in_state = 0; g < task_.groups.size(); ++g) {
      const Index kv_head = task_.groups.begin + g;
      for (Index i = 0; i < task_.rows.size(); ++i, ++in_state) {
        const Index row = task_.rows.begin + i;
        visit(Row{kv_head, task_.head(kv_head, row), task_.token(row), in_state, g * stride_ + i});
      }
    }
  }

  float* query_of(const Row& row) const {
    return at_.queries + row.in_scratch * padded(p_.shape.key_dim);
  }
  float* scores_of(const Row& row) const {
    return at_.scores + row.in_scratch * decode_score_pitch;
  }
  float* sums_of(const Row& row) const { return at_.sums + row.in_scratch * state_.pitch; }

  void load_queries() const {
    if (stride_ != task_.rows.size())
      fill_zero(at_.queries, task_.groups.size() * stride_ * padded(p_.shape.key_dim));
    for_each_row([&](const Row& row) {
      load_query<Isa>(p_, task_.sequence, row.head, row.token, p_.scale, query_of(row));
    });
  }

  // Returns whether any row sees the tile.
  FOVEA_NOINLINE bool select(Index origin, const Range& keys) {
    at_.tile.clear();
    keys_ = keys;
    partial_ = false;
    bias_token_ = -1;
    cover_count_ = 0;
    for (; origin < keys.end; origin += max_tile_keys) {
      const Range part = intersect({origin, origin + max_tile_keys}, keys);
      if (part.empty()) continue;
      const Cover& cover = covers_[cover_count_++] =
          cover_of(p_, task_.sequence, task_.heads(), task_.tokens(task_.rows), origin, part);
      partial_ = partial_ || cover.partial() != 0;
      cover.for_each_stretch(cover.live, keys,
                             [&](const Range& live) { at_.tile.add(live, task_.sequence.slots); });
    }
    return at_.tile.keys() > 0;
  }

  FOVEA_NOINLINE void attend_tile() {
    const Index rows = task_.groups.size() * stride_;
    count_pairs(p_, task_.row_count(), at_.tile.keys());
    start_prefetch();
    for (Index row = 0; row < rows && is_feature_major(p_.k.values); ++row) {
      fill_zero(at_.scores + row * decode_score_pitch, at_.tile.keys());
    }
    run_pass(streams_heads(p_.k.values) ? formats_.score_heads : formats_.score, p_.k.values,
             at_.queries);
    for_each_row([&](const Row& row) { weigh(row); });
    fill_zero(at_.sums, rows * state_.pitch);
    run_pass(streams_heads(p_.v.values) ? formats_.mix_heads : formats_.mix, p_.v.values, at_.sums);
    for_each_row([&](const Row& row) { accumulate(row); });
  }

  // Heads that one call of a pass walks together.
  Index heads_together(const Tensor& t) const {
    return walks_heads_together(p_, t) || streams_heads(t) ? task_.groups.size() : 1;
  }

  void run_pass(DecodePass pass, const Tensor& t, float* features) {
    const Index heads = heads_together(t);
    const Index pitch = padded(t.extent.feature);
    for (Index g = 0; g < task_.groups.size(); g += heads) {
      at_.tile.run(
          pass, t, task_.groups.begin + g, nullptr,
          {heads, task_.rows.size(), at_.tile.keys(), t.extent.feature,
           at_.scores + g * stride_ * decode_score_pitch, features + g * stride_ * pitch, pitch},
          ahead_);
    }
  }

  void queue(const Tensor& t, Index kv_head, const Run& run) {
    if (streams_heads(t)) return;
    queue_run(queue_, t, {kv_head, kv_head + heads_together(t)}, run);
  }

  // How far the prefetcher must lead: a pass takes one block of lines in an order of its own.
  Index lead_for(const Tensor& t) const {
    const Index row = bytes_of(t.dtype, t.extent.feature);
    if (!is_feature_major(t))
      return decode_block * (is_token_major(t) ? heads_together(t) : 1) * row;
    return max(8 * bytes_of(t.dtype, at_.tile.begin()->count), decode_block * row);
  }

  // Queues K, then V, then the keys that probably come next, so that memory is never idle.
  void start_prefetch() {
    const Tensor* const tensors[] = {&p_.k.values, &p_.v.values};
    queue_.clear();
    for (const Tensor* t : tensors) {
      for (Index g = task_.groups.begin; g < task_.groups.end; g += heads_together(*t)) {
        for (const Run& run : at_.tile) queue(*t, g, run);
      }
    }
    const Index lead = max(lead_for(p_.k.values), lead_for(p_.v.values));
    queue_next_keys(2 * lead);
    ahead_ = Prefetcher(queue_, lead + min(lead, 4096));
  }

  // The rest of these heads' keys, or else the first keys of the next heads.
  void queue_next_keys(Index bytes) {
    const Tensor& k = p_.k.values;
    const Sequence& s = task_.sequence;
    const Range window = visible_keys(p_, s, task_.tokens(task_.rows)).window;
    const bool more = keys_.end < window.end;
    const Index head = more ? task_.groups.begin : task_.groups.end;
    const Index first = more ? max(keys_.end, window.begin) : window.begin;
    const Index keys =
        is_feature_major(k)
            ? min(tile_keys(p_), k.extent.token)
            : ceil_div(bytes, heads_together(k) * bytes_of(k.dtype, k.extent.feature));
    if (head + heads_together(k) > p_.shape.kv_heads) return;
    s.slots.for_each_run({first, min(first + round_up(keys, key_block), window.end)},
                         [&](const Run& run) { queue(k, head, run); });
  }

  // The row's bias over the tile's live blocks, or null if they are all full.
  const float* bias_of(const Row& row) {
    if (!partial_) return nullptr;
    if (row.token == bias_token_ && !bias_varies_by_head(p_)) return at_.bias;
    bias_token_ = row.token;
    fill_zero(at_.bias, at_.tile.keys());
    float* bias = at_.bias;
    for (const Cover* cover = covers_; cover != covers_ + cover_count_; ++cover) {
      cover->for_each_stretch(cover->partial(), keys_, [&](const Range& keys) {
        const Blocks before =
            cover->live & blocks_touching(cover->origin, {cover->origin, keys.begin});
        fill_bias<Isa>(p_, task_.sequence, row.head, row.token, keys,
                       keys.size() % key_block == 0 ? 0 : -infinity,
                       bias + __builtin_popcount(before) * key_block);
      });
      bias += __builtin_popcount(cover->live) * key_block;
    }
    return at_.bias;
  }

  // Turns a row of scores into weights, and updates the row's maximum and sum.
  FOVEA_NOINLINE void weigh(const Row& row) {
    float* const x = scores_of(row);
    const Index keys = at_.tile.keys();
    const bool first_of_head = row.in_scratch % stride_ == 0;
    if (p_.k.scales.given) scale_scores(row, first_of_head);
    if (p_.softcap != 0) cap_row<Isa, InlineMath<Isa>>(x, keys, p_.softcap);
    const float* const bias = bias_of(row);
    if (bias != nullptr) bias_row<Isa>(x, bias, keys);

    float& top = state_.max[row.in_state];
    const float before = top;
    top = row_max<Isa>(x, keys, before);
    const float rescale = exp_of<Isa>(before - shift_for(top));
    at_.rescale[row.in_scratch] = rescale;
    float& sum = state_.sum[row.in_state];
    sum = sum * rescale + exponentiate_row<Isa, InlineMath<Isa>>(x, keys, shift_for(top));
    if (p_.v.scales.given) scale_weights(row, first_of_head, bias);
  }

  // The passes read bare int8 codes: q . (codes - z) s = (q . codes - z sum(q)) s.
  FOVEA_NOINLINE void scale_scores(const Row& row, bool first_of_head) {
    float* const scales = at_.scalings;
    float* const zero_points = scales + max_decode_keys;
    if (first_of_head) at_.tile.gather_scalings(p_.k, row.kv_head, scales, zero_points);
    Vec total = Isa::splat(0);
    for (Index i = 0; i < p_.shape.key_dim; i += Isa::lanes)
      total = total + Isa::load(query_of(row) + i);
    const Vec minus_sum = Isa::splat(-sum_of_lanes<Isa>(total));
    float* const x = scores_of(row);
    for (Index i = 0; i < at_.tile.keys(); i += Isa::lanes) {
      Isa::store(x + i, Isa::fma(Isa::load(zero_points + i), minus_sum, Isa::load(x + i)) *
                            Isa::load(scales + i));
    }
  }

  // Likewise V's scales go into the weights. Codes are finite, so only a scale could leak.
  FOVEA_NOINLINE void scale_weights(const Row& row, bool first_of_head, const float* bias) {
    float* const scales = at_.scalings + 2 * max_decode_keys;
    float* const zero_points = scales + max_decode_keys;
    if (first_of_head) at_.tile.gather_scalings(p_.v, row.kv_head, scales, zero_points);
    float* const x = scores_of(row);
    Vec offset = Isa::splat(0);
    for (Index i = 0; i < at_.tile.keys(); i += Isa::lanes) {
      Vec weight = Isa::load(x + i) * Isa::load(scales + i);
      if (bias != nullptr)
        weight = Isa::if_equal(Isa::load(bias + i), Isa::splat(-infinity), Isa::splat(0), weight);
      Isa::store(x + i, weight);
      offset = Isa::fma(weight, Isa::load(zero_points + i), offset);
    }
    at_.offsets[row.in_scratch] = sum_of_lanes<Isa>(offset);
  }

  FOVEA_NOINLINE void accumulate(const Row& row) {
    float* const sums = sums_of(row);
    const Index dim = p_.shape.value_dim;
    if (p_.v.scales.given) {
      dequantize_row<Isa>(sums, dim, {1, at_.offsets[row.in_scratch]});
    } else if (partial_ && !all_finite<Isa>(sums, dim, 1, 0)) {
      // 0 * NaN may have carried a hidden value in. Sum again, in the same order, without them.
      ahead_ = {};
      fill_zero(sums, state_.pitch);
      at_.tile.run(formats_.mix, p_.v.values, row.kv_head, bias_of(row),
                   {1, 1, at_.tile.keys(), dim, scores_of(row), sums, state_.pitch}, ahead_);
    }
    blend_row<Isa>(state_.row(row.in_state), at_.rescale[row.in_scratch], sums, 1, state_.pitch);
  }

  const Problem& p_;
  const Formats& formats_;
  const Task& task_;
  const State& state_;
  Buffers at_;
  ReadQueue queue_;
  Prefetcher ahead_;
  Index stride_;  // scratch rows per KV head

  // The tile in hand.
  Range keys_{};
  Cover covers_[max_decode_covers] = {};
  Index cover_count_ = 0;
  bool partial_ = false;
  Index bias_token_ = -1;  // whose bias at_.bias holds
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
