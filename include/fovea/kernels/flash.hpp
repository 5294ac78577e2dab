// Flash: tiled attention with an online softmax, for prefill and chunks.
//
// A task is a block of rows of one KV head, cut into panels. Each tile of keys is converted once
// and used by every panel that sees it. A row's result does not depend on the rows beside it.
#pragma once

#include "fovea/kernels/bias.hpp"
#include "fovea/kernels/loading.hpp"
#include "fovea/kernels/state.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

template <class Isa>
class FlashKernel {
 public:
  static constexpr bool writes_weights = false;

  template <class K, class V>
  static Formats formats(const Problem& p) {
    return flash_formats<Isa, K, V>(p);
  }

  static Index state_rows(const Shape& shape) {
    return min(rows_per_head(shape), row_limit(shape));
  }
  static Index scratch_bytes(const Shape& shape) { return bytes_for<Buffers>(shape); }

  static Blocking blocking(const Job& job, const Sequence& s) {
    const Problem& p = job.problem;
    const Index rows = s.q_len * p.group;
    // Few rows cannot occupy many workers, so share out their keys instead.
    if (rows * p.shape.kv_heads <= 512) {
      const Index block = even_block(rows, min(row_limit(p.shape), round_up(96, panel_rows)));
      return {p.group, 1, block,
              split_evenly(p, s, 4 * tile_keys, most_splits(min(block, rows), p.shape.value_dim))};
    }
    // Larger blocks convert each tile less often; smaller ones balance better.
    const Index fair = balanced_rows(job, visited_keys(p, s, {0, s.q_len}).count());
    const Index limit = min(row_limit(p.shape), max(round_down(fair, panel_rows), 2 * panel_rows));
    return {p.group, 1, even_block(rows, limit), unsplit};
  }

  static void attend(const Problem& p, const Formats& formats, const Task& task, const State& state,
                     Arena arena) {
    FlashKernel kernel(p, formats, task, arena);
    kernel.load_queries();
    // One tile behind the loop, so that the next is known, and prefetched, while this one runs.
    Step steps[2];
    Index count = 0;
    for_each_tile(p, task, tile_keys, [&](Index origin, const Range& keys) {
      Step& next = steps[count % 2];
      kernel.classify(origin, keys, next);
      if (next.any.live == 0) return;
      if (count > 0) kernel.attend_tile(steps[(count - 1) % 2], next.any);
      ++count;
    });
    if (count > 0) kernel.attend_tile(steps[(count - 1) % 2], {});
    kernel.store_state(state);
  }

 private:
  static constexpr Index lanes = Isa::lanes;
  static constexpr Index panel_rows = Isa::flash_vectors * lanes;
  static constexpr Index max_panels = 16;
  static constexpr Index tile_keys = flash_tile_keys;
  static_assert(tile_keys <= 2 * key_block * Index{std::extent_v<decltype(Stretches::at)>});
  static constexpr Index bias_pitch = tile_keys + max_lanes;

  // The queries and sums of a block, and a tile each of K and V, should fit a 512 KiB L2.
  static Index row_limit(const Shape& shape) {
    const Index panels = Index{288} * 1024 / (4 * (shape.key_dim + shape.value_dim) * panel_rows);
    return clamp(panels, 2, max_panels) * panel_rows;
  }

  static Index even_block(Index rows, Index limit) {
    return round_up(ceil_div(rows, ceil_div(rows, limit)), panel_rows);
  }

  struct Buffers {
    Buffers(Arena& arena, const Shape& shape)
        : rows(round_up(state_rows(shape), lanes)),
          queries(arena.take<float>(rows * padded(shape.key_dim))),
          sums(arena.take<float>(rows * padded(shape.value_dim))),
          softmax{arena.take<float>(rows), arena.take<float>(rows), arena.take<float>(panel_rows)},
          k(arena.take<float>(tile_floats(tile_keys, shape.key_dim))),
          v(arena.take<float>(tile_floats(tile_keys, shape.value_dim))),
          spare(arena.take<float>(tile_floats(tile_keys, max(shape.key_dim, shape.value_dim)))),
          query_factors(arena.take<float>(rows)),
          tile_scales(arena.take<float>(2 * tile_keys)),
          scores(arena.take<float>(bias_pitch * panel_rows)),
          hidden(arena.take<float>(bias_pitch * panel_rows)),
          lines(arena.take<float>(lanes * max(bias_pitch, padded(shape.key_dim)))),
          segments(arena.take<ReadQueue::Segment>(ReadQueue::capacity)) {}

