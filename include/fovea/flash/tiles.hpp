// Flash's operands for one task: a block of rows of one KV head, cut into panels, and the tile in
// hand. A tile is converted and packed once, and used by every panel that sees it.
// The indexer has them too, with no V.
#pragma once

#include "fovea/flash/panel.hpp"
#include "fovea/problem/visible_tiles.hpp"
#include "fovea/product/tensor_lines.hpp"
#include "fovea/softmax/bias.hpp"

namespace fovea::detail::FOVEA_ABI {

template <class Isa>
class FlashTiles {
 public:
  static constexpr Index panel_rows = Isa::Tuning::panel_vectors * Isa::lanes;
  static constexpr Index tile_keys = Isa::Tuning::flash_tile_keys;
  static_assert(tile_keys <= 2 * key_block * Stretches::capacity);

  struct Buffers {
    Arena arena;
    const Shape& shape;
    Index rows;

    // Panel after panel.
    float* queries = arena.take<float>(padded(rows) * padded(shape.key_dim));
    float* factors = arena.take<float>(rows);
    float* accumulators = arena.take<float>(padded(rows) * padded(shape.value_dim));

    float* scores = arena.take<float>(skewed(tile_keys) * panel_rows);
    float* scratch =
        arena.take<float>(max(skewed(tile_keys) * panel_rows,
                              tile_floats(2 * key_block, max(shape.key_dim, shape.value_dim))));
    float* k = arena.take<float>(tile_floats(tile_keys, shape.key_dim));
    float* v = arena.take<float>(tile_floats(tile_keys, shape.value_dim));
    float* scales = arena.take<float>(tile_keys * (1 + ceil_div(shape.value_dim, quant_block)));
    Prefetcher ahead{arena};
  };

  FlashTiles(const Problem& p, const Task& task, const Method<PanelOperands>& k,
             const Method<PanelOperands>& v, Arena arena)
      : p_(p),
        task_(task),
        at_{arena, p.shape, task.rows.size()},
        k_(side(p.k, k, at_.k, at_.scales)),
        v_(side(p.v, v, at_.v, at_.scales + tile_keys)) {
    for (Index index = 0; index < panels(); ++index) prepare_queries(panel(index));
  }

  Index panels() const { return ceil_div(task_.rows.size(), panel_rows); }

  Panel panel(Index index) const {
    const Index first = task_.rows.begin + index * panel_rows;
    const Range rows{first, min(first + panel_rows, task_.rows.end)};
    return {rows, index * panel_rows, round_up(rows.size(), Isa::lanes)};
  }

  void clear_accumulators() const {
    fill_zero(at_.accumulators, padded(task_.rows.size()) * padded(p_.shape.value_dim));
  }

  FOVEA_NOINLINE void load(const VisibleTiles& tiles) {
    const Values values = tiles.task().values;
    const TileMask& mask = tiles.current();
    const bool shared = (latent_ && values == Values::all) || !p_.v.values.given;
    for (const Range keys : stretches_of(mask)) {
      load(k_, mask, keys, Values::all);
      if (!shared) load(v_, mask, keys, values);
    }
    values_ = shared ? k_.tile : v_.tile;
    queue(tiles.upcoming());
    if (task_.sequence.slots.is_scattered()) at_.ahead.look_up_pages();
    at_.ahead.pace(max(at_.ahead.streams[0].bytes, at_.ahead.streams[1].bytes),
                   panels() * (keys_in(mask.live) + p_.shape.value_dim));
  }

  FOVEA_INLINE PanelScores qk(const Panel& panel, const TileMask& mask) {
    const PanelScores scores{at_.scores, panel.width, stretches_of(mask)};
    for (const Range keys : scores.keys) count_pairs(p_, panel.rows.size(), keys.size());
    const Queries q = queries_of(panel);
    k_.multiply[panel.width / Isa::lanes - 1](
        {k_.tile, p_.shape.key_dim, scores, q.data, q.factors, at_.scratch}, at_.ahead);
    return scores;
  }

  FOVEA_INLINE void pv(const Panel& panel, const PanelScores& weights) {
    v_.multiply[panel.width / Isa::lanes - 1](
        {values_, p_.shape.value_dim, weights, accumulators_of(panel), nullptr, at_.scratch},
        at_.ahead);
  }

  // As [feature][width].
  float* accumulators_of(const Panel& panel) const {
    return at_.accumulators + panel.offset * padded(p_.shape.value_dim);
  }

  // As to[row][feature].
  void store_accumulators(float* to) const {
    const Index pitch = padded(p_.shape.value_dim);
    for (Index index = 0; index < panels(); ++index) {
      const Panel at = panel(index);
      transpose_lines<Isa>(accumulators_of(at), at.width, pitch, at.rows.size(),
                           to + at.offset * pitch, pitch);
    }
  }

 private:
  struct Side : Method<PanelOperands> {
    const Operand& stored;
    FloatTile tile;
  };

