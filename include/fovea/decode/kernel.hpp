// Decode as a worker runs it: how it cuts a sequence into tasks, and the scratch that they need.
#pragma once

#include "fovea/decode/choose.hpp"
#include "fovea/decode/loop.hpp"
#include "fovea/decode/weights.hpp"
#include "fovea/run/worker.hpp"

namespace fovea::detail::FOVEA_ABI {

template <class Isa>
struct Kernel<Isa, kernel::Decode> {
  static Index most_rows(const Shape& shape) {
    return min(Tuning::decode_task_rows, shape.q_heads * shape.max_q_len);
  }
  static Index scratch_bytes(const Shape& shape) {
    return bytes_for<typename Products::Buffers>(shape, most_rows(shape)) +
           SoftmaxState::bytes(most_rows(shape), shape.value_dim);
  }

  static Blocking blocking(const Problem& p, const Sequence& s) {
    const Index rows = min(s.q_len * p.group, Tuning::decode_rows);
    const Index most_heads =
        selects_by_head(p) ? 1 : min(Tuning::decode_task_rows / rows, p.shape.kv_heads);
    // Pages may not change the bits, so only a token-major cache gets splits for heads in a team.
    const bool token_major = is_token_major(p.k.values) || is_token_major(p.v.values);
    const Index tasks = ceil_div(p.shape.kv_heads, token_major ? most_heads : 1) *
                        ceil_div(s.q_len * p.group, rows);
    const Index least_keys =
        is_transposed(p) ? max_tile_keys
                         : clamp(Tuning::decode_split_pairs / rows, 2 * piece_keys, 4 * piece_keys);
    const Splits splits =
        choose_splits(p, s, 2 * key_block, max_tile_keys, least_keys, tasks, most_heads * rows);
    // Heads then share the cost of starting a task. With key mass, a team is one worker's for good.
    const bool few_keys = s.key_count <= piece_keys && !p.key_mass.given;
    // Heads whose tiles lie side by side are walked together, unless that would idle a worker.
    // Reading half of each token's heads is up to 1.7 times slower.
    const bool small_pages = is_paged(p.addressing) && p.k.values.extent.token < piece_keys;
    const Index team = token_major || few_keys
                           ? most_heads
                           : min(most_heads, small_pages ? Tuning::paged_heads : 1);
    Index heads = ceil_div(p.shape.kv_heads, ceil_div(p.shape.kv_heads, team));
    while (heads > 1 && !shares_evenly(p, heads * rows, least_share(p, splits)))
      heads = ceil_div(heads, 2);
    return {p.group, heads, rows, splits};
  }

  template <class K, class V>
  static Description describe(const Problem& p, const Sequence& s) {
    return {"Decode", qk<K>(p, s).info, pv<V>(p, s).info, 0, {}};
  }

  template <class K, class V>
  static void run(const Problem& p, const Task& task, Worker<Isa>& worker) {
    Arena arena = worker.scratch();
    SoftmaxState spare = SoftmaxState::in(arena, task.row_count(), p.shape.value_dim);
    const DecodeMethod v = pv<V>(p, task.sequence);
    Products products(p, task, qk<K>(p, task.sequence), v, arena);
    worker.for_each_split(task, v.read, [&](const Task& split, const SoftmaxState& state) {
      spare.factor = state.factor, spare.shrinks = state.shrinks;
      decode(p, split, products, state, spare);
    });
    if (weighs(p)) worker.template weigh_keys<Products>(task, qk<K>(p, task.sequence));
  }

  template <class K>
  static DecodeMethod qk(const Problem& p, const Sequence& s) {
    return {choose_method<Isa, PieceOperands, DecodeQk, K>(p, s, p.k),
            preparer_for<Isa, K>(p.k.values.dtype)};
  }

 private:
  template <class V>
  static DecodeMethod pv(const Problem& p, const Sequence& s) {
    return {choose_method<Isa, PieceOperands, DecodePv, V>(p, s, p.v),
            preparer_for<Isa, V>(p.v.values.dtype)};
  }

  using Products = DecodeTiles<Isa>;
  using Tuning = typename Isa::Tuning;
};

}  // namespace fovea::detail::FOVEA_ABI
