// The default kernel: Decode or Flash, chosen for each sequence.
#pragma once

#include "fovea/decode/kernel.hpp"
#include "fovea/flash/kernel.hpp"

namespace fovea::detail::FOVEA_ABI {

template <class Isa>
struct Kernel<Isa, kernel::Auto> {
  static Index most_rows(const Shape& shape) {
    return max(Flash::most_rows(shape), Decode::most_rows(shape));
  }
  static Index scratch_bytes(const Shape& shape) {
    return max(Flash::scratch_bytes(shape), Decode::scratch_bytes(shape));
  }

  static Blocking blocking(const Problem& p, const Sequence& s) {
    return decodes(p, s) ? Decode::blocking(p, s) : Flash::blocking(p, s);
  }

  template <class K, class V>
  static Description describe(const Problem& p, const Sequence& s) {
    return (decodes(p, s) ? Decode::template describe<K, V> : Flash::template describe<K, V>)(p, s);
  }

  template <class K, class V>
  static void run(const Problem& p, const Task& task, Worker<Isa>& worker) {
    (decodes(p, task.sequence) ? Decode::template run<K, V> : Flash::template run<K, V>)(p, task,
                                                                                         worker);
  }

 private:
  using Flash = Kernel<Isa, kernel::Flash>;
  using Decode = Kernel<Isa, kernel::Decode>;
  using Tuning = typename Isa::Tuning;

  // Flash pays to convert each tile, and wastes the lanes that it has no rows for.
  static bool decodes(const Problem& p, const Sequence& s) {
    const Index rows = s.q_len * p.group;
    // Decode pads the features, and its sums across lanes cost as much as 80 more. That outweighs
    // Flash's own fixed costs only in narrow heads: the ratio was fitted from 8 to 64 features.
    const Index dk = p.shape.key_dim, dv = p.shape.value_dim, usual = Tuning::decode_row_percent;
    const Index decode_cost = 2 * (padded(dk) + padded(dv) + 80), flash_cost = 3 * (dk + dv) + 48;
    Index percent = max(usual, usual * decode_cost / flash_cost);
    // Each four of its rows unpack the codes again, or find a token-major piece gone from L1.
    if (info_of(p.k.values.dtype).has_codes && p.precision == Precision::exact)
      percent = max(percent, Tuning::unpacking_row_percent);
    if (is_token_major(p.k.values) || is_token_major(p.v.values))
      percent = max(percent, Tuning::token_major_row_percent);
    return rows <= Tuning::decode_rows &&
           percent * rows < 100 * (round_up(rows, Isa::lanes) + Tuning::flash_overhead_rows);
  }
};

}  // namespace fovea::detail::FOVEA_ABI