  static Side side(const Operand& x, const Method<PanelOperands>& method, float* buffer,
                   float* scales) {
    const bool by_feature = is_feature_major(x.values) && method.pack_tile == nullptr;
    return {method, x, tile_in(buffer, by_feature, tile_keys, x.values.extent.feature, scales)};
  }

  Queries queries_of(const Panel& panel) const {
    return {at_.queries + panel.offset * padded(p_.shape.key_dim), panel.width,
            at_.factors + panel.offset};
  }

  // The live keys, widened to whole steps of the micro-kernel.
  Stretches stretches_of(const TileMask& mask) const {
    const Range keys{mask.keys.begin & -max_columns,
                     min(round_up(mask.keys.end, max_columns), task_.sequence.key_count)};
    Stretches all{};
    mask.for_each_stretch(mask.live, keys, [&](const Range& stretch) {
      all.at[all.size++] = {stretch.begin - mask.origin, stretch.end - mask.origin};
    });
    return all;
  }

  FOVEA_NOINLINE void prepare_queries(const Panel& panel) const {
    const Queries q = queries_of(panel);
    const Index dim = p_.shape.key_dim;
    const auto make = [&](const Range& rows, const float** lines) {
      load_queries<Isa>(p_, task_, rows, at_.scratch, padded(dim));
      for (Index i = 0; i < rows.size(); ++i) lines[i] = at_.scratch + i * padded(dim);
    };
    transpose_rows<Isa>(panel, dim, make, [q](Index i, VecOf<Isa> column) FOVEA_LAMBDA {
      Isa::store(q.data + i, column);
    });
    if (k_.pack_queries != nullptr) k_.pack_queries(q, dim, p_.scale);
  }

  void load(const Side& x, const TileMask& mask, const Range& keys, Values values) const {
    const Index origin = mask.origin;
    const Index dim = x.stored.values.extent.feature;
    const auto load_into = [&](const FloatTile& tile, Index begin, Index end) {
      load_tile<Isa>(x.stored, x.read, task_.sequence.slots, task_.groups.begin,
                     {origin + begin, origin + end}, values == Values::finite, tile);
    };
    if (is_feature_major(x.stored.values) && x.tile.key_step != 1) {
      const FloatTile block = tile_in(at_.scratch, true, 2 * key_block, dim);
      fill_zero(block.at(0, dim), (padded(dim) - dim) * block.feature_step);
      for (Index key = keys.begin; key < keys.end; key += key_block) {
        const Index count = min(key_block, keys.end - key);
        load_into(block, key, key + count);
        transpose_lines<Isa>(block.data, block.feature_step, padded(dim),
                             round_up(count, max_columns), x.tile.at(key), x.tile.key_step);
      }
    } else {
      load_into(x.tile.from_key(keys.begin), keys.begin, keys.end);
    }
    const auto zero = [&](Index key) {
      if (x.tile.feature_step == 1) return fill_row<Isa>(x.tile.at(key - origin), dim, 0);
      for (Index d = 0; d < dim; ++d) *x.tile.at(key - origin, d) = 0;
    };
    if (values == Values::seen)
      for_each_unseen<Isa>(p_, task_, mask, {origin + keys.begin, origin + keys.end}, zero);
    if (x.pack_tile != nullptr) x.pack_tile(x.tile, keys, dim);
  }

  // The next tile. After the last: the output, and the queries of the block that probably follows.
  void queue(const TileMask& next) {
    const Sequence& s = task_.sequence;
    PrefetchStream* const streams = at_.ahead.streams;
    at_.ahead.clear();
    const TensorLines k(p_.k.values);
    const TensorLines v(p_.v.values);
    next.for_each_stretch(next.live, next.keys, [&](const Range& keys) {
      s.slots.for_each_run(keys, [&](const Run& run) {
        k.queue(streams[0], run, task_.groups, {0, p_.shape.key_dim});
        if (!latent_ && p_.v.values.given)
          v.queue(streams[1], run, task_.groups, {0, p_.shape.value_dim});
      });
    });
    if (next.live != 0) return;
    const Range own = task_.tokens(task_.rows);
    const Index before = min(own.begin, own.size());
    const Run out{0, own.size(), s.q_batch, s.q_begin + own.begin};
    TensorLines(p_.out).queue(streams[0], out, task_.heads());
    if (before > 0)
      TensorLines(p_.q.values)
          .queue(streams[1], {0, before, out.page, out.slot - before}, task_.heads());
  }

  const Problem& p_;
  const Task& task_;
  Buffers at_;
  Side k_, v_;
  // V is the first features of K, as in multi-head latent attention, and of its tile.
  bool latent_ = starts_with(p_.k, p_.v) && k_.pack_tile == nullptr && v_.pack_tile == nullptr;
  FloatTile values_{};
};

}  // namespace fovea::detail::FOVEA_ABI