    Index rows;
    float *queries, *sums;  // panel after panel
    PanelSoftmax softmax;
    float *k, *v;
    float *spare, *query_factors, *tile_scales;  // only for dots
    float* scores;
    float* hidden;  // a panel's bias, or its weights as words
    float* lines;   // one vector of rows, on their way into a panel
    ReadQueue::Segment* segments;
  };

  // One tile of keys, as each panel sees it.
  struct Step {
    Cover any;      // what at least one of them sees
    Index columns;  // keys and features that the panels step through, in all
    bool partial;
    Cover covers[max_panels];
  };

  struct Panel {
    Range rows;
    Index offset;  // of its first row in the block
    Index width;   // its rows, rounded up to whole vectors
  };

  struct Operands {
    Tile k, v;
    bool non_finite;  // V may hold a NaN or an infinity that needs care
    Index pace;
  };

  FlashKernel(const Problem& p, const Formats& formats, const Task& task, Arena& arena)
      : p_(p),
        formats_(formats),
        task_(task),
        at_(arena, p.shape),
        queue_(at_.segments),
        panels_(ceil_div(task.rows.size(), panel_rows)),
        score_dots_(formats.score_dots.score != nullptr && repays_packing(task)),
        mix_dots_(formats.mix_dots.mix != nullptr && repays_packing(task)),
        shares_tile_(!score_dots_ && !mix_dots_ && starts_with(p.k, p.v)) {}

  static bool repays_packing(const Task& task) { return task.sequence.q_len * task.group >= 48; }

  Panel panel_at(Index index) const {
    const Index first = task_.rows.begin + index * panel_rows;
    const Range rows{first, min(first + panel_rows, task_.rows.end)};
    return {rows, index * panel_rows, round_up(rows.size(), lanes)};
  }

  float* queries_of(const Panel& panel) const {
    return at_.queries + panel.offset * padded(p_.shape.key_dim);
  }
  float* sums_of(const Panel& panel) const {
    return at_.sums + panel.offset * padded(p_.shape.value_dim);
  }

  ScaledPanel scaled_queries(const Panel& panel) const {
    return {queries_of(panel), panel.width, at_.query_factors + panel.offset};
  }
  WordTile key_words() const { return {at_.k, skewed(p_.shape.key_dim), at_.tile_scales}; }
  WordTile value_words() const {
    return {at_.spare, skewed(p_.shape.value_dim), at_.tile_scales + tile_keys};
  }

  // Makes each row of the panel with `make(head, token, line)`, and passes them transposed to
  // `visit(index in the panel, vector)`. Spare lanes repeat the last row.
  template <class Make, class Visit>
  FOVEA_INLINE void transpose_rows(const Panel& panel, Index length, bool same_for_all_heads,
                                   const Make& make, const Visit& visit) const {
    const Index pitch = padded(length) + (length <= tile_keys ? max_lanes : 0);
    Index token = task_.token(panel.rows.begin);
    Index member = panel.rows.begin - token * task_.group;
    for (Index first = 0; first < panel.width; first += lanes) {
      const float* lines[max_lanes];
      for (Index i = 0; i < lanes; ++i) {
        const bool spare = first + i >= panel.rows.size();
        if (i > 0 && (spare || (same_for_all_heads && member > 0))) {
          lines[i] = lines[i - 1];
        } else {
          make(task_.groups.begin * task_.group + member, token, at_.lines + i * pitch);
          lines[i] = at_.lines + i * pitch;
        }
        if (++member == task_.group) {
          member = 0;
          ++token;
        }
      }
      for_each_column<Isa>(lines, length, [&](Index i, VecOf<Isa> column) FOVEA_INLINE_LAMBDA {
        visit(i * panel.width + first, column);
      });
    }
  }

