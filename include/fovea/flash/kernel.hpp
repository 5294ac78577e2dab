// Flash as a worker runs it: how it cuts a sequence into tasks, and the scratch that they need.
#pragma once

#include "fovea/flash/choose.hpp"
#include "fovea/flash/loop.hpp"
#include "fovea/flash/weights.hpp"
#include "fovea/run/worker.hpp"

namespace fovea::detail::FOVEA_ABI {

template <class Isa>
struct Kernel<Isa, kernel::Flash> {
  static Index most_rows(const Shape& shape) { return min(rows_per_head(shape), row_limit(shape)); }
  static Index scratch_bytes(const Shape& shape) {
    return bytes_for<typename Products::Buffers>(shape, most_rows(shape));
  }

  static Blocking blocking(const Problem& p, const Sequence& s) {
    const Index rows = s.q_len * p.group;
    const Index largest = even_block(rows, row_limit(p.shape)), most = min(largest, rows);
    // Long enough to repay a merge, and for a causal mask to leave the splits about equal.
    const Index least_keys = 4 * max(Products::tile_keys, s.q_len);
    const Index features = p.shape.key_dim + (starts_with(p.k, p.v) ? 0 : p.shape.value_dim);
    const Index tile = Products::tile_keys / (features > Tuning::whole_tile_features ? 2 : 1);
    const Splits splits = choose_splits(p, s, tile, tile, least_keys,
                                        p.shape.kv_heads * ceil_div(rows, largest), most);
    // Larger blocks convert each tile less often; smaller ones balance better.
    const double fair = tasks_per_worker(p, 1, least_share(p, splits)) / 4;
    if (p.workers == 1 || p.key_mass.given || fair >= static_cast<double>(most) ||
        (splits.count > 1 && shares_evenly(p, most, least_share(p, splits))))
      return {p.group, 1, largest, splits};
    const Index limit =
        max(round_down(static_cast<Index>(fair), Products::panel_rows), 2 * Products::panel_rows);
    return {p.group, 1, even_block(rows, min(limit, largest)), splits};
  }

  template <class K, class V>
  static Description describe(const Problem& p, const Sequence& s) {
    return {"Flash", qk<K>(p, s).info, pv<V>(p, s).info, 0, {}};
  }

  template <class K, class V>
  static void run(const Problem& p, const Task& task, Worker<Isa>& worker) {
    const auto v = pv<V>(p, task.sequence);
    Products products(p, task, qk<K>(p, task.sequence), v, worker.scratch());
    worker.for_each_split(task, v.read, [&](const Task& split, const SoftmaxState& state) {
      flash(p, split, products, state);
    });
    if (weighs(p)) worker.template weigh_keys<Products>(task, qk<K>(p, task.sequence));
  }

  template <class K>
  static Method<PanelOperands> qk(const Problem& p, const Sequence& s) {
    return choose_method<Isa, PanelOperands, FlashQk, K>(p, s, p.k);
  }

 private:
  template <class V>
  static Method<PanelOperands> pv(const Problem& p, const Sequence& s) {
    return choose_method<Isa, PanelOperands, FlashPv, V>(p, s, p.v);
  }

  using Products = FlashTiles<Isa>;
  using Tuning = typename Isa::Tuning;

  static Index row_limit(const Shape& shape) {
    const Index panel_bytes = 4 * (shape.key_dim + shape.value_dim) * Products::panel_rows;
    return clamp(Tuning::flash_block_bytes / panel_bytes, Tuning::least_panels,
                 Tuning::most_panels) *
           Products::panel_rows;
  }

  static Index even_block(Index rows, Index limit) {
    return round_up(ceil_div(rows, ceil_div(rows, limit)), Products::panel_rows);
  }
};

}  // namespace fovea::detail::FOVEA_ABI