  void load_queries() const {
    for (Index index = 0; index < panels_; ++index) {
      const Panel panel = panel_at(index);
      float* const queries = queries_of(panel);
      transpose_rows(
          panel, p_.shape.key_dim, false,
          [&](Index head, Index token, float* line) {
            load_query<Isa>(p_, task_.sequence, head, token, score_dots_ ? 1 : p_.scale, line);
          },
          [&](Index i, VecOf<Isa> column) FOVEA_INLINE_LAMBDA { Isa::store(queries + i, column); });
      if (score_dots_)
        formats_.score_dots.pack_queries(scaled_queries(panel), p_.shape.key_dim, p_.scale);
    }
    const Index rows = round_up(task_.rows.size(), lanes);
    fill_zero(at_.sums, rows * padded(p_.shape.value_dim));
    fill_row<Isa>(at_.softmax.max, rows, -infinity);
    fill_row<Isa>(at_.softmax.sum, rows, 0);
  }

  void classify(Index origin, const Range& keys, Step& step) const {
    step.any = {origin, {0, 0}, 0, 0};
    step.columns = 0;
    step.partial = false;
    for (Index index = 0; index < panels_; ++index) {
      Cover& cover = step.covers[index];
      cover = cover_of(p_, task_.sequence, task_.heads(), task_.tokens(panel_at(index).rows),
                       origin, keys);
      if (cover.live == 0) continue;
      cover.keys = {round_down(cover.keys.begin, max_columns),
                    min(round_up(cover.keys.end, max_columns), keys.end)};
      step.any.keys = hull(step.any.keys, cover.keys);
      step.any.live |= cover.live;
      step.columns +=
          min(cover.keys.size(), __builtin_popcount(cover.live) * key_block) + p_.shape.value_dim;
      step.partial = step.partial || cover.partial() != 0;
    }
  }

  // The next tile. After the last: the output, and the queries of the block that probably follows.
  void queue_prefetch(const Cover& next) {
    const Sequence& s = task_.sequence;
    queue_.clear();
    next.for_each_stretch(next.live, next.keys, [&](const Range& keys) {
      s.slots.for_each_run(keys, [&](const Run& run) {
        queue_run(queue_, p_.k.values, task_.groups, run);
        if (!shares_tile_) queue_run(queue_, p_.v.values, task_.groups, run);
      });
    });
    if (next.live != 0) return;
    const Range own = task_.tokens(task_.rows);
    const Index before = min(own.begin, own.size());
    queue_run(queue_, p_.out, task_.heads(), {0, own.size(), s.q_batch, s.q_begin + own.begin});
    if (before == 0) return;
    queue_run(queue_, p_.q.values, task_.heads(),
              {0, before, s.q_batch, s.q_begin + own.begin - before});
  }

  Tile load(const Operand& x, ReadLines read, bool for_dots, const Cover& any, float* to) const {
    const SlotMap& slots = task_.sequence.slots;
    const Tile tile =
        for_dots ? Tile{to, skewed(x.values.extent.feature), 1} : tile_for(x.values, tile_keys, to);
    any.for_each_stretch(any.live, any.keys, [&](const Range& keys) {
      const Tile part = tile.from_key(keys.begin - any.origin);
      if (for_dots) {
        load_key_major<Isa>(x, read, slots, task_.groups.begin, keys, part, at_.spare);
      } else {
        load_tile<Isa>(x, read, slots, task_.groups.begin, keys, part);
      }
    });
    return tile;
  }

  FOVEA_NOINLINE void attend_tile(const Step& step, const Cover& next) {
    const Tile k = load(p_.k, formats_.read_k, score_dots_, step.any, at_.k);
    const Tile v = shares_tile_ ? k : load(p_.v, formats_.read_v, mix_dots_, step.any, at_.v);
    const Index dim = p_.shape.value_dim;
    bool finite = true;
    step.any.for_each_stretch(step.any.live, step.any.keys, [&](const Range& range) {
      const Stretches::Stretch keys{range.begin - step.any.origin, range.size()};
      if (score_dots_) formats_.score_dots.pack_keys(key_words(), keys, p_.shape.key_dim);
      if (mix_dots_) {
        finite = formats_.mix_dots.pack_values(v, value_words(), keys, dim) && finite;
      } else if (step.partial && finite) {
        finite = all_finite<Isa>(v.from_key(keys.first), keys.count, dim);
      }
    });

    queue_prefetch(next);
    ahead_ = Prefetcher(queue_);
    const Index pace = ceil_div(queue_.bytes(), step.columns);

    for (Index index = 0; index < panels_; ++index) {
      const Cover& cover = step.covers[index];
      if (cover.live != 0)
        attend_panel<Isa::flash_vectors>(panel_at(index), cover, {k, v, !finite, pace});
    }
  }

  template <int Height>
  void attend_panel(const Panel& panel, const Cover& cover, const Operands& x) {
    if constexpr (Height > 1) {
      if (panel.width < Height * lanes) return attend_panel<Height - 1>(panel, cover, x);
    }
    using Micro = FlashTile<Isa, Height>;
    const PanelSoftmax softmax{at_.softmax.max + panel.offset, at_.softmax.sum + panel.offset,
                               at_.softmax.rescale};
    Stretches keys{};
    cover.for_each_stretch(cover.live, cover.keys, [&](const Range& stretch) {
      const auto [first, count] =
          keys.at[keys.size++] = {stretch.begin - cover.origin, stretch.size()};
      float* const scores = at_.scores + first * panel.width;
      count_pairs(p_, panel.rows.size(), count);
      if (score_dots_) {
        formats_.score_dots.score(scaled_queries(panel), key_words(), {first, count},
                                  p_.shape.key_dim, scores, ahead_, x.pace);
      } else {
        Micro::score(queries_of(panel), x.k.from_key(first), count, p_.shape.key_dim, scores,
                     ahead_, x.pace);
      }
      if (p_.softcap != 0) cap_row<Isa, InlineMath<Isa>>(scores, count * panel.width, p_.softcap);
    });
    add_bias(panel, cover, at_.scores);
    Micro::soften(at_.scores, keys, softmax);
    const Index dim = p_.shape.value_dim;
    const ScaledPanel weights{at_.scores, panel.width, softmax.rescale};
    float* const sums = sums_of(panel);
    if (mix_dots_) {
      formats_.mix_dots.mix(weights, at_.hidden, value_words(), keys, dim, sums, ahead_, x.pace);
      if (x.non_finite) add_non_finite(weights, bias_of(panel, cover), x.v, keys, dim, sums);
    } else if (x.non_finite && cover.partial() != 0) {
      Micro::mix_visible(at_.scores, bias_of(panel, cover), x.v, keys, dim, softmax.rescale, sums);
    } else {
      Micro::mix(at_.scores, x.v, keys, dim, softmax.rescale, sums, ahead_, x.pace);
    }
  }

  const float* bias_of(const Panel& panel, const Cover& cover) const {
    fill_zero(at_.hidden, bias_pitch * panel.width);
    add_bias(panel, cover, at_.hidden);
    return at_.hidden;
  }

  FOVEA_NOINLINE void add_bias(const Panel& panel, const Cover& cover, float* scores) const {
    cover.for_each_stretch(cover.partial(), cover.keys, [&](const Range& keys) {
      float* const x = scores + (keys.begin - cover.origin) * panel.width;
      transpose_rows(
          panel, keys.size(), !bias_varies_by_head(p_),
          [&](Index head, Index token, float* line) {
            fill_bias<Isa>(p_, task_.sequence, head, token, keys, 0, line);
          },
          [&](Index i, VecOf<Isa> bias)
              FOVEA_INLINE_LAMBDA { Isa::store(x + i, with_bias<Isa>(Isa::load(x + i), bias)); });
    });
  }

  void store_state(const State& state) const {
    copy_bytes(state.max, at_.softmax.max, 4 * state.rows);
    copy_bytes(state.sum, at_.softmax.sum, 4 * state.rows);
    for (Index index = 0; index < panels_; ++index) {
      const Panel panel = panel_at(index);
      for (Index first = 0; first < panel.width; first += lanes) {
        panel_to_rows<Isa>(sums_of(panel) + first, panel.width, panel.rows.size() - first,
                           state.pitch, state.row(panel.offset + first), state.pitch);
      }
    }
  }

  const Problem& p_;
  const Formats& formats_;
  const Task& task_;
  Buffers at_;
  ReadQueue queue_;
  Prefetcher ahead_;
  Index panels_;
  bool score_dots_, mix_dots_;
  bool shares_tile_;  // V is the first features of K, as in multi-head latent attention
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
